"""Nothing that a capture read goes stale, and only what changes causes a recompile."""

import gc
import math
import sys
import types
import weakref

import numpy as np
import pytest
from harness import counts, same_story, vector, whole

import stepwell as sw

X = vector()
RATE = 2.0


def changed_global(wrap):
    namespace = {"RATE": 2}
    function = wrap(eval("lambda x: x * RATE + abs(-1)", namespace))
    yield function(X)
    namespace["RATE"] = X + 1
    yield function(X)
    namespace["abs"] = lambda value: 10
    yield function(X)


def changed_closure_and_defaults(wrap):
    def helper(x, k=1, *, m=1):
        return x * k * m + offset

    def top(x, a=1, *, b=1):
        return helper(x) * a * b

    function, offset = wrap(top), 1
    yield function(X)
    offset = None is not None
    yield function(X)
    helper.__defaults__, helper.__kwdefaults__["m"] = (5,), 3
    yield function(X)
    top.__defaults__, top.__kwdefaults__["b"] = (2,), 7
    yield function(X)
    helper.__code__ = (lambda x, k=1, *, m=1: x - offset).__code__
    yield function(X)
    top.__code__ = (lambda x, a=1, *, b=1: -helper(x)).__code__
    yield function(X), function(X, b=2)


def changed_class(wrap):
    class Base:
        factor = 2

        def apply(self, x):
            return x * self.factor

    class Derived(Base):
        pass

    function, model = wrap(lambda model, x: model.apply(x)), Derived()
    yield function(model, X)
    Derived.factor = "no"
    model.factor = 4
    yield function(model, X)
    Derived.factor = property(lambda self: 9)
    yield function(model, X)
    Base.apply = lambda self, x: -x
    yield function(model, X)
    model.apply = np.sqrt
    yield function(model, X)


def changed_module_attribute(wrap):
    module = types.ModuleType("settings")
    module.activation = np.tanh
    function = wrap(lambda x: module.activation(x))
    yield function(X)
    module.activation = np.exp
    yield function(X)


def changed_containers(wrap):
    function = wrap(lambda x, items, table, names: (x * sum(items), list(table), table.get("b"), "a" in names))
    for args in ([[1], {1: 0}, set()], [[1, 2], {True: 0}, {"a"}], [(1, 2), {1.0: 0, "b": "c"}, {"a"}]):
        yield function(X, *args)


def exact_numbers(wrap):
    function = wrap(lambda x, s: (x * s, math.copysign(1, s.real), s))
    for s in (0.0, -0.0, float("nan"), 0, False, 1, True, 1.0, np.float32(1), 1j):
        yield function(X.astype(np.float32), s)


def aliased_arguments(wrap):
    def function(a, b, x, y):
        a.append(1)
        return len(b), a is b, x is y, x + y

    function = wrap(function)
    yield function([], [], X, X + 1)
    yield function(*[[]] * 2, X, X)
    yield function([], [], X, X + 1)


def aliased_objects(wrap):
    def function(a, b):
        a.value = 1
        return b.value

    function, make = wrap(function), lambda: types.SimpleNamespace(value=0)
    yield function(make(), make()), function(*[make()] * 2), function(make(), make())


def replayed_writes(wrap):
    class Counter:
        made = 0

    def function(x, table, items):
        nonlocal calls
        calls += 1
        Counter.made += 1
        table["new"] = table.pop("old") + x
        table["old"] = x
        items[0], items[-1] = items[-1], items[0]
        return calls

    function, calls, table, items = wrap(function), 0, {"old": 1, "other": 2}, [1, X, 3]
    for _ in range(3):
        yield function(X, table, items), calls, Counter.made, dict(table), list(items)


@pytest.mark.parametrize(
    "scenario",
    [
        *(changed_global, changed_closure_and_defaults, changed_class, changed_module_attribute, changed_containers),
        *(exact_numbers, aliased_arguments, aliased_objects, replayed_writes),
    ],
)
@pytest.mark.parametrize("dynamic", [None, False])
def test_a_change_is_seen(scenario, dynamic):
    same_story(lambda wrap: list(scenario(wrap)), fullgraph=True, dynamic=dynamic)


def test_a_global_can_be_assigned(monkeypatch):
    @sw.compile(fullgraph=True)
    def anneal(x):
        global RATE
        RATE /= 2
        return x * sys.modules[__name__].RATE

    monkeypatch.setitem(globals(), "RATE", 8.0)
    assert [anneal(X)[0] for _ in range(3)] == [4.0, 2.0, 1.0] and RATE == 1.0


def test_what_is_not_looked_at_is_not_guarded():
    @sw.compile(fullgraph=True)
    def record(x, log, tag, activation):
        log.append((tag, x.sum()))
        return activation(x)

    log = []
    for tag in ("a", 1, None, object()):
        assert record(X, log, tag, lambda x: x + 1)[0] == 2
    assert len(log) == 4 and log[1] == (1, 10.0)
    assert counts(record) == (1, 0)


def test_guards_keep_no_argument_alive():
    class Model:
        def __init__(self):
            self.weights = vector()

        def apply(self, x):
            return x * self.weights

    compiled = sw.compile(lambda model, apply, f, x: f(apply(x)) + model.weights, fullgraph=True)
    model, x = Model(), vector()
    function = (lambda held: lambda y: y + held)(x)
    references = [weakref.ref(each) for each in (model, model.weights, function, x)]
    compiled(model, model.apply, function, x)
    del model, x, function
    gc.collect()
    assert [reference() for reference in references] == [None] * 4


def test_the_log_names_the_guard_and_the_line(monkeypatch, capsys):
    def scale(x, settings):
        y = x + 1
        return y * 2 if settings.mode == "double" else y

    monkeypatch.setenv("STEPWELL_LOG", "recompiles")
    compiled = sw.compile(scale)
    compiled(X, types.SimpleNamespace(mode="double"))
    assert capsys.readouterr().err == ""
    compiled(X, types.SimpleNamespace(mode="plain"))
    log = capsys.readouterr().err
    assert "settings.mode is 'double'" in log and f"test_guards.py:{scale.__code__.co_firstlineno + 2}" in log
    compiled(X.astype(int), types.SimpleNamespace(mode="plain"))
    assert "x has dtype float64" in capsys.readouterr().err


@pytest.mark.parametrize(("dynamic", "graphs"), [(None, 2), (True, 1), (False, 4)])
def test_sizes_and_numbers_become_symbolic(dynamic, graphs):
    calls = [(vector(size), size / 2, size) for size in range(5, 9)]
    assert whole(lambda x, a, n: x * a + n, *calls, dynamic=dynamic).stats.graphs == graphs


def test_a_hundred_lengths_need_at_most_three_graphs():
    assert whole(lambda x: x[1:] * x.sum(), *((vector(size),) for size in range(100))).stats.graphs <= 3


def test_a_symbolic_number_that_is_needed_as_a_constant_is_one_again():
    compiled = whole(
        lambda x, key, a: x * {0.5: 1, 1.5: 2}[key] * a, *((X, k, a) for k in (0.5, 1.5) for a in (1.0, 2.0, 3.0))
    )
    assert compiled.stats.graphs == 3
