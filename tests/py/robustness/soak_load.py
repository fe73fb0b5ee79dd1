"""Long checks, for `make soak`: memory stays flat, large arrays work, and damaged IR gets a message."""

import gc
import os
from pathlib import Path

import numpy as np
from scripted import run_python

import stepwell as sw


def megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def growth(step, warm_up, count):
    for number in range(warm_up + count):
        if number == warm_up:
            before = megabytes()
        step(number)
    print(f"\n{count:,} times: from {before:.1f} to {(after := megabytes()):.1f} MiB")
    return after - before


def test_a_million_calls():
    @sw.compile(fullgraph=True)
    def mixed(x, k):
        return np.sort(x * 2)[x > 3], x[k], x[1:]

    # This one takes a shortcut.
    x, simple = np.arange(8.0), sw.compile(lambda x, k: (x * x[k], x.sum(), k + 1), fullgraph=True)

    def step(number):
        for function in (mixed, simple):
            try:
                function(x, number % 100 // 99 * 8)
            except IndexError:
                assert number % 100 == 99

    assert growth(step, 10_000, 1_000_000) < 2


def test_a_thousand_compiles():
    x = np.arange(8.0)

    def step(number):
        compiled = sw.compile(eval(f"lambda x: x + {number}.5"), fullgraph=True)
        assert compiled(x)[0] == number + 0.5 and not compiled.stats.cache_hits

    # The first ones fill the cache of decoded functions, which holds 1,024.
    assert growth(step, 1100, 1000) < 8


def test_more_than_two_to_the_31_elements():
    @sw.compile(fullgraph=True)
    def survey(x):
        x += 1
        x[-2] = 9
        grid, found = x.reshape(-1, 16), 0
        for k in range(len(x) - 40, len(x)):
            found += int(x[k])
        return x.sum(), x.argmax(), grid.sum(axis=0)[14], x[::-1][1], x[np.array([len(x) - 2])][0], found, x * 2

    size = 2**31 + 32
    *facts, doubled = survey(np.zeros(size, np.int8))
    assert facts == [size + 8, size - 2, size // 16 + 8, 9, 9, 48]
    assert doubled[-3:].tolist() == [2, 18, 2] and np.count_nonzero(doubled) == size


def test_five_thousand_mutations():
    print(run_python(Path(__file__).with_name("mutating.py"), 5000, cpu_seconds=600, OPENBLAS_NUM_THREADS="1"))
