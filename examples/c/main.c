/* Calls the model in classifier.py, with no Python at run time. */
#include <stdio.h>

#include "classifier.h"

enum { ROWS = 3000, FEATURES = 16, CLASSES = 5 };

static float x[ROWS][FEATURES];
static int64_t labels[ROWS], best[ROWS];

int main(void)
{
    for (int row = 0; row < ROWS; row++) {
        labels[row] = row % CLASSES;
        for (int feature = 0; feature < FEATURES; feature++)
            x[row][feature] = (float)((row * 7 + feature * 3) % 11 - 5) / 8;
    }

    stepwell_context context;
    stepwell_context_init(&context, 2);

    /* One function serves any number of rows. */
    float loss;
    for (int rows = 3; rows <= ROWS; rows *= 10) {
        int status = classifier_run(&context, rows, &x[0][0], labels, best, &loss);
        if (status != STEPWELL_OK) {
            fprintf(stderr, "%s\n", classifier_error(status));
            return 1;
        }
        printf("%d rows: loss %.6f, the last row is of class %d\n", rows, loss, (int)best[rows - 1]);
    }

    /* An error comes back as a status. */
    labels[1] = 99;
    printf("%s\n", classifier_error(classifier_run(&context, 3, &x[0][0], labels, best, &loss)));

    stepwell_context_free(&context);
    return 0;
}
