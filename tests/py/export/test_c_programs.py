"""Programs for C: a header and an object that need only libc, libm and pthreads."""

import ctypes
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from promise import assert_equal
from shipping import numbers

import stepwell as sw
from examples.c import classifier
from stepwell.tools.cli import main

EXAMPLE = Path(classifier.__file__).parent
# Without libgcc, which the compiler would otherwise add.
FLAGS = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-O1", "-pthread", "-nodefaultlibs"]
LIBRARIES = ["-lm", "-lpthread", "-lc"]
CROSS_COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
NEEDS_EMULATOR = pytest.mark.skipif(
    not (shutil.which(CROSS_COMPILER) and shutil.which(EMULATOR[0])),
    reason="needs Debian's qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross",
)


def run(*command):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("target", "compiler", "runner"),
    [
        pytest.param("host", "gcc", [], id="host"),
        pytest.param(
            "aarch64",
            CROSS_COMPILER,
            EMULATOR,
            id="aarch64",
            marks=NEEDS_EMULATOR,
        ),
    ],
)
def test_example(target, compiler, runner, tmp_path):
    source, shapes = f"{EXAMPLE / 'classifier.py'}:model", ["float32[rows,16]", "int64[rows]"]
    assert main(["build", source, *shapes, "--emit", "c", "--target", target, "-o", str(tmp_path / "classifier")]) == 0
    run(
        compiler,
        *FLAGS,
        "-I",
        tmp_path,
        EXAMPLE / "main.c",
        tmp_path / "classifier.o",
        *LIBRARIES,
        "-o",
        tmp_path / "main",
    )
    *lines, error = run(*runner, tmp_path / "main").splitlines()
    rows = np.arange(3000)
    x = (((rows[:, None] * 7 + np.arange(16) * 3) % 11 - 5) / 8).astype(np.float32)
    for line, count in zip(lines, (3, 30, 300, 3000), strict=True):
        expected = classifier.model(x[:count], rows[:count] % 5)
        loss, best = re.fullmatch(rf"{count} rows: loss (.*), the last row is of class (\d)", line).groups()
        assert (float(loss), int(best)) == (pytest.approx(expected["loss"], rel=1e-5), expected["best"][-1])
    assert re.search(r"classifier.py:\d+: IndexError: index \? is out of bounds for axis 1", error)


ORDERING = """
import numpy as np

def ordered(x):
    narrow = x.astype(np.float32)
    picked = (x[x > 0] * np.flatnonzero(x > 0)).max()
    return np.concatenate([np.sort(narrow), np.argsort(x, kind="stable"), [picked, x.argmax()]])
"""
FILTER = """
#include <stdio.h>
#include "ordered.h"

static double x[SIZE], results[2 * SIZE + 2];

int main(void)
{
    stepwell_context context;
    stepwell_context_init(&context, 2);
    while (fread(x, sizeof x, 1, stdin) && !ordered_run(&context, x, results))
        fwrite(results, sizeof results, 1, stdout);
    return 0;
}
"""


@NEEDS_EMULATOR
def test_sorts_and_masks_on_neon(tmp_path):
    (source := tmp_path / "ordering.py").write_text(ORDERING)
    (tmp_path / "main.c").write_text(FILTER)
    rng, size, built = np.random.default_rng(0), 40_003, tmp_path / "ordered"
    options = ["--emit", "c", "--target", "aarch64", "-o", str(built)]
    assert main(["build", f"{source}:ordered", f"float64[{size}]", *options]) == 0
    run(CROSS_COMPILER, *FLAGS, f"-DSIZE={size}", tmp_path / "main.c", f"{built}.o", *LIBRARIES, "-o", built)
    inputs = np.array([rng.normal(size=size), *(1 + rng.integers(0, 99, size) * 2.0**-bits for bits in (23, 52))])
    output = subprocess.run([*EMULATOR, built], input=inputs.tobytes(), capture_output=True, check=True).stdout
    expected = list(map(runpy.run_path(source)["ordered"], inputs))
    np.testing.assert_array_equal(np.frombuffer(output).reshape(len(inputs), -1), expected)


def library_of(folder, **programs):
    """Gives `name(arguments...)`, which calls `name_run` with a context, and `explain_name(status)`."""
    lines = []
    for name, program in programs.items():
        program.save_c(folder / name)
        header = (folder / f"{name}.h").read_text()
        parameters = re.sub(r"/\*.*?\*/", "", re.search(rf"int {name}_run\((.*?)\n{{", header, re.DOTALL)[1])
        declarations = [each.strip() for each in parameters.rpartition(")")[0].split(",")[1:]]
        names = ", ".join(re.search(r"\w+$", each)[0] for each in declarations)
        lines += [
            f'#include "{name}.h"',
            f"int {name}({', '.join(declarations)}) {{ stepwell_context c; stepwell_context_init(&c, 1);",
            f"    int status = {name}_run(&c, {names}); stepwell_context_free(&c); return status; }}",
            f"const char *explain_{name}(int status) {{ return {name}_error(status); }}\n",
        ]
    (folder / "all.c").write_text("\n".join(lines))
    objects = [folder / f"{name}.o" for name in programs]
    run(
        "gcc",
        *FLAGS,
        "-shared",
        "-fPIC",
        "-Wl,-z,defs",
        folder / "all.c",
        *objects,
        *LIBRARIES,
        "-o",
        folder / "all.so",
    )
    return ctypes.CDLL(str(folder / "all.so"))


def call(function, *arguments):
    return function(*(ctypes.c_int64(each) if isinstance(each, int) else each.ctypes for each in arguments))


def test_results_of_every_kind(tmp_path):
    weight, n = numbers(2, 3).T * 1j, sw.Dim("n", min=1, max=50)

    def function(x, scale, counts):
        counts[1:] += 1
        y = x * scale
        dense = y, y, y.T + 1, y[::-1, 1:], x, weight, (y @ weight).astype("c8"), y.astype("f2")
        return (*dense, y.sum(), (y > 0).all(), np.int64(len(x)) // 2, len(x) // 3, y[y.real > 0])

    shapes = ({0: 2 * n}, None, {0: n + 1})
    program = sw.export(function, (numbers(4, 3), np.float32(2), np.zeros(3, np.int8)), dynamic_shapes=shapes)
    entry, x, counts = library_of(tmp_path, kinds=program).kinds, numbers(10, 3), np.zeros(6, np.int8)
    *expected, positive = map(np.array, function(x, np.float32(3), counts.copy()))
    results, address, size = [np.empty(each.shape, each.dtype) for each in expected], np.zeros(1, int), np.zeros(1, int)
    assert call(entry, 5, x, np.array(3, np.float32), counts, *results, address, size) == 0
    assert_equal([results, counts.tolist()], [expected, [0, 1, 1, 1, 1, 1]])
    assert_equal(np.frombuffer(ctypes.string_at(int(address[0]), int(size[0]) * 8)), positive)
    ctypes.CDLL(None).free(ctypes.c_void_p(int(address[0])))


def test_two_programs_and_their_errors(tmp_path):
    awkward = '*/ "%s\\ ??/\né'

    def first(entries):
        if entries[awkward][0] < 0:
            raise ValueError(awkward)
        return entries[awkward] + entries["int"]

    class Total(sw.Module):
        def forward(self, x):
            self.total += x
            return self.total * 1

    total, n, x = Total(), sw.Dim("größe", min=1, max=9), np.arange(3.0)
    total.total = np.ones(3)
    adds = sw.export(first, ({awkward: x, "int": x},), dynamic_shapes=([[n], [n]],))
    library, result = library_of(tmp_path, adds=adds, total=sw.export(total, (x,))), np.zeros(3)
    library.explain_adds.restype = ctypes.c_char_p
    for arguments, message in [
        ((3, x, x, result), "no error"),
        ((3, x - 1, x, result), f"ValueError: {awkward}"),
        ((10, x, x, result), "a dimension is out of its range"),
        ((2, x, x, x[1:]), "an array that the program writes overlaps another"),
    ]:
        assert library.explain_adds(call(library.adds, *arguments)).decode().endswith(message)
    assert_equal(result, np.arange(3.0) * 2)
    assert (call(library.total, x, result), call(library.total, x, result)) == (0, 0)
    assert_equal(result, 1 + 2 * x)


def test_result_whose_type_depends_on_the_data(tmp_path):
    program = sw.export(lambda x: 1 if x[0] > 0 else 0.5, (np.ones(2),))
    with pytest.raises(sw.ExportError, match="the type of result depends on the data"):
        program.save_c(tmp_path / "either")
    assert not [*tmp_path.iterdir()]
