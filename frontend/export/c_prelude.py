"""The part of a C header that all programs share."""

from ...runtime import context
from ...runtime.threads import MAX_WORKERS

# The support code's exports carry the calling convention's version, since the linker merges those of all programs.
SUPPORT = {
    f"stepwell_{name}": f"stepwell_{name}_v{context.ABI}"
    for name in ("parallel_for", "reserve", "poll", "free_scratch", "forget_pool")
}

PRELUDE = f"""\
#ifndef STEPWELL_ABI_{context.ABI}
#define STEPWELL_ABI_{context.ABI}

/* What a call returns. A positive status is a check of the program's that failed. */
enum {{
    STEPWELL_OK = {context.OK},
    STEPWELL_OUT_OF_MEMORY = {context.OUT_OF_MEMORY},
    STEPWELL_CANCELLED = {context.CANCELLED},
    STEPWELL_BAD_SIZE = -100,
    STEPWELL_OVERLAP = -101
}};

/* Threads and scratch memory for one call at a time, of any program. */
typedef struct stepwell_context {{
    void (*parallel_for)(void *, void *, void *, int64_t);
    int64_t workers;
    void *(*reserve)(void *, int64_t, int64_t);
    int64_t before[{context.Fields.poll.offset // 8 - 3}];
    int32_t (*poll)(void *);
    int64_t cancel;
    int64_t after[{len(context.Fields._fields_) - context.Fields.cancel.offset // 8 - 1}];
}} stepwell_context;

typedef union stepwell_slot {{
    int64_t integer;
    void *pointer;
}} stepwell_slot;

void {SUPPORT["stepwell_parallel_for"]}(void *, void *, void *, int64_t);
void *{SUPPORT["stepwell_reserve"]}(void *, int64_t, int64_t);
int32_t {SUPPORT["stepwell_poll"]}(void *);
void {SUPPORT["stepwell_free_scratch"]}(void *);
void {SUPPORT["stepwell_forget_pool"]}(void);

static inline void stepwell_prepare_for_fork(void)
{{
    pthread_atfork(NULL, NULL, {SUPPORT["stepwell_forget_pool"]});
}}

static inline void stepwell_context_init(stepwell_context *context, int threads)
{{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, stepwell_prepare_for_fork);
    memset(context, 0, sizeof *context);
    context->parallel_for = {SUPPORT["stepwell_parallel_for"]};
    context->workers = threads < 1 ? 1 : threads > {MAX_WORKERS} ? {MAX_WORKERS} : threads;
    context->reserve = {SUPPORT["stepwell_reserve"]};
    context->poll = {SUPPORT["stepwell_poll"]};
}}

/* While `cancel` is nonzero, long loops end with STEPWELL_CANCELLED. Safe in any thread, and in a signal handler. */
static inline void stepwell_set_cancel(stepwell_context *context, int cancel)
{{
    __atomic_store_n(&context->cancel, cancel, __ATOMIC_RELAXED);
}}

static inline void stepwell_context_free(stepwell_context *context)
{{
    {SUPPORT["stepwell_free_scratch"]}(context);
}}

/* Python's arithmetic on sizes. An overflow sets *status. */
#define STEPWELL_CHECKED(name) \\
    static inline int64_t stepwell_##name(int *status, int64_t a, int64_t b) \\
    {{ \\
        int64_t result; \\
        if (__builtin_##name##_overflow(a, b, &result)) *status = STEPWELL_BAD_SIZE; \\
        return result; \\
    }}
STEPWELL_CHECKED(add)
STEPWELL_CHECKED(sub)
STEPWELL_CHECKED(mul)

static inline int64_t stepwell_div(int *status, int64_t a, int64_t b)
{{
    if (b == 0 || (b == -1 && a == INT64_MIN)) {{
        *status = STEPWELL_BAD_SIZE;
        return 0;
    }}
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}}

static inline int64_t stepwell_mod(int *status, int64_t a, int64_t b)
{{
    return stepwell_sub(status, a, stepwell_mul(status, stepwell_div(status, a, b), b));
}}

static inline int64_t stepwell_min(int64_t a, int64_t b) {{ return a < b ? a : b; }}
static inline int64_t stepwell_max(int64_t a, int64_t b) {{ return a > b ? a : b; }}

/* The first `written` of the blocks may overlap no other. */
static inline int stepwell_overlaps(int count, int written, void *const *starts, const int64_t *bytes)
{{
    for (int a = 0; a < written; a++)
        for (int b = a + 1; b < count; b++) {{
            uintptr_t first = (uintptr_t)starts[a], second = (uintptr_t)starts[b];
            if (bytes[a] && bytes[b] && first < second + (uintptr_t)bytes[b] && second < first + (uintptr_t)bytes[a])
                return 1;
        }}
    return 0;
}}

static inline void *stepwell_allocate(int *status, int64_t bytes)
{{
    void *memory = *status ? NULL : malloc(bytes ? (size_t)bytes : 1);
    if (!memory && !*status) *status = STEPWELL_OUT_OF_MEMORY;
    return memory;
}}

/* Copies a view, given as pairs of a size and a stride in bytes, into C order. Returns the end of the copy. */
static inline char *stepwell_copy(char *to, const char *from, int rank, const int64_t *axes, int64_t item)
{{
    int64_t bytes = rank ? axes[0] * item : item;
    if (rank == 0 || (rank == 1 && axes[1] == item))
        return bytes ? (char *)memcpy(to, from, (size_t)bytes) + bytes : to;
    for (int64_t k = 0; k < axes[0]; k++)
        to = stepwell_copy(to, from + k * axes[1], rank - 1, axes + 2, item);
    return to;
}}

#endif
"""
