"""Dynamic programming over sequences."""

import numpy as np

from ..catalog import benchmark


@benchmark(lambda rng, n: (rng.integers(0, 4, n), rng.integers(0, 4, n + 9)), race_size=350, test_size=25)
def align_sequences(a, b, match=2, mismatch=-1, gap=-2):
    """Needleman-Wunsch: the best global alignment's score, and how many of its columns match."""
    n, m = len(a), len(b)
    score = np.zeros((n + 1, m + 1), dtype=int)
    score[:, 0] = gap * np.arange(n + 1)
    score[0, :] = gap * np.arange(m + 1)
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            s = match if a[i - 1] == b[j - 1] else mismatch
            score[i, j] = max(score[i - 1, j - 1] + s, score[i - 1, j] + gap, score[i, j - 1] + gap)

    i, j, identical = n, m, 0
    while i > 0 and j > 0:
        if score[i, j] == score[i - 1, j] + gap:
            i -= 1
        elif score[i, j] == score[i, j - 1] + gap:
            j -= 1
        else:
            identical += a[i - 1] == b[j - 1]
            i, j = i - 1, j - 1
    return score[n, m], identical


def random_model(rng, length, states=48, symbols=20):
    start = rng.dirichlet(np.ones(states))
    transition, emission = rng.dirichlet(np.ones(states), states), rng.dirichlet(np.ones(symbols), states)
    return rng.integers(0, symbols, length), start, transition, emission


@benchmark(random_model, race_size=5000, test_size=40)
def viterbi(observed, start, transition, emission):
    """The likeliest path through a hidden Markov model."""
    log_a, log_b = np.log(transition), np.log(emission)
    steps, states = len(observed), len(start)
    back = np.zeros((steps, states), dtype=np.int32)
    delta = np.log(start) + log_b[:, observed[0]]
    for t in range(1, steps):
        candidates = delta[:, np.newaxis] + log_a
        back[t] = np.argmax(candidates, axis=0)
        delta = np.max(candidates, axis=0) + log_b[:, observed[t]]

    path = np.empty(steps, dtype=np.int32)
    path[-1] = delta.argmax()
    for t in reversed(range(steps - 1)):
        path[t] = back[t + 1, path[t + 1]]
    return path, delta.max()
