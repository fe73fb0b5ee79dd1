"""`teach`: what is compiled in a function's place, and its derivatives."""

import ctypes

import numpy as np
import pytest
import scipy.special
from promise import assert_equal, assert_same

import stepwell as sw

X = np.linspace(0.5, 2, 6).reshape(2, 3)


def test_a_c_function_compiles_whole_once_it_is_taught():
    hypot = ctypes.CFUNCTYPE(*[ctypes.c_double] * 3)(("hypot", ctypes.CDLL("libm.so.6")))

    def length(x):
        return hypot(x[0, 0], x[1, 1]) + 1

    with pytest.raises(sw.GraphBreakError):
        sw.compile(length, fullgraph=True)(X)
    sw.teach(hypot, lambda a, b: float(np.hypot(a, b)))
    assert_same(length, X)


def test_teaching_reaches_what_was_compiled_before():
    def double(x):
        return x * 2

    compiled, slope = sw.compile(lambda x: double(x), fullgraph=True), sw.grad(lambda x: double(x))
    assert (compiled(1.5), slope(1.5)) == (3, 2)
    sw.teach(double, lambda x: x * 3, gradient=lambda x: 7)
    assert (compiled(1.5), slope(1.5)) == (4.5, 7)
    sw.teach(double)
    assert (compiled(1.5), slope(1.5)) == (3, 2)


def test_a_lesson_is_for_one_object_and_what_it_reads_is_guarded():
    class Scale:
        def apply(self, x):
            return x * 2

    taught, other, factors = Scale(), Scale(), [3]
    sw.teach(taught.apply, lambda x: x * factors[0])
    compiled = sw.compile(lambda scale, x: scale.apply(x), fullgraph=True)
    assert [compiled(scale, 1.0) for scale in (taught, other, taught)] == [3, 2, 3]
    factors[0] = 5
    assert compiled(taught, 1.0) == 5


def test_an_untaught_twin_does_not_stand_in_for_a_taught_function():
    def make():
        return lambda x: x * 2

    taught, twin = make(), make()
    sw.teach(taught, gradient=lambda x: 7)
    compiled = sw.compile(lambda f, x: sw.grad(f)(x), fullgraph=True)
    assert [compiled(f, 1.0) for f in (twin, taught, twin)] == [2, 7, 2]


def test_arguments_that_the_implementation_lacks_go_to_the_function():
    sw.teach(np.sum, lambda x: np.sum(x * 1.0))
    assert_same(lambda x: (np.sum(x), np.sum(x, axis=0)), X)


def test_a_gradient_may_call_its_function_and_is_differentiated_again():
    def rounded(x):
        return np.round(np.exp(2 * x), 3)

    sw.teach(rounded, gradient=lambda x: 2 * rounded(x))
    first = sw.grad(rounded)
    second = sw.grad(first)
    assert [first(0.5), second(0.5), sw.grad(second)(0.5)] == pytest.approx([2.718 * 2, 2.718 * 4, 2.718 * 8])


def test_partials_broadcast_and_work_under_vmap_vjp_and_loops():
    def product(x, y, unused=1.0):
        return np.floor(x * y * unused)

    sw.teach(product, gradient=lambda x, y, unused=1.0: (y, x, None))
    row = X[0].astype(np.float32)
    by_x, by_row = sw.grad(lambda x, y: product(x, y=y, unused=x).sum(), (0, 1))(X, row)
    assert_equal((by_x, by_row), (np.broadcast_to(row, X.shape).astype(float), X.sum(0).astype(np.float32)))
    assert_equal(sw.vmap(sw.grad(lambda x: product(x, x)))(X[0]), 2 * X[0])
    assert_equal(sw.vjp(lambda x: product(x, 3), X)[1](X), (3 * X,))

    def looped(x, iterations):
        for _ in range(iterations):
            x = product(x, 2.0)
        return x.sum()

    assert_equal(sw.grad(looped)(X, 40), np.full(X.shape, 2.0**40))


@pytest.mark.parametrize("options", [{}, {"axis": 1, "keepdims": True}])
def test_the_gradient_of_a_reduction(options):
    def steps(x):
        return np.floor(x).sum(**options)

    sw.teach(steps, gradient=lambda x: x)
    assert_equal(sw.grad(lambda x: (steps(x) ** 2).sum())(X), 2 * steps(X) * X)


def test_constants_integers_and_no_derivative():
    def square(x):
        return x * x

    sw.teach(square, gradient=lambda x: None)
    assert_equal(
        sw.grad(lambda x, n: (x * square(x) + x * square(3.0) * square(n)).sum())(X, np.arange(3)), X * X + [0, 9, 36]
    )


def test_an_unused_infinite_slope_does_not_count():
    sw.teach(scipy.special.cbrt, lambda x: np.cbrt(x), gradient=lambda x: 1 / (3 * np.cbrt(x) ** 2))
    slopes = sw.grad(lambda x: np.where(x > 0, scipy.special.cbrt(x), 0).sum())(np.array([0.0, 8.0]))
    assert_equal(slopes, np.array([0, 1 / 12]))


@pytest.mark.parametrize(
    ("function", "gradient", "message"),
    [
        (lambda x: x * 2, lambda x: (x, x), "2 derivatives for 1 parameters"),
        (lambda x: x * 2, lambda x, y: (x, y), "arguments that its gradient does not take"),
        (lambda x: x * 2, lambda x: "steep", "not an array or a number"),
        (lambda x: x.sum(1), lambda x: x, "reduces some axes without keeping them"),
        (lambda x: x.T, lambda x: x, "does not broadcast"),
        (lambda x: (x, x), lambda x: x, "not one array or number"),
    ],
)
def test_a_gradient_that_does_not_fit_is_refused(function, gradient, message):
    sw.teach(function, gradient=gradient)
    with pytest.raises(sw.GraphBreakError, match=message):
        sw.grad(lambda x: np.sum(function(x)[0]))(X)


@pytest.mark.parametrize(
    "arguments",
    [{"function": 3}, {"implementation": "sin"}, {"gradient": lambda *args: args}, {"function": np.add.reduce}],
)
def test_bad_lessons(arguments):
    with pytest.raises(TypeError):
        sw.teach(**{"function": np.sin, "implementation": abs, **arguments})
