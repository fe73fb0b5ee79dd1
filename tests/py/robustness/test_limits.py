"""Past each limit of docs/limits.md comes a quick refusal. The processes run under caps on memory and time."""

from pathlib import Path

import pytest
from scripted import run_python, run_script

CAPS = {"cpu_seconds": 40, "memory": 1 << 30, "OPENBLAS_NUM_THREADS": "1"}
PROGRAMS = """
    import numpy as np, stepwell as sw

    def deep(x, n):
        return x + 1 if n == 0 else deep(x, n - 1) * 1.5

    # These call themselves through another function, so they are inlined and do not become loops.
    def indirect(x, n):
        return x + 1 if n == 0 else (lambda: indirect(x, n - 1))() * 1.5

    def twice(function, x, n):
        return function(function(x, n), n)

    def doubling(x, n):
        return x if n == 0 else twice(doubling, x, n - 1)

    def heavy(x, n):
        return np.std(np.gradient(x)) + x if n == 0 else twice(heavy, x, n - 1)

    def branches(n):
        cases = "".join(f"\\n    elif x[0] == {k}: x[1] = {k}" for k in range(n))
        exec(f"def f(x):\\n    if x[0] < 0: return x{cases}\\n    return x", globals())
        return f

    def scalars(n):
        return eval(f"lambda x: [{', '.join(f'-x[{k}]' for k in range(n))}]")

    def report(function, size=8):
        try:
            result = sw.compile(function, fullgraph=True)(np.arange(float(size)))
            print(np.array_equal(result, function(np.arange(float(size)))))
        except sw.GraphBreakError as error:
            print(str(error).splitlines()[0])

"""


@pytest.mark.parametrize(
    "cases",
    [
        {
            "report(lambda x: deep(x, 500))": "True",
            "report(lambda x: indirect(x, 22))": "True",
            "report(lambda x: indirect(x, 250))": "calls nest more than 48 deep",
            "print(sw.compile(lambda x: indirect(x, 250))(np.ones(1)) == indirect(np.ones(1), 250))": "[ True]",
            "report(branches(60))": "True",
            "report(branches(300))": "capture nests too deeply",
            "report(lambda x: doubling(x, 20))": "capture has interpreted 100000 instructions",
        },
        {"report(lambda x: heavy(x, 20))": "capture has recorded 100000 ops"},
        {"report(scalars(4097), 4097)": "a graph can give no more than 4096 scalars and sizes"},
    ],
)
def test_capture(tmp_path, cases):
    printed = run_script(tmp_path, PROGRAMS + "".join(f"    {line}\n" for line in cases), **CAPS)
    assert printed.splitlines() == list(cases.values())


def nested(depth):
    opening = "scf.for %i{0} = %n to %n step %n : i64 {{\n"
    return f"func.func @f(%n: i64) {{\n{''.join(map(opening.format, range(depth)))}{'}' * depth}\nreturn\n}}"


def calling(depth, times):
    def function(k):
        calls = "".join(
            f'%r{j} = "sw.flat_apply"(%p) {{sw.callee = @f{k + 1}}} : (tuple<>) -> tuple<>\n' for j in range(times)
        )
        packing = '%p = "builtin.unrealized_conversion_cast"() : () -> tuple<>\n'
        return f"func.func {'private ' * bool(k)}@f{k}() {{\n{(packing + calls) * (k < depth)}return\n}}\n"

    return "".join(map(function, range(depth + 1)))


def test_ir(tmp_path):
    cases = {
        nested(127): "",
        nested(100_000): "129:40: error: brackets nest more than 128 deep",
        "func.func private @f(" + "tuple<" * 100_000: "error: brackets nest more than 128 deep",
        f'// {"(" * 200}\nmodule attributes {{test.text = "{"[" * 200}"}} {{}}': "",
        '"sw.a"\n' * 1_000_001: "error: the module has more than 1,000,000 sw ops",
        calling(128, 1): "",
        calling(129, 1): "op nests calls more than 128 deep",
        calling(40, 2): "op would be inlined to more than 1,000,000 ops",
    }
    for number, text in enumerate(cases):
        (tmp_path / f"{number}.mlir").write_text(text)
    source = """import os, sys
from stepwell.tools.opt import main
os.dup2(1, 2)
for path in sys.argv[1:]:
    print("status", main([path, "--sw-to-cpu", "-o", os.devnull]), flush=True)"""
    printed = run_python("-c", source, *sorted(tmp_path.iterdir()), **CAPS)
    for message, output in zip(cases.values(), printed.split("status ")[:-1], strict=True):
        assert message in output[:300] and bool(message) == ("error" in output), output[:300]


def test_mutated_ir():
    """`make soak` does 5,000."""
    assert " refused" in run_python(Path(__file__).with_name("mutating.py"), 60, OPENBLAS_NUM_THREADS="1")
