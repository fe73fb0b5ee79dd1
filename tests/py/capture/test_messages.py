"""Printing, warning and logging in a loop keep it in the graph. Calls that Python runs again are counted."""

import contextlib
import io
import logging
import sys
import warnings

import numpy as np
import pytest
from harness import agree, counts, observe, vector
from promise import assert_equal, assert_same

import stepwell as sw

LOG = logging.getLogger("simulation")


def is_one_graph(compiled, fallbacks):
    return (*counts(compiled), compiled.stats.fallbacks) == (1, 0, fallbacks)


def test_text_of_run_time_values_is_pythons():
    def relax(x):
        step, total = 0, 0.0
        while x.max() > 1e-3:
            before = f"{step:3d}: {x!r} {total!r}"
            x *= 0.5
            if step % 4 == 0:
                print(before + "|", "%d %.2e" % (step, total), f"{x[:2]} {x[0]:.1f}", sep="; ")  # noqa: UP031
                print([step, {"x": x[0] > 1}], end="!\n", flush=True)
            step, total = step + 1, total + x.sum()
        return step

    assert is_one_graph(agree(relax), 2)


def test_the_ways_out_of_a_loop_may_speak_but_what_follows_them_breaks():
    def iterate(x, tolerance):
        for step in range(50):
            x = x * 0.5
            if x.max() < tolerance[0]:
                print("converged after", step)
                break
        else:
            print("gave up at", x, file=sys.stdout)
        print("done")
        return x

    for tolerance in (1e-3, 0.0):
        compiled = agree(iterate, lambda tolerance=tolerance: (vector(), np.array([tolerance])))
        assert (*counts(compiled), compiled.stats.fallbacks) == (1, 1, 2)


def chatty(x, growth):
    count = 1
    for step in range(12):
        x += 1
        if step % 3 == 0:
            print("step", step)
            print(file=sys.stderr)
            LOG.info("sum %.1f of %s", x.sum(), x * 2)
            LOG.debug("unseen %s", x)
            warnings.warn(f"late by {step}", stacklevel=1)
        count *= growth
    return count


def story(function, growth, capsys, caplog):
    caplog.clear()
    with warnings.catch_warnings(record=True, action="always") as caught, caplog.at_level(logging.INFO):
        result = function(x := vector(), growth)
    records = [(each.getMessage(), each.levelno, each.pathname, each.lineno, each.funcName) for each in caplog.records]
    return result, x, tuple(capsys.readouterr()), records, [(str(w.message), w.filename, w.lineno) for w in caught]


def test_output_has_its_line_and_is_not_repeated_when_python_takes_over(capsys, caplog):
    compiled, streams = sw.compile(chatty, dynamic=True), (sys.stdout, sys.stderr)
    for growth, fallbacks in ((2, 4), (1000, 5), (3, 5)):
        assert_equal(story(compiled, growth, capsys, caplog), story(chatty, growth, capsys, caplog))
        assert is_one_graph(compiled, fallbacks)
    assert (sys.stdout, sys.stderr, LOG.filters) == (*streams, [])


def test_a_level_that_is_turned_on_is_seen(caplog):
    def traced(x):
        for step in range(9):
            x = x * 2
            LOG.debug("step %d", step)
        return x

    compiled = sw.compile(traced)
    compiled(vector())
    assert is_one_graph(compiled, 0)
    with caplog.at_level(logging.DEBUG, LOG.name):
        compiled(vector())
    assert caplog.messages == [f"step {step}" for step in range(9)]


def test_a_warning_may_be_an_error_and_may_name_the_caller():
    def drift(x):
        for step in range(9):
            x += 1
            if step == 5:
                warnings.warn("drifting", RuntimeWarning, stacklevel=2)

    compiled = sw.compile(drift)
    with pytest.warns(RuntimeWarning) as caught:
        compiled(vector())
    assert (caught[0].filename, caught[0].lineno) == (__file__, sys._getframe().f_lineno - 1)
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
        compiled(x := np.zeros(4))
    assert x[0] == 6 and is_one_graph(compiled, 1)


def redirected(x, out):
    with contextlib.redirect_stdout(out):
        for step in range(6):
            x = x * 2
            print(step)
    return out.getvalue()


def keeps_its_text(x, out):
    for step in range(6):
        x = x * 2
        print(step, file=out)
        if f"{x[0]:.0f}" == "8":
            break
    return x, out.getvalue()


@pytest.mark.parametrize("function", [redirected, keeps_its_text])
def test_other_uses_of_text_and_streams_still_break(function):
    compiled = sw.compile(function)
    assert_equal(observe(compiled, vector(), io.StringIO()), observe(function, vector(), io.StringIO()))
    assert compiled.stats.breaks


def test_fullgraph_refuses_output_in_a_loop():
    with pytest.raises(sw.GraphBreakError, match="a call of print"):
        sw.compile(chatty, fullgraph=True)(vector(), 2)


def factorial(n):
    result = 1
    for k in range(1, n + 1):
        result *= k
    return result


def test_a_call_that_python_runs_again_is_counted_logged_and_explained(monkeypatch, capsys):
    monkeypatch.setenv("STEPWELL_LOG", "fallbacks")
    compiled = sw.compile(factorial, fullgraph=True, dynamic=True)
    for n, fallbacks in ((20, 0), (30, 1), (40, 1)):
        assert compiled(n) == factorial(n) and is_one_graph(compiled, fallbacks)
    logged = capsys.readouterr().err
    assert logged.count("an int needs more than 64 bits") == 1 and "result *= k" in logged
    [finding] = sw.explain(compiled, 30).fallbacks
    assert "64 bits" in finding.reason and finding.site.line == factorial.__code__.co_firstlineno + 3
    with pytest.raises(AssertionError, match="64 bits"):
        assert_same(factorial, 30, dynamic=True)


def test_a_call_that_python_runs_again_only_to_raise_is_not_counted():
    def pick(x, at, caught):
        try:
            return x[at[0]]
        except caught:
            return None

    for caught, fallbacks in ((KeyError, 0), (IndexError, 1)):
        assert agree(pick, lambda caught=caught: (vector(), np.array([9]), caught)).stats.fallbacks == fallbacks
