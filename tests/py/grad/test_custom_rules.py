"""`custom_vjp` and `checkpoint`."""

import functools
import re

import numpy as np
import pytest
import scipy.linalg
from differences import assert_close, check_gradient, check_tangent, check_two_orders, summed, uniform

import stepwell as sw


@functools.partial(sw.custom_vjp, nondiff_argnums=(0,))
def clip_gradient(limit, x):
    return x


clip_gradient.defvjp(lambda limit, x: (x, None), lambda limit, _, g: (np.clip(g, -limit, limit),))


@sw.custom_vjp
def wave(p, scale):
    return {"height": np.sin(p["x"]) * scale, "crests": (p["x"] > 0).sum()}


def wave_backward(residuals, g):
    slope, sine, scale = residuals
    return {"x": g["height"] * slope * scale}, (g["height"] * sine).sum()


wave.defvjp(lambda p, scale: (wave(p, scale), (np.cos(p["x"]), np.sin(p["x"]), scale)), wave_backward)


def test_the_rule_need_not_be_linear():
    def f(x):
        return (clip_gradient(1.5, x) ** 2).sum()

    x = np.array([-3.0, 0.25, 2.0])
    assert sw.compile(f, fullgraph=True)(x) == f(x)
    assert sw.grad(f)(x).tolist() == [-1.5, 0.5, 1.5]
    assert sw.vjp(f, x)[1](2.0)[0].tolist() == [-1.5, 1.0, 1.5]
    assert sw.vmap(sw.grad(f))(x[:, None]).tolist() == [[-1.5], [0.5], [1.5]]
    assert sw.grad(lambda x: sw.vmap(f)(x[:, None]).sum())(x).tolist() == [-1.5, 0.5, 1.5]


def test_pytrees_in_loops_and_branches_to_second_order():
    def f(x, scale):
        for _ in range(40):
            x = wave({"x": x}, scale)["height"] + 0.5 if x[0] > 0.7 else x * 1.3
        return x

    check_two_orders(summed(f), uniform(3, low=0.2), np.float64(0.6))


def test_each_order_takes_the_rule():
    doubled = sw.custom_vjp(lambda x: x)
    doubled.defvjp(lambda x: (doubled(x), None), lambda _, g: (2 * g,))
    assert sw.grad(sw.grad(lambda x: doubled(x) ** 2))(1.0) == 8


def test_a_rule_around_a_library_call_with_a_loop_of_its_own():
    @sw.custom_vjp
    def radius(a):
        return abs(np.linalg.eigvals(a)).max()

    def backward(a, g):
        left = right = np.ones(len(a))
        for _ in range(200):
            left, right = left @ a / left.sum(), a @ right / right.sum()
        return (g * np.outer(left, right) / (left @ right),)

    radius.defvjp(lambda a: (radius(a), a), backward)
    a = uniform(3, 3, low=0.1)
    _, left, right = scipy.linalg.eig(a, left=True)
    assert_close(sw.grad(radius)(a), np.outer(left[:, 0], right[:, 0]).real / (left[:, 0] @ right[:, 0]).real)


def test_complex_cotangents_follow_jax():
    square = sw.custom_vjp(lambda z: z * z)
    square.defvjp(lambda z: (z * z, z), lambda z, g: (2 * z * g,))
    check_gradient(summed(square), np.array([1 + 2j, 0.5j]))


def with_rule(function, backward):
    custom = sw.custom_vjp(function)
    custom.defvjp(lambda x: (function(x), None), backward)
    return custom


@pytest.mark.parametrize(
    ("derivative", "message"),
    [
        (sw.grad(lambda x: with_rule(np.sum, lambda _, g: g)(x)), "a tuple of 1 cotangents"),
        (sw.grad(lambda x: with_rule(np.sum, lambda _, g: (g,))(x)), "the shape of its argument"),
        (sw.grad(lambda x: with_rule(lambda y: x @ y, lambda _, g: (None,))(x)), "not its argument"),
        (sw.grad(lambda x: sw.custom_vjp(np.sum)(x)), "without `defvjp`"),
        (sw.jacfwd(lambda x: clip_gradient(1, x)), "no derivative in forward mode"),
    ],
)
def test_errors(derivative, message):
    with pytest.raises(sw.GraphBreakError, match=message):
        derivative(np.ones(2))


def largest_buffer(compiled, *args):
    return max(map(int, re.findall(r'"sw.alloc"\(\) \{size = (\d+)', compiled.lower(*args).ir("sw"))))


def test_a_checkpoint_keeps_only_what_it_reads():
    def simulate(wrap, u, rate):
        @wrap
        def advance(u):
            for _ in range(50):
                u = np.sin(u * rate) + 0.1
            return u

        for _ in range(40):
            u = advance(u)
        return u @ u

    args = uniform(7), np.float64(0.99)
    plain, saving = (functools.partial(simulate, wrap) for wrap in (lambda f: f, sw.checkpoint))
    assert largest_buffer(check_gradient(plain, *args), *args) == 40 * 50 * 7
    assert largest_buffer(check_gradient(saving, *args), *args) == 50 * 7
    check_tangent(saving, *args)


def test_a_checkpoint_works_on_copies_and_may_write_to_other_arrays():
    def f(x, y):
        @sw.checkpoint
        def step(y):
            x[1:] *= np.exp(y[:-1])
            y += x
            made = np.cos(x * y)
            return x[::-1], made, made[1:], np.tanh(x) * 1j, x.sum()

        view, made, part, turned, total = step(y)
        view[0] *= 3
        part *= total
        return x, y, made, part, turned

    check_two_orders(summed(f), uniform(3), uniform(3, seed=1))
    check_gradient(summed(f), uniform(3), uniform(3, seed=1), dynamic=True)


def test_a_checkpoint_computes_again():
    def f(x):
        return sw.checkpoint(np.exp)(np.sin(x)).sum()

    assert sw.compile(sw.value_and_grad(f)).lower(np.ones(3)).ir("sw").count('"sw.exp"') == 2
