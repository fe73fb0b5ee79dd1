"""A large array of zeros takes memory only where it is written, and is zero whatever its memory held before."""

import ctypes
import mmap
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from promise import assert_equal

import stepwell as sw
from stepwell.runtime import context

SIDE = 2300  # Squares of float64 take 40 MiB.
PLACES = np.array([3, 900, 2299])
MARKER = "stepwell_discard_pages"


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def scattered(places, n=SIDE):
    z = np.zeros((n, n))
    z[places, places] = 1
    return z


def temporary(places):
    return scattered(places)[places[::-1], 3:5].sum(axis=0)


def in_a_loop(places):
    z = np.zeros((SIDE, SIDE // 2), complex, order="F")
    for k in range(len(places) * 20):
        z[places[k % 3], k] += 1j
    return z


def made_in_a_loop(places):
    total = 0.0
    for k in range(int(places[0]) * 2):
        z = np.zeros(SIDE * SIDE)
        z[places + k] += 1
        total += z[places[1] + 1]
    return total


def with_a_row(value):
    z = np.zeros((SIDE, SIDE))
    z[7] = value
    return z


SPARSE = {
    "scattered": scattered,
    "temporary": temporary,
    "complex, in a loop": in_a_loop,
    "made in a loop": made_in_a_loop,
    "never written": lambda places: np.zeros_like(places, bool, shape=(SIDE * 8, SIDE)),
    "size from the data": lambda places: np.bincount(places * SIDE),
    "dynamic size": lambda places: scattered(places, len(places) * 800),
    "eye": lambda places: np.eye(9000, 600, 7, order="F"),
    "a row": lambda places: with_a_row(places[0]),
}


@pytest.mark.parametrize("name", SPARSE)
def test_untouched_pages_take_no_memory(name, monkeypatch):
    function = SPARSE[name]
    compiled = sw.compile(function, fullgraph=True, dynamic=name == "dynamic size")
    kept = [compiled(PLACES)]
    monkeypatch.setattr(context, "_idle", [])
    before = resident_bytes()
    kept += [compiled(PLACES) for _ in range(5)]
    assert resident_bytes() - before < 36 << 20
    assert_equal(kept[-1], function(PLACES))


def test_memory_that_held_other_values_is_zeroed():
    def both(places):
        ordered = np.sort(np.arange(1.0, SIDE * SIDE + 1) * places[0])[places].sum()
        return ordered + scattered(places).sum(), scattered(places[:2])

    compiled, expected = sw.compile(both, fullgraph=True), both(PLACES)
    assert compiled.lower(PLACES).ir("vector").count(f"call @{MARKER}") == 2
    for _ in range(3):
        assert_equal(got := compiled(PLACES), expected)
        got[1][...] = 7
        del got


def test_zeros_that_the_next_iteration_uses():
    def renewed(places):
        z, total = np.zeros(SIDE * SIDE), 0.0
        for k in range(places[0]):
            z[places[1] + k] += 1
            total += z[places[1] + 1]
            z = np.zeros(SIDE * SIDE)
        return total

    assert_equal(sw.compile(renewed, fullgraph=True)(PLACES), renewed(PLACES))


def interior(x):
    z = np.zeros_like(x)
    z[1:-1, 1:-1] = x[2:, 2:]
    return z


def by_element(x):
    z = np.zeros_like(x)
    for i in range(x.shape[0]):
        for j in range(i):
            z[i, j] = x[j, i]
    return z


def swapped(x):
    old, new = x * 2, np.zeros_like(x)
    for _ in range(50):
        new[1:] = old[:-1]
        old, new = new, old
    return old


def cleared(x):
    x[...] = 0
    x[0, 0] = 1


@pytest.mark.parametrize(
    "function",
    [interior, by_element, swapped, cleared, lambda x: x + np.eye(SIDE), lambda x: np.full_like(x, -0.0)],
    ids=["interior", "by element", "swapped", "an argument", "fused", "negative"],
)
def test_other_fills_stay(function):
    assert MARKER not in sw.compile(function, fullgraph=True).lower(np.empty((SIDE, SIDE))).ir("vector")


def test_a_saved_program(tmp_path):
    sw.export(lambda places: scattered(places), (PLACES,)).save(tmp_path / "sparse.swp")
    program, before = sw.load(tmp_path / "sparse.swp"), resident_bytes()
    got = program(PLACES)
    assert resident_bytes() - before < 16 << 20
    assert_equal(got, scattered(PLACES))


def test_shared_memory_is_filled_instead():
    """Discarded pages of a shared mapping keep their contents."""
    graph = sw.compile(lambda: np.zeros(SIDE * SIDE), fullgraph=True).lower()
    code, result = graph.load(), np.frombuffer(mmap.mmap(-1, 8 * SIDE * SIDE))
    result[:] = 7
    result[:: mmap.PAGESIZE // 8] = 0
    data, call = ctypes.c_void_p(result.ctypes.data), context.acquire()
    slots = bytes(ctypes.c_void_p(ctypes.addressof(data)))
    assert context.ENTRY(code.address("stepwell_entry_graph"))(call.address, slots, call.results_address) == 0
    assert MARKER in graph.ir("vector") and not result.any()


MAIN = f"""
#include "sparse.h"

static double result[{SIDE}][{SIDE}];

int main(void)
{{
    stepwell_context context;
    int64_t places[] = {{3, 900, 2299}};
    double total = 0, picked[2];
    memset(result, 1, sizeof result);
    stepwell_context_init(&context, 2);
    for (int call = 0; call < 2; call++, places[0]++)
        if (sparse_run(&context, places, *result, picked)) return 1;
    for (int k = 0; k < {SIDE * SIDE}; k++) total += result[k / {SIDE}][k % {SIDE}];
    return !(total == 3 && result[4][4] == 1 && picked[0] == 0 && picked[1] == 1);
}}
"""


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_a_c_entry(tmp_path):
    def both(places):
        other = np.zeros((SIDE, SIDE))
        other[places, places[0]] = 1
        return scattered(places), other[places[1], 3:5] * 1

    sw.export(both, (PLACES,)).save_c(tmp_path / "sparse")
    (tmp_path / "main.c").write_text(MAIN)
    subprocess.run(["gcc", "main.c", "sparse.o", "-lm", "-pthread"], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "a.out"], check=True)
