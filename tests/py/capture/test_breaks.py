"""Graph breaks: what came before is compiled, Python runs one step, and capture resumes."""

import contextlib
import functools
import gc
import io
import sys
import time
import traceback
import weakref

import numpy as np
import pytest
from harness import agree, counts, observe, same_story, vector

import stepwell as sw


def straight(x):
    y = x * 2
    print("between", y)
    return y + 1


def _inner(x, *, scale=2):
    x = x * scale
    sw.graph_break()
    return x + 1


def in_inlined_call(x):
    return _inner(x + 1, scale=3) * 2


def in_the_middle_of_an_expression(x):
    return np.add(x * 2, [print("a"), 1][1]) + (x - 1).sum(**{"axis": print("b")})


def in_loop(x):
    for k, name in enumerate(["a", "b", "c"]):
        x = x * 2
        print(k, name)
    return x


def in_while_loop(x):
    while x.sum() < 100:
        x = x * 2
        sys.stdout.write(str(x.sum()))
    return x


def under_a_traced_condition(x):
    if x.sum() > 0:
        print("positive")
        x = x + 1
    return x * 2


def in_with(x):
    with contextlib.redirect_stdout(io.StringIO()) as inner:
        x = x * 2
        print(x)
        x = x + 1
    return x - 1, inner.getvalue()


def in_try(x):
    try:
        x = x * 2
        sw.disable(int)("not a number")
        x = x + 100
    except ValueError:
        print(sys.exc_info()[0])
    finally:
        print("finally")
    return x - 1, sys.exc_info()[0]


def in_handler(x):
    try:
        x = x * {}["missing"]
    except KeyError:
        print(sys.exc_info()[0])
    return x + 1


def in_comprehension(x):
    k = "kept"
    return [print(k) or x * k for k in range(3)], [lambda: j for j in range(2) if not print(j)][0](), k  # noqa: B023, RUF015


def with_cells(x):
    def scaled():
        return x * factor

    factor = 2
    x = scaled()
    print(x)
    factor = 3
    return scaled()


def with_unbound_variable(x):
    if x.ndim > 1:
        y = 1
    x = x * 2
    print(x)
    return x + y


def _noisy(x):
    for k in range(2):
        print("making", k)
        yield x * k


def in_generator(x):
    x = x + 1
    return [value + 1 for value in _noisy(x)]


def generator_across_a_break(x):
    values = (x * k for k in range(3))
    first = next(values) + 1
    print(first)
    return first, list(values)


def iterators_across_a_break(x):
    table = {"a": 1, "b": 2, "c": 3}
    for (key, value), element, k in zip(table.items(), reversed(x), range(9, 0, -2), strict=False):
        x = x * value + element
        print(key, k)
    return x


def reads_its_own_frame(x):
    y = x * 2
    return eval("y + x"), sorted(locals())


class Base:
    def scaled(self, x):
        print("base")
        return x * 2


class Derived(Base):
    def __call__(self, x):
        sw.graph_break()
        return (lambda: self)() and super().scaled(x + 1)


def through_callables(x):
    return functools.partial(Derived(), x * 3)() + 1


@pytest.mark.parametrize(
    "function",
    [
        *(straight, in_inlined_call, in_the_middle_of_an_expression, in_loop, in_while_loop, under_a_traced_condition),
        *(in_with, in_try, in_handler, in_comprehension, with_cells, with_unbound_variable, in_generator),
        *(generator_across_a_break, iterators_across_a_break, reads_its_own_frame, through_callables),
    ],
)
def test_effects_happen_once_and_in_order(function):
    graphs, breaks = counts(agree(function))
    assert graphs >= 1 and breaks >= 1
    with pytest.raises(sw.GraphBreakError):
        sw.compile(function, fullgraph=True)(vector())


@pytest.mark.parametrize(("function", "expected"), [(straight, (2, 1)), (in_inlined_call, (4, 1)), (in_loop, (2, 1))])
def test_counts(function, expected):
    assert counts(agree(function)) == expected


def test_capture_resumes_after_a_handler():
    counter = sw.testing.CompileCounter()
    agree(in_try, backend=counter)
    assert ["sw.sub" in str(graph) for graph in counter.graphs] == [False, True]


def test_fullgraph_names_the_line_and_the_reason(capsys):
    with pytest.raises(sw.GraphBreakError) as caught:
        sw.compile(straight, fullgraph=True)(vector())
    assert f"test_breaks.py:{straight.__code__.co_firstlineno + 2}" in str(caught.value)
    assert "a call of print" in str(caught.value)
    assert capsys.readouterr().out == ""


def test_a_disabled_function_is_not_captured():
    @sw.disable
    def hidden(x):
        return np.exp(x)

    counter = sw.testing.CompileCounter()
    assert counts(agree(lambda x: hidden(x + 1) * 2, backend=counter)) == (2, 1)
    assert not any("exp" in str(graph) for graph in counter.graphs)


def _fails(x):
    sw.graph_break()
    return x[10]


def _calls_what_fails(x):
    return _fails(x * 2)


def test_a_traceback_shows_the_users_lines():
    with pytest.raises(IndexError) as caught:
        sw.compile(_calls_what_fails)(vector())
    lines = [entry.line for entry in traceback.extract_tb(caught.tb) if entry.filename == __file__]
    assert lines[1:] == ["return _fails(x * 2)", "return x[10]"]


def test_an_error_of_the_graph_meets_the_users_handler():
    def guarded(x, at):
        x += 1
        try:
            return x[at] * 2
        except IndexError:
            return None

    compiled = agree(guarded, lambda: (vector(), np.array([0, 9])), fullgraph=True)
    assert counts(compiled) == (1, 0)


def test_an_object_lives_exactly_as_long_as_in_python():
    class Resource:
        def __del__(self):
            print("released")

    def use(x):
        resource = Resource()
        x = x * 2
        print("held")
        del resource
        print("after")
        unused = Resource()  # noqa: F841
        print("still held")
        return x

    agree(use)


def test_a_hot_loop_of_breaks_settles_and_says_so_once():
    def chatty(x, log):
        for i in range(20_000):
            x = x + 1
            log.write(".") if i >= 0 else None
        return x

    compiled = sw.compile(chatty)
    with pytest.warns(sw.StepwellWarning, match="keeps breaking") as caught:
        for _ in range(2):
            np.testing.assert_array_equal(compiled(vector(), log := io.StringIO()), vector() + 20_000)
            assert len(log.getvalue()) == 20_000
    assert len(caught) == 1

    def seconds(function):
        start = time.process_time()
        function(vector(), io.StringIO())
        return time.process_time() - start

    assert min(seconds(compiled) for _ in range(5)) < 2 * min(seconds(chatty) for _ in range(5))


def test_a_function_that_keeps_recompiling_settles():
    compiled = sw.compile(lambda k: k + 1, dynamic=False)
    with pytest.warns(sw.StepwellWarning, match="compiled 16 times") as caught:
        assert [compiled(k) for k in range(40)] == list(range(1, 41))
    assert len(caught) == 1


def test_short_calls_that_fit_no_version_stop_trying_the_guards():
    compiled = sw.compile(lambda k: k + 1, dynamic=False)
    with pytest.warns(sw.StepwellWarning, match="compiled 16 times"):
        assert [compiled(k) for k in range(200)] == list(range(1, 201))
    assert "type" not in compiled.__code__.co_names


def test_heavy_work_before_a_break_stays_compiled():
    calls = []

    def slow_backend(graph, example_inputs):
        return lambda *inputs: calls.append(time.sleep(1e-4)) or graph(*inputs)

    @sw.compile(backend=slow_backend)
    def step(x, log):
        y = x * 2
        log.write(".")
        return y

    for _ in range(600):
        step(vector(), io.StringIO())
    assert len(calls) == 600


def test_a_long_list_of_numbers_is_an_input():
    compiled = sw.compile(lambda values: np.asarray(values) * 2)
    for size in range(100, 130):
        np.testing.assert_array_equal(compiled([0.5] * size), np.ones(size))
    assert counts(compiled) == (2, 0)


def test_a_long_python_loop_is_left_to_python():
    def spell(x):
        text = ""
        for letter in "abcdefg" * 10_000:
            text = text[-3:] + letter
        return x * len(text), text

    assert counts(agree(spell)) == (1, 1)


def test_a_settled_loop_leaves_the_rest_of_the_function_compiled():
    def report(x):
        for k in range(3000):
            sys.stdout.write(str(k))
        return x * 2

    with pytest.warns(sw.StepwellWarning, match="a loop in .*report keeps breaking"):
        assert agree(report).stats.graphs == 1


def test_text_that_keeps_changing_causes_no_recompiles():
    def log(x, label):
        y = x * 2
        print(f"sum {y.sum():.2f} of {len(x)}")
        return y + label.isupper()

    compiled = sw.compile(log)
    for k in range(40):
        assert observe(compiled, vector() + k, f"run {k}")[1:] == observe(log, vector() + k, "")[1:]
    assert compiled.stats.breaks == 2


def test_deep_recursion_runs_as_python():
    def scenario(wrap):
        @wrap
        def depth(n):
            return 0 if n == 0 else 1 + depth(n - 1)

        return depth(300)

    same_story(scenario)


def test_an_iterator_over_a_changed_argument_survives_a_break():
    def visit(x, items, table):
        items += [1, 2]
        table.update(a=3, b=4)
        backwards = reversed(items)
        for item, value in zip(items, table.values(), strict=True):
            x = x * item + value
            print(item, value)
        return x, list(backwards)

    assert agree(visit, lambda: (vector(), [], {})).stats.graphs >= 2


def test_an_errstate_that_raises_is_honoured():
    def divide(x):
        return 1 / x

    def strict(x):
        with np.errstate(divide="raise"):
            return 1 / x

    compiled, zeros = sw.compile(divide, fullgraph=True), np.zeros(2)
    assert np.isinf(compiled(zeros)).all()
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        compiled(zeros)
    with pytest.raises(FloatingPointError):
        sw.compile(strict)(zeros)
    calls = []
    with np.errstate(all="call", call=lambda *what: calls.append(what)):
        compiled(zeros)
    assert len(calls) == 1
    assert np.geterr()["divide"] == "warn"


def test_a_break_keeps_no_argument_alive():
    compiled, x = sw.compile(in_inlined_call), vector()
    reference = weakref.ref(x)
    compiled(x)
    del x
    gc.collect()
    assert reference() is None
