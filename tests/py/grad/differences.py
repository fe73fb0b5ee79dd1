"""Finite differences in float64, and the checks of derivatives that rest on them."""

import copy

import numpy as np

import stepwell as sw

STEP = 2.0**-14
# Five points leave an error of about `STEP**4`, and rounding one of about `1e-16 / STEP`.
TOLERANCE = 1e-7


def moved(args, position, shift):
    """Fresh arguments, with `shift` added to one."""
    args = list(copy.deepcopy(args))
    if isinstance(args[position], np.ndarray):
        args[position] += shift
    else:
        args[position] = type(args[position])(args[position] + shift)
    return args


def slope(along, step=STEP):
    """The derivative at 0 of a function of one real number."""
    with np.errstate(all="ignore"):
        near, far = (np.asarray(along(h)) - np.asarray(along(-h)) for h in (step, 2 * step))
    return (8 * near - far) / (12 * step)


def numerical_gradient(function, args, position, step=STEP):
    """Of a function with one real result. As in JAX, the derivative by an imaginary part is negated."""
    gradient = np.zeros_like(args[position])
    for index in np.ndindex(gradient.shape):
        for unit in (1, 1j) if gradient.dtype.kind == "c" else (1,):
            direction = np.zeros_like(gradient)
            direction[index] = unit
            gradient[index] += slope(lambda h, d=direction: function(*moved(args, position, h * d)), step) / unit
    return gradient


def inexact_positions(args):
    return tuple(position for position, arg in enumerate(args) if np.asarray(arg).dtype.kind in "fc")


def assert_close(got, want, message=""):
    assert np.shape(got) == np.shape(want), message
    assert np.isfinite(want).all(), f"the point has no derivative. {message}"
    scale = max(1, np.abs(want).max(initial=0))
    np.testing.assert_allclose(got, want, rtol=0, atol=TOLERANCE * scale, err_msg=message)


def assert_gradient_of(function, compiled, args, argnums):
    """`compiled` is the `value_and_grad` of `function`."""
    value, gradients = compiled(*copy.deepcopy(args))
    with np.errstate(all="ignore"):
        assert_close(value, function(*copy.deepcopy(args)), "value")
    for position, gradient in zip(argnums, gradients, strict=True):
        assert gradient.dtype == np.asarray(args[position]).dtype
        assert_close(gradient, numerical_gradient(function, args, position), f"by argument {position}")


def check_gradient(function, *args, dynamic=None):
    """The gradient by every float argument compiles whole, and agrees with differences of the plain function."""
    argnums = inexact_positions(args)
    compiled = sw.compile(sw.value_and_grad(function, argnums), fullgraph=True, dynamic=dynamic)
    assert_gradient_of(function, compiled, args, argnums)
    return compiled


def weighted_sum(result):
    """One real number that every element of the result bears on differently."""
    if isinstance(result, tuple | list):
        return sum([weighted_sum(item) * (number + 1) for number, item in enumerate(result)])
    flat = np.ravel(result)
    weights = 3 / (np.arange(flat.size) + 2) - 0.45
    total = (flat.real * weights).sum()
    return total + (flat.imag * weights**2).sum() if flat.dtype.kind == "c" else total


def summed(function):
    return lambda *args: weighted_sum(function(*args))


def along_gradient(function, argnums):
    """A function whose gradient is a product of the Hessian and a vector."""
    return summed(sw.grad(function, argnums))


def check_two_orders(function, *args):
    """Second derivatives are held against differences of the first, which are held against the plain function."""
    argnums, first = inexact_positions(args), check_gradient(function, *args)
    second = sw.compile(sw.grad(along_gradient(function, argnums), argnums), fullgraph=True)
    for position, found in zip(argnums, second(*copy.deepcopy(args)), strict=True):
        expected = numerical_gradient(lambda *args: weighted_sum(first(*args)[1]), args, position)
        assert_close(found, expected, f"second derivative by argument {position}")


def uniform(*shape, low=-1.0, high=1.0, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape)


def tangent_for(x):
    return np.cos(7 * x.real) + x / 3


def along_tangents(function, argnums):
    """A function that gives the value, and in forward mode the slope in a fixed direction."""

    def forward(*args):
        def of_chosen(*chosen):
            return function(*[chosen[argnums.index(k)] if k in argnums else arg for k, arg in enumerate(args)])

        return sw.jvp(of_chosen, [args[k] for k in argnums], [tangent_for(args[k]) for k in argnums])

    return forward


def check_tangent(function, *args, dynamic=None):
    """Forward mode compiles whole, and agrees with differences of the plain function."""
    argnums = inexact_positions(args)
    compiled = sw.compile(along_tangents(function, argnums), fullgraph=True, dynamic=dynamic)
    value, tangent = compiled(*copy.deepcopy(args))
    with np.errstate(all="ignore"):
        assert_close(value, function(*copy.deepcopy(args)), "value")
    slopes = [slope(lambda h, k=k: function(*moved(args, k, h * tangent_for(args[k])))) for k in argnums]
    assert_close(tangent, sum(slopes), "tangent")
