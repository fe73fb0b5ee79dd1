"""What has no derivative raises an error, at the user's line where there is one. It never gives a zero."""

import inspect
import math

import numpy as np
import pytest
from differences import assert_close

import stepwell as sw

X, M = np.array([1.0, 2.0, 3.0]), np.array([[2.0, 1.0], [0.5, 3.0]])
MASKED = np.ma.array(X, mask=X > 2)
WAYS = {"plain": lambda f: f, "compiled": sw.compile, "whole": lambda f: sw.compile(f, fullgraph=True)}


def marked_line(function):
    lines, first = inspect.getsourcelines(function)
    (line,) = [first + offset for offset, text in enumerate(lines) if "# here" in text]
    return rf"test_grad_errors\.py:{line}\b"


def fallback(x):
    y = x * 2
    y = np.linalg.cond(y)  # here
    return y.sum()


def fallback_in_a_loop(x):
    for _ in range(50):
        x = np.unwrap(x) / 3  # here
    return x.sum()


def random_draw(x):
    return np.random.normal(x).sum()  # here


def explicit_break(x):
    y = x * 2
    sw.graph_break()  # here
    return y.sum()


def unknown_function(x):
    return math.fsum(x[0])  # here


def through_text(x):
    return float(str(x[0, 0]))  # here


@sw.disable
def _disabled(x):
    return x.sum()


def disabled_call(x):
    return _disabled(x)  # here


def bit_trick(x):
    bits = x[0, 0].view(np.int64) >> 1
    return (bits + (1023 << 51)).view(np.float64)  # here


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "function",
    [
        fallback,
        fallback_in_a_loop,
        random_draw,
        explicit_break,
        unknown_function,
        through_text,
        disabled_call,
        bit_trick,
    ],
)
def test_the_error_names_the_line(function, way):
    for transformed in (sw.grad(function), lambda x: sw.vjp(function, x)[1](1.0)):
        with pytest.raises(sw.GraphBreakError, match=marked_line(function)):
            WAYS[way](transformed)(M)


@pytest.mark.parametrize("way", ["plain", "compiled"])
def test_a_fallback_that_needs_no_derivative_runs(way):
    def function(x, matrix):
        return x @ np.linalg.pinv(matrix).sum(1), np.linalg.cond(np.outer(x, x) + matrix)

    gradient, aux = WAYS[way](sw.grad(function, has_aux=True))(X[:2], M)
    assert_close(gradient, np.linalg.solve(M, np.ones(2)))
    assert_close(aux, function(X[:2], M)[1])


@pytest.mark.parametrize("way", ["plain", "compiled"])
def test_dropout_draws_once(way):
    def function(x, rng):
        return (x * (rng.random(x.shape) < 0.5)).sum()

    ours, theirs, gradient = np.random.default_rng(0), np.random.default_rng(0), WAYS[way](sw.grad(function))
    for _ in range(2):
        assert_close(gradient(np.ones(20), ours), 1.0 * (theirs.random(20) < 0.5))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: sw.grad(np.sum)(x.astype(np.int32)), TypeError, "argument 0 has dtype int32"),
        (lambda x: sw.grad(lambda x, n: x.sum() * n, 1)(x, 2), TypeError, "argument 1 has dtype int64"),
        (lambda x: sw.grad(lambda p: p[0].sum())([x, True]), TypeError, "argument 0 has dtype bool"),
        (lambda x: sw.grad(lambda p: p[0].sum())([x, "text"]), TypeError, "argument 0 is a str"),
        (lambda x: sw.grad(np.sum)(MASKED), TypeError, "argument 0 is a MaskedArray"),
        (lambda x: sw.vjp(np.sum, x > 1), TypeError, "argument 0 has dtype bool"),
        (lambda x: sw.grad(np.sin)(x), TypeError, r"scalar result, not one of shape \(3,\)"),
        (lambda x: sw.grad(np.argmax)(x), TypeError, "the result has dtype int64"),
        (lambda x: sw.grad(lambda x: None)(x), TypeError, "the result is a NoneType"),
        (lambda x: sw.grad(lambda x: (x.sum(), 1))(x), TypeError, "the result is a tuple"),
        (lambda x: sw.grad(lambda x: x.sum() * 1j)(x), TypeError, "real result"),
        (lambda x: sw.grad(np.sum, holomorphic=True)(x), TypeError, "must be complex"),
        (lambda x: sw.grad(np.sum, has_aux=True)(x), TypeError, "must return a pair"),
        (lambda x: sw.grad(np.sum, 1)(x), TypeError, "names argument 1"),
        (lambda x: sw.grad(lambda x: x.sum())(x=x), TypeError, "0 positional arguments"),
        (lambda x: sw.grad(np.sum, (0, -1))(x), ValueError, "twice"),
        (lambda x: sw.grad(np.sum, 0.0)(x), TypeError, "argnums must be an int"),
        (lambda x: sw.grad(x), TypeError, "only a callable"),
        (lambda x: sw.vjp(np.sin, x)[1](x[:2]), sw.ShapeError, r"cotangent has shape \(2,\)"),
        (lambda x: sw.vjp(np.sin, x)[1](1.0), sw.ShapeError, r"cotangent has shape \(\)"),
        (lambda x: sw.vjp(np.sin, x)[1]([x]), TypeError, "structure"),
        (lambda x: sw.vjp(np.sin, x)[1](x, x), TypeError, "one positional argument"),
        (lambda x: sw.vjp(np.sin, x)[1](x * 1j), TypeError, "must be real"),
        (lambda x: sw.grad(lambda x: x[int(x[2])])(x), IndexError, "out of bounds"),
        (lambda x: sw.grad(lambda x: math.log(-x[0]))(x), ValueError, "domain"),
    ],
)
def test_bad_calls(call, error, message, way):
    with pytest.raises(error, match=message):
        WAYS[way](call)(X)
    assert sw.current_transform() is None


def test_what_only_plain_python_gets_right_has_no_derivative():
    def function(x):
        try:
            return math.sqrt(x)
        except ValueError:
            return x

    assert sw.grad(function)(4.0) == 0.25
    with pytest.raises(sw.GraphBreakError, match="has no derivative"):
        sw.grad(function)(-4.0)


def write_and_read(x, a, b):
    a[:] = x  # here
    return (b * b).sum()


def through_either(transform, x, a, b):
    a, b = a.copy(), b.copy()
    chosen = a if x[0] > 0 else b
    return transform(x, chosen, a)


@pytest.mark.parametrize(
    "transform", [sw.grad(write_and_read), lambda x, a, b: sw.vjp(lambda x: write_and_read(x, a, b), x)[1](1.0)]
)
def test_writes_to_arrays_that_may_overlap_are_refused(transform):
    memory = np.zeros(4)
    with pytest.raises(sw.GraphBreakError, match=f"(?s)may overlap.*{marked_line(write_and_read)}"):
        transform(X, memory[:3], memory[1:])
    assert not memory.any()
    with pytest.raises(sw.GraphBreakError, match="may overlap"):
        sw.compile(through_either, fullgraph=True)(transform, X, X, X)
