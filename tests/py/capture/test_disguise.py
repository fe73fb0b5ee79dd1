"""A program that asks about its values, or about its frame, sees nothing of capture's stand-ins."""

import asyncio
import enum
import inspect
import itertools
import sys
import types

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from harness import agree, observe, same_story, vector, whole
from promise import assert_same_call

import stepwell as sw

X = vector()


def test_arrays_and_numbers_have_their_own_types_and_attributes():
    def describe(x, n):
        names = "storage", "value", "python_type", "shape", "mro", "__len__", "__array__", "__call__", "__name__"
        return x * n, [(type(v), isinstance(v, np.ndarray), [hasattr(v, a) for a in names]) for v in (x, x[0], n)]

    whole(describe, (X, 3), dynamic=True)


def test_a_type_that_depends_on_the_path_has_only_its_own_methods():
    def has_sum(x):
        return hasattr(x[1] if x[0] > 0 else 0.0, "sum")

    assert_same_call(whole(has_sum, (X,)), has_sum, -X, may_exit=True)


def test_a_metaclass_decides_what_its_instances_are():
    class Anything(type):
        def __instancecheck__(cls, instance):
            return True

    kind = Anything("Kind", (), {})
    assert agree(lambda x: (x + 1, isinstance(x, kind))).stats.breaks == 1


def test_iterators_have_their_own_types():
    def describe(x):
        made = map(abs, [1]), filter(None, []), itertools.chain([1]), itertools.product([1])
        return x + 1, [(type(each), isinstance(each, types.GeneratorType)) for each in made]

    whole(describe, (X,))


def _lists_its_variables(x):
    y = x * 2  # noqa: F841
    return "{y}".format(**vars()), dir()


@pytest.mark.parametrize("function", [_lists_its_variables, lambda x: dir(x + 1)])
def test_listing_names(function):
    agree(function)


def test_a_library_can_fetch_a_variable_that_a_string_names():
    def select(table, x):
        limit = x.sum() / 5
        if x[0] > 0:
            limit = limit + 1
        return list(table.query("a > @limit").a)

    for x in (X, -X):
        assert sw.compile(select)(pd.DataFrame({"a": X}), x) == select(pd.DataFrame({"a": X}), x)


def test_equal_strings_need_not_be_identical():
    text, compiled = "a" * 50, sw.compile(lambda a, b: a is b, fullgraph=True)
    assert compiled(text, text) and not compiled(text, "".join(text))


def test_an_enums_own_text_is_made_on_each_call():
    def scenario(wrap):
        class Level(enum.Enum):
            LOW = 1

            def __str__(self):
                return words[0]

        words = ["low"]
        function = wrap(lambda x: (x + 1, str(Level.LOW), "%s" % (Level.LOW,)))  # noqa: UP031
        first, words[0] = function(X), "niedrig"
        return first, function(X)

    same_story(scenario)


def test_generators_and_coroutines_stay_what_they_are():
    async def later(x, step=1):
        return x + step

    assert inspect.iscoroutinefunction(sw.compile(later)) and asyncio.run(sw.compile(later)(1)) == 2
    assert inspect.isgeneratorfunction(sw.compile(lambda: (yield)))


def test_a_submodule_that_numpy_imports_lazily_is_no_break(monkeypatch):
    monkeypatch.delitem(vars(np), "polynomial", raising=False)
    monkeypatch.delitem(sys.modules, "numpy.polynomial", raising=False)
    whole(lambda x: (x + 1, np.polynomial), (X,))


class Scaled(np.ndarray):
    def __rmul__(self, other):
        return "its own product"


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "function", [lambda a, x: (x + 1) * a, lambda a, x: (np.sum(a), np.exp(a), a[0], isinstance(a, np.ndarray))]
)
def test_array_likes_keep_their_behaviour(function):
    compiled = sw.compile(function)
    others = [pd.Series(X), xr.DataArray(X), np.ma.array(X, mask=[0, 1, 0, 0]), np.matrix(X), X.view(Scaled)]
    for a in (X, *others, X.astype(object), X.astype("m8[s]")):
        assert repr(observe(compiled, a, X)) == repr(observe(function, a, X))
    assert compiled.stats.graphs >= 1


def test_durations_keep_their_units():
    compiled = sw.compile(lambda duration: duration + duration)
    assert [str(compiled(each)) for each in (np.timedelta64(1, "s"), np.timedelta64(1000, "ms"))] == [
        "2 seconds",
        "2000 milliseconds",
    ]
