"""`vmap` and `grad` in either order, against finite differences of a Python loop."""

import numpy as np
import pytest
from vmap.mapping import native

import stepwell as sw

RANDOM = np.random.default_rng(0)
W, X = RANDOM.uniform(0.5, 1.5, 3), RANDOM.uniform(-3, 3, (6, 3))


def differences(function, x, step=1e-6):
    nudges = np.eye(x.size).reshape(x.size, *x.shape) * step
    return np.reshape([function(x + nudge) - function(x - nudge) for nudge in nudges], x.shape) / (2 * step)


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-6, atol=1e-7, strict=True)


def layer(w, x):
    return np.tanh(np.outer(w, w) @ x).sum()


def undefined_in_the_other_arm(w, x):
    y = w @ x
    return np.sqrt(y) if y > 0 else np.log(-y) / y


def own_length(w, x):
    total = x[0] * w[0]
    while abs(total) < 9:
        total = total * (w[1] + 1) + np.sin(x[1])
    return total


def own_writes(w, x):
    state = w * x
    for i in range(int(abs(x[0]) + 0.5)):
        state[i % 3] += np.cos(state[int(x[1]) % 3])
    return state @ state


def own_selection(w, x):
    return ((w * x)[x > 0] ** 2).sum()


FUNCTIONS = [layer, undefined_in_the_other_arm, own_length, own_writes, own_selection]


@pytest.mark.parametrize("f", FUNCTIONS)
def test_a_gradient_for_each_element(f):
    want = np.stack([differences(lambda w, x=x: f(w, x), W) for x in X])
    assert_close(native(sw.vmap(sw.grad(f), (None, 0)))(W, X), want)


@pytest.mark.parametrize("f", FUNCTIONS)
def test_the_gradient_of_a_batch(f):
    def looped(w, xs):
        return sum(f(w, x) * (number + 1) for number, x in enumerate(xs))

    by_w, by_x = native(sw.grad(lambda w, xs: sw.vmap(f, (None, 0))(w, xs) @ np.arange(1, 7), (0, 1)))(W, X)
    assert_close(by_w, differences(lambda w: looped(w, X), W))
    assert_close(by_x, differences(lambda xs: looped(W, xs), X))


def test_three_levels_outside_compile():
    def f(x):
        return x**3 if x > 0 else np.exp(x)

    x = X[:, 0]
    second = sw.grad(lambda x: sw.vmap(sw.grad(f))(x).sum())
    assert_close(second(x), np.where(x > 0, 6 * x, np.exp(x)))


def test_a_jacobian_from_a_mapped_pullback():
    _, pullback = sw.vjp(lambda w: np.sin(X @ w), W)
    assert_close(sw.vmap(pullback)(np.eye(6))[0], np.cos(X @ W)[:, None] * X)


def test_vjp_in_either_order():
    f, weights = undefined_in_the_other_arm, np.arange(1.0, 7)
    want = np.stack([differences(lambda x: f(W, x), x) for x in X]) * weights[:, None]
    assert_close(sw.vjp(sw.vmap(lambda x: f(W, x)), X)[1](weights)[0], want)
    assert_close(sw.vmap(lambda x, weight: sw.vjp(lambda x: f(W, x), x)[1](weight)[0])(X, weights), want)
