"""`stepwell check`."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from stepwell.tools.snapshots import Tolerance, first_difference, snapshot


@pytest.fixture
def check(script, shell):
    return lambda body, arguments="": shell(f"stepwell check {shlex.quote(script(body))} {arguments}")


def test_each_side_effect_happens_once(check):
    done = check(
        """
        import random, sys
        calls, total = [], np.zeros(2)

        @sw.compile
        def größe(x, same, rng):
            x += rng.random(2) + random.random()
            total[:] += 1
            calls.append(len(calls))
            print("called")
            return same - same.mean()

        x, rng = np.zeros(2), np.random.default_rng(0)
        for _ in range(3):
            größe(x, x, rng)
        print(calls, total, sys.argv[1:])
        sys.exit(3)
        """,
        "--calls 2 --size 4 ä -- --calls",
    )
    assert done.stdout == "called\n" * 3 + "[0, 1, 2] [3. 3.] ['--size', '4', 'ä', '--calls']\n"
    assert done.stderr == "größe: 2 calls agreed\ngröße: 1 call not checked: past --calls\nNo difference found.\n"
    assert done.returncode == 3


def test_the_first_difference_is_reported_and_the_script_ends(check):
    done = check("""
        sw.teach(np.cbrt, lambda x: np.where(x > 2, 0, x ** (1 / 3)))

        @sw.compile(fullgraph=True)
        def roots(x, count):
            x[:count] = np.cbrt(x[:count])

        roots(np.array([1.0, 1.0, 8.0]), 2)
        roots(np.array([1.0, 1.0, 8.0]), 3)
        roots(np.array([27.0, 1.0, 8.0]), 3)
        print("the end")
        """)
    path = Path("größe's script.py").absolute()
    assert (done.returncode, done.stdout) == (1, "the end\n")
    assert done.stderr.splitlines() == [
        "roots: 1 call agreed",
        "roots: 1 call differed",
        "roots differs from plain Python in x afterwards[2] (1 of 3 elements differ)",
        "  compiled: 0.0",
        "  plain:    2.0",
        f"  defined at {path}:5",
        f"  called at {path}:10, in <module>",
        "    roots(np.array([1.0, 1.0, 8.0]), 3)",
        "  x: float64[3] = [1. 1. 8.]",
        "  count: int = 3",
    ]


def test_a_call_with_effects_outside_the_process_is_not_repeated(check):
    Path("input.txt").write_text("first\nsecond\n")
    Path("doomed.txt").touch()
    np.zeros(2).tofile("mapped.bin")
    done = check("""
        import os, time
        from concurrent.futures import ThreadPoolExecutor
        source, log, pool = open("input.txt"), open("log.txt", "w"), ThreadPoolExecutor(1)
        pool.submit(int).result()

        def appends():
            with open("appended.txt", "a") as file:
                file.write("once")

        def writes(): print("once", file=log, flush=True)
        def reads(): print(source.readline(), end="")
        def removes(): os.remove("doomed.txt")
        def starts(): os.system("echo once >> started.txt")
        def waits(): return pool.submit(int).result()
        def varies(): return time.time_ns()
        def maps(x): x += 1

        for function in (appends, writes, reads, removes, starts, waits, varies):
            sw.compile(function)()
        sw.compile(maps)(np.asarray(np.memmap("mapped.bin", float)))
        """)
    assert done.stderr.splitlines() == [
        "appends: 1 call not checked: it writes a file",
        "writes: 1 call not checked: it uses an open file",
        "reads: 1 call not checked: it uses an open file",
        "removes: 1 call not checked: it changes files",
        "starts: 1 call not checked: it starts or signals a process",
        "waits: 1 call not checked: it waits for something",
        "varies: 1 call not checked: it gives other results each time in plain Python",
        "maps: 1 call not checked: it cannot run in a copy of the process (Segmentation fault)",
        "Nothing was checked.",
    ]
    assert (done.returncode, done.stdout) == (1, "first\n")
    assert [Path(f"{name}.txt").read_text().strip() for name in ("appended", "log", "started")] == ["once"] * 3
    assert np.fromfile("mapped.bin").tolist() == [1, 1]


def test_methods_nested_functions_gradients_and_errors(check):
    done = check("""
        @sw.compile
        def inner(x):
            return (x * x).sum()

        class Model:
            __slots__ = ("weights",)

            @sw.compile(fullgraph=True)
            def step(self, place):
                self.weights -= 0.1 * sw.grad(inner)(self.weights)
                return self.weights[place]

        model = Model()
        model.weights = np.ones(3)
        model.step(0)
        model.step(7)
        """)
    assert done.returncode == 1 and done.stderr.startswith("Traceback") and "IndexError" in done.stderr
    assert done.stderr.endswith("\nModel.step: 2 calls agreed\nNo difference found.\n")


class Box:
    def __init__(self, item):
        self.item, self.itself = item, self


@pytest.mark.parametrize(
    ("compiled", "plain", "expected"),
    [
        (np.array([np.nan, np.inf, 1 + 1e-12]), np.array([np.nan, np.inf, 1]), None),
        (np.float64(1e-16), np.float64(-1e-16), None),
        (np.array([1.0, 1.0]), np.array([1, np.nan]), "in r[1] (1 of 2"),
        (np.array([1.001]), np.array([1.0]), "in r[0]"),
        (np.array([2**60]), np.array([2**60 + 1]), "in r[0]"),
        (np.ones(2, np.float32), np.ones(2), "float32[2]"),
        (1.0, np.float64(1), "numpy.float64"),
        ({"a": [1, 2]}, {"a": [1, 3]}, "in r['a'][1]"),
        ({"a": 1}, {"b": 1}, "nothing"),
        (pd.DataFrame({"a": [1.0, 2.0]}), pd.DataFrame({"a": [1.0, 3.0]}), "in r[1, 0]"),
        (Box("x"), Box("y"), "in r.item"),
    ],
)
def test_what_counts_as_a_difference(compiled, plain, expected):
    found = first_difference(snapshot({"r": compiled}), snapshot({"r": plain}), Tolerance(), 1.0)
    assert found is None if expected is None else expected in found
