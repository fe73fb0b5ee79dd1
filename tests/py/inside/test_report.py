"""What the report says, and `stepwell explain`."""

import itertools
import json
import re
import time
from pathlib import Path

import numpy as np
import pytest

import stepwell as sw
from stepwell.tools import cli

X = np.linspace(1, 2, 4096).reshape(64, 64)


def data_of(page):
    return json.loads(re.search(r'id="data">(.*?)</script>', page, re.DOTALL)[1])


def lines_of(report, step, function, offset):
    """What a step's listing has from the line that lies `offset` below the function's first."""
    code = function.__code__
    place = report["places"].index([code.co_filename, code.co_firstlineno + offset])
    return "\n".join(line for line, origin in zip(step["lines"], step["places"], strict=True) if origin == place)


def fused(x):
    root = np.sqrt(x)
    ratio = 1 / root
    highest = ratio.max(axis=1)
    return highest, ratio.sum(axis=1)


def test_each_line_of_one_fused_kernel_is_followed_to_the_assembly():
    report = data_of(sw.explain(fused, X).html())
    [graph] = report["graphs"]
    [kernel] = graph["kernels"]
    assert sorted(kernel["ops"]) == ["div", "reduce add", "reduce max", "sqrt"]
    assert kernel["runs"] == graph["calls"] == 1 and 0 < kernel["seconds"] < graph["seconds"]
    for step in graph["steps"]:
        root, ratio = (lines_of(report, step, fused, offset) for offset in (1, 2))
        assert "sqrt" in root and "div" not in root and "div" in ratio and "sqrt" not in ratio, step["name"]
    by_name = {step["name"]: step for step in graph["steps"]}
    assert ["linalg.generic", -3] in by_name["sw-fuse"]["ops"] and by_name["sw-fuse"]["changes"]
    assert by_name["sw-expand-sort"]["ops"] == by_name["sw-expand-sort"]["changes"] == []
    assert all(step["seconds"] > 0 for step in graph["steps"][1:])


def waits(x, flat):
    for _ in range(3):
        x[:4] = np.linalg.eigvals(flat).real.max()
    time.sleep(0.05)
    return np.sqrt(x)


def test_each_fallback_and_stretch_of_python_has_its_own_time(capsys):
    explanation = sw.explain(waits, X.copy(), np.random.default_rng(0).random((250, 250)))
    costs, first = explanation.costs, waits.__code__.co_firstlineno
    assert [cost.seconds for cost in costs] == sorted((cost.seconds for cost in costs), reverse=True)
    [fallback], [python] = ([cost for cost in costs if words in cost.detail] for words in ("runs in NumPy", "sleep"))
    assert (fallback.runs, list(fallback.places)) == (3, [(__file__, first + 2)]) and "eigvals" in fallback.detail
    assert (python.runs, list(python.places)) == (1, [(__file__, first + 3)]) and python.seconds >= 0.05
    assert sum(cost.seconds for cost in costs if cost.kind == "compiled") < fallback.seconds / 2, "nor compiling"
    assert re.search(r"% +test_report.py:\d+ +time.sleep\(0.05\)", capsys.readouterr().out)
    report = data_of(explanation.html())
    assert report["lineSeconds"][str(report["places"].index([__file__, first + 3]))] == python.seconds


def test_a_function_that_is_left_to_python_is_timed():
    def pause(x):
        time.sleep(0.02)
        return x

    with np.errstate(all="raise"):
        [cost] = sw.explain(pause, X).costs
    assert "plain Python" in cost.detail and cost.seconds >= 0.02


def test_the_page_shows_the_ir_that_is_compiled():
    explanation = sw.explain(fused, X)
    shown = [step for step in data_of(explanation.html())["graphs"][0]["steps"] if step["stage"] == "llvm"][-1]
    names = [
        re.findall(r"llvm\.[a-z_.]+", text) for text in ("\n".join(shown["lines"]), explanation.graphs[0].ir("llvm"))
    ]
    assert names[0] == names[1]


def looping(x, iterations):
    for _ in range(iterations):
        x[1:] = (x[1:] + x[:-1]) / 2
        if x[0, 0] > 0:
            x = np.sort(x @ x.T) / 100
    while iterations > 1:
        iterations = iterations // 2 if iterations % 2 == 0 else 3 * iterations + 1
    return x, iterations


def test_loops_count_their_kernels_and_no_boxes_overlap():
    plain, given = X.copy(), X.copy()
    looping(plain, 30)
    [graph] = data_of(sw.explain(looping, given, 30).html())["graphs"]
    np.testing.assert_allclose(given, plain)
    assert 30 in {kernel["runs"] for kernel in graph["kernels"]}
    for boxes in (graph["picture"]["nodes"], graph["picture"]["frames"]):
        for a, b in itertools.combinations(boxes, 2):
            apart = [p["x"] + p["width"] <= q["x"] or p["y"] + p["height"] <= q["y"] for p, q in ((a, b), (b, a))]
            assert any(apart)


@pytest.mark.parametrize("function", [sw.grad(lambda x: np.sin(x).sum()), sw.vmap(np.cos)])
def test_transforms(function):
    [graph] = data_of(sw.explain(function, X).html())["graphs"]
    assert graph["steps"][1]["name"] == "sw-resolve-transforms"
    assert "cos" in graph["kernels"][0]["ops"]


def test_a_gpu_graph_goes_down_to_ptx():
    [graph] = data_of(sw.explain(sw.compile(fused, backend="cuda-sim"), X).html())["graphs"]
    assert graph["calls"] is None and graph["kernels"]
    assert any(".entry" in line for line in graph["steps"][-1]["lines"])


def test_the_command_reports_what_ran_before_the_script_failed(script, capsys):
    name = script("""
        import os, sys
        PASSWORD = "not for the page"

        @sw.compile
        def größe(x):
            print(sys.argv[1:])
            return x * 2

        @sw.compile
        def unused(x):
            return x

        größe(np.ones(3))
        sw.reset()
        os.chdir("..")
        raise LookupError("late")
        """)
    output = Path("bericht ä.html").absolute()
    assert cli.main(["explain", name, "--html", output.name, "-n", "3", "--", "--html"]) == 1
    printed = capsys.readouterr()
    assert printed.out.startswith("['-n', '3', '--html']\ngröße: 1 graph, 1 graph break, 0 fallbacks\n\nTime: ")
    assert printed.out.endswith("\nwrote bericht ä.html\n")
    assert printed.err.endswith("LookupError: late\n") and "runpy" not in printed.err
    page = output.read_text(encoding="utf-8")
    [excerpt] = data_of(page)["excerpts"]
    assert (excerpt["first"], excerpt["lines"][1]) == (6, "def größe(x):")
    assert "not for the page" not in page


def test_the_command_prints_text_without_html(script, capsys):
    assert cli.main(["explain", script("sw.compile(lambda x: -x)(np.ones(2))")]) == 0
    assert '"sw.neg"' in capsys.readouterr().out


@pytest.mark.parametrize("output", ["script.py", "absent/report.html", "."])
def test_a_bad_output_is_refused_before_the_script_runs(output, script, capsys):
    name = script("print('ran')", "script.py")
    assert cli.main(["explain", name, "--html", output]) == 1
    assert capsys.readouterr().out == "" and "print" in Path(name).read_text(encoding="utf-8")


def test_importing_the_command_loads_neither_mlir_nor_rich(shell):
    assert (
        shell('python -c \'import stepwell.tools.cli, sys; print({"mlir", "rich"} & {*sys.modules})\'').stdout
        == "set()\n"
    )
