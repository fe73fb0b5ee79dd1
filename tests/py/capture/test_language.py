"""Python's features are captured whole."""

import contextlib
import enum
import functools
import itertools
import math
import operator
import types
from abc import ABC, abstractmethod
from collections import namedtuple
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pytest
from harness import agree, counts, vector

import stepwell as sw

SCALE = 3.0
Point = namedtuple("Point", "x y", defaults=[2.0])


class Typed(NamedTuple):
    value: np.ndarray

    def doubled(self):
        return self.value * 2


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


@dataclass
class Particle:
    position: np.ndarray
    mass: float = 2.0
    history: list = field(default_factory=list)


@dataclass(frozen=True)
class Settings:
    rate: float


class Shape(ABC):
    sides = 0

    def __init__(self, size):
        self.size = size

    @abstractmethod
    def area(self):
        return self.size

    @property
    def twice(self):
        return self.size * 2

    @twice.setter
    def twice(self, value):
        self.size = value / 2

    @classmethod
    def unit(cls):
        return cls(1.0)

    @staticmethod
    def helper(a):
        return a + 1


class Square(Shape):
    sides = 4

    def __init__(self, size):
        super().__init__(size + 0)

    def area(self):
        return super().area() ** 2

    def __call__(self, factor):
        return self.area() * factor


class Vector:
    __slots__ = ("items", "spare")

    def __init__(self, items):
        self.items = items

    def __add__(self, other):
        return Vector(self.items + other.items) if isinstance(other, Vector) else NotImplemented

    def __rmul__(self, other):
        return Vector(other * self.items)

    def __getitem__(self, index):
        return self.items[index]

    def __len__(self):
        return len(self.items)

    def __getattr__(self, name):
        if name == "first":
            return self.items[0]
        raise AttributeError(name)


def closures(x):
    count = 0

    def bump(step=1, *, twice=False):
        nonlocal count
        count += step * (2 if twice else 1)
        return x * count * SCALE

    return bump(), bump(2, twice=True), [f() for f in [lambda: k for k in range(3)]]  # noqa: B023


def _variadic(a, /, b=2, *rest, c, d=4, **more):
    return a * b + sum(rest) + c * d, sorted(more.items())


def arguments(x):
    options = {"c": 1, "a": 5}
    return _variadic(x, c=3), _variadic(*(x, 1, 2), *[3], **options, z=0)


def comprehensions(x):
    rows = [x * k for k in (1, 2, 3) if k != 2]
    return rows, {k: v + 1 for k, v in zip("ab", rows, strict=True)}, {k % 2 for k in range(4)}, (*rows, 1)


def _numbers(x):
    received = yield x
    yield from (x * k for k in (received, 3))
    return 7


def _delegating(x):
    result = yield from (x + k for k in range(2))
    yield result


def generators(x):
    numbers = _numbers(x)
    return next(numbers), numbers.send(2), list(numbers), next(numbers, "done"), list(_delegating(x))


def unpacking(x):
    first, *middle, (a, b) = 1, 2, 3, x[:2]
    return first, middle, a + b


def formatting(x):
    name = "x"
    return x + 1, f"{name!r:>5} has {len(x):03d} of {x.dtype}", "%s-%d" % (name, 2), ",".join(str(n) for n in x.shape)  # noqa: UP031


def _classify(value):
    match value:
        case 0 | None:
            return "nothing"
        case Point(x, y=2.0):
            return x
        case [first, *rest]:
            return first, rest
        case {"key": found, **others}:
            return found, others
        case Particle(position=position) if position.ndim == 1:
            return position
        case Colour.RED:
            return "red"
        case str(text) | int(text):
            return text
    return "other"


def matching(x):
    cases = [0, Point(x + 1), (x * 2, 1, 2), {"key": 1, "b": 2}, Particle(-x), Colour.RED, "s", 2.5]
    return [_classify(case) for case in cases]


def exceptions(x):
    log = []
    try:
        try:
            x = x + {"a": 1}["b"]
        except (IndexError, KeyError) as error:
            log.append(str(error))
            raise ValueError("again") from error
        finally:
            log.append("finally")
    except ValueError as error:
        log.append(error.args)
    else:
        log.append("never")
    assert x.ndim == 1, "a vector"
    return x * 2, log


class Recording:
    def __init__(self, log):
        self.log = log

    def __enter__(self):
        self.log.append("enter")
        return 2

    def __exit__(self, kind, error, traceback):
        self.log.append(kind)
        return kind is ZeroDivisionError


@contextlib.contextmanager
def _tagged(log):
    log.append("before")
    try:
        yield 5
    finally:
        log.append("after")


def context_managers(x):
    log = []
    with Recording(log) as a, _tagged(log) as b, np.errstate(all="ignore"):
        x = x * a / b
    with Recording(log), contextlib.suppress(KeyError):
        x = x + 1 // 0
    return x, log


def lists(x):
    items = [x, 1, 2]
    alias = items
    items += [3]
    items.insert(1, 9)
    items[2:3] = [7, 8]
    del items[-1]
    numbers = items[1:]
    numbers.sort(key=lambda n: -n)
    numbers.remove(8)
    return alias.pop(0) * 2, alias, numbers, numbers.index(7), 9 in numbers, numbers == [9, 7, 2], [0] * 2 + numbers


def dicts_and_sets(x):
    table = dict(a=x, b=2) | {"c": 3}  # noqa: C408
    table.setdefault("d", []).append(table.pop("b"))
    table.update([("b", 5)], e=6)
    seen = {1, 2}
    seen.add(len(table))
    return {**table, "a": table["a"] + 1}, list(table), table.get("z", 0), seen & {2, 5}, "a" in table, len(seen)


def records(x):
    point, particle = Point(x)._replace(y=3.0), Particle(x * 2)
    particle.history.append(Settings(0.5).rate)
    space = types.SimpleNamespace(a=Typed(x).doubled())
    return point.x * point.y, point, vars(particle), space.a, Settings(1.0) == Settings(1.0)


def enums(x):
    return x * Colour.BLUE.value, Colour.RED.name, {Colour.RED: 1}[Colour.RED], Colour.RED is Colour.BLUE


def classes(x):
    square = Square(x)
    square.twice = square.twice + 2
    method = square.area
    facts = isinstance(square, Shape), isinstance([], Sequence), type(square) is Square, hasattr(square, "nothing")
    facts += isinstance(None, Shape), type(None), callable(None)
    return method(), square(2), Square.unit().size, square.helper(square.sides), facts


def special_methods(x):
    total = 2 * (Vector(x) + Vector(x))
    return total.items, total[1], len(total), total.first, getattr(total, "spare", None), bool(total)


def functional_tools(x):
    scale = functools.partial(operator.mul, 2)
    product = functools.reduce(lambda a, b: a * b, map(scale, [x, x + 1]))
    pairs = list(itertools.product("ab", filter(None, itertools.chain([0, 1], [2]))))
    return product, pairs, max(["aa", "b"], key=len), math.hypot(3, 4), np.finfo(x.dtype).eps


def local_import(x):
    import math as maths
    from os import sep

    return x * maths.pi, sep


@sw.compile
def _already_compiled(x):
    return x + 1


def calls_a_compiled_function(x):
    return _already_compiled(x) * 2


def _power(x, n):
    return x if n == 1 else x * _power(x, n - 1)


def recursion(x):
    return _power(x, 5)


@pytest.mark.parametrize(
    "function",
    [
        *(closures, arguments, comprehensions, generators, unpacking, formatting, matching, exceptions),
        *(context_managers, lists, dicts_and_sets, records, enums, classes, special_methods, functional_tools),
        *(local_import, calls_a_compiled_function, recursion),
    ],
)
def test_is_captured_whole(function):
    assert counts(agree(function, fullgraph=True)) == (1, 0)


def test_objects_made_inside_come_out_with_their_aliases_and_cycles():
    @sw.compile(fullgraph=True)
    def build(x):
        shared = [x + 1]
        particle = Particle(shared[0], history=shared)
        shared.append(particle)

        def later(offset=1):
            return shared[0] + offset

        return particle, shared, later, Vector(x), Square(x).area, enumerate(shared)

    particle, shared, later, slotted, area, numbered = build(x := vector())
    assert particle.history is shared and shared[1] is particle and particle.position is shared[0]
    assert slotted.items is x and next(numbered)[1] is shared[0]
    np.testing.assert_array_equal(area(), x**2)
    shared[0] = 5
    assert later() == 6
    assert build(x)[1] is not shared


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + undefined,  # noqa: F821
        lambda x: x + np.ones(3),
        lambda x: (x + 1, [1][2]),
        lambda x: _variadic(x),
        lambda x: Square(x).nothing,
        lambda x: Shape(x),
        lambda x: vars(x),
        lambda x: Settings(1.0).__setattr__("rate", x),
    ],
)
def test_an_error_is_the_plain_one_and_no_break(function):
    assert counts(agree(function, fullgraph=True)) == (0, 0)


def test_containers_find_a_nan_by_identity():
    def f(x):
        first = x[0] * 2
        chosen = x[1] if x[1] > 9 else first
        return chosen in [first], [first] == [chosen], (x[0] * 2,).count(first)

    compiled = sw.compile(f, fullgraph=True)
    assert compiled(np.array([np.nan, 0])) == (True, True, 0)
    assert compiled(np.array([1.0, 0])) == (True, True, 1)


def test_none_is_no_candidate_for_max():
    with pytest.raises(TypeError):
        sw.compile(lambda x: max(item for item in (None, x[0])))(vector())
