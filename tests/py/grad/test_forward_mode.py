"""`jvp` and the Jacobians. Each primitive's tangent is checked beside its gradient, in test_grad_primitives.py."""

import numpy as np
import pytest
from differences import assert_close, check_tangent, summed, uniform
from promise import assert_equal

import stepwell as sw


def test_pytrees_types_and_aux():
    def f(p, scale):
        return {"y": p["x"] ** 2 * scale, "count": (p["x"] > 0).sum(), "z": scale * 1j}, "label"

    x = np.array([1, -2], np.float32)
    value, tangent, aux = sw.jvp(f, ({"x": x}, 3.0), ({"x": np.ones(2, np.float32)}, 0.5), has_aux=True)
    assert_equal(value, {"y": np.array([3, 12], np.float32), "count": np.int64(1), "z": np.complex128(3j)})
    assert_equal(tangent, {"y": np.array([6.5, -10], np.float32), "count": np.int64(0), "z": np.complex128(0.5j)})
    assert aux == "label"


@pytest.mark.parametrize(
    ("primals", "tangents", "error"),
    [
        (np.ones(2), np.ones(2), TypeError),
        ((np.ones(2),), (np.ones(3),), sw.ShapeError),
        ((np.ones(2),), (np.ones(2) * 1j,), TypeError),
        ((np.ones(2),), ([1.0, 2.0],), TypeError),
        ((np.arange(2),), (np.ones(2),), TypeError),
    ],
)
def test_bad_arguments(primals, tangents, error):
    with pytest.raises(error):
        sw.jvp(np.sin, primals, tangents)


def test_arrays_from_outside_carry_tangents():
    state, scratch = uniform(5), np.zeros(5)

    def f(rate, steps):
        u = state
        for _ in range(steps):
            scratch[1:] = u[:-1] * rate
            u = np.sin(u + scratch)
        return u

    check_tangent(summed(f), np.float64(0.3), 100, dynamic=True)


def test_a_long_loop_saves_nothing():
    def f(x):
        for _ in range(10**6):
            x = np.sin(x) * 1.5
        return x

    compiled = sw.compile(lambda x: sw.jvp(f, (x,), (x,)), fullgraph=True)
    assert compiled.lower(np.ones(8)).ir("sw").count("scf.for") == 1
    assert_close(compiled(np.ones(8))[1], np.zeros(8))


@pytest.mark.parametrize("jacobian", [sw.jacfwd, sw.jacrev])
def test_jacobians(jacobian):
    def f(a, unused, p):
        return (a @ p["x"], {"square": p["s"] ** 2}), a.sum()

    a, p = uniform(2, 3), {"x": uniform(3), "s": 1.5}
    ((by_a, by_p), of_square), aux = jacobian(f, (0, 2), has_aux=True)(a, None, p)
    assert_close(by_a, np.eye(2)[:, :, None] * p["x"])
    assert_equal(by_p, {"x": a, "s": np.zeros(2)})
    assert_equal(of_square["square"][1]["s"], np.array(3.0))
    assert aux == a.sum()
    z = np.array([1 + 2j, 3j])
    assert_close(jacobian(np.exp, holomorphic=True)(z), np.diag(np.exp(z)))
    with pytest.raises(TypeError, match="holomorphic"):
        jacobian(np.exp)(z)


def test_newtons_method_with_a_hessian_in_one_graph():
    def rosenbrock(x):
        return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    @sw.compile(fullgraph=True)
    def minimize(x):
        for _ in range(50):
            x = x - np.linalg.solve(sw.hessian(rosenbrock)(x), sw.grad(rosenbrock)(x))
        return x

    assert_close(sw.hessian(rosenbrock)(np.ones(2)), np.array([[802, -400], [-400, 200]]))
    assert_close(minimize(np.full(4, 1.2)), np.ones(4))


def test_the_modes_nest_either_way():
    def slope(f):
        return lambda x: sw.jvp(f, (x,), (1.0,))[1]

    for second in (slope(slope(np.tanh)), sw.grad(slope(np.tanh)), slope(sw.grad(np.tanh))):
        assert_close(second(0.3), -2 * np.tanh(0.3) / np.cosh(0.3) ** 2)


def test_through_libraries():
    def f(a):
        return np.fft.rfft(a), np.linalg.eigh(a)[:], np.linalg.solve(a + 9 * np.eye(9), a[0])

    a, direction = uniform(9, 9), uniform(9, 9, seed=1)
    assert_close(sw.jvp(summed(f), (a,), (direction,))[1], (sw.grad(summed(f))(a) * direction).sum())
