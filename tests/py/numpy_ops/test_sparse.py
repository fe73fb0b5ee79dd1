"""Products with SciPy's sparse matrices."""

import numpy as np
import pytest
from grad.differences import check_gradient, summed
from layouts import memory_order
from promise import assert_equal
from scipy import sparse

import stepwell as sw

RANDOM = np.random.default_rng(0)


def scattered(cls, rows, columns, dtype=float):
    """With empty rows and columns."""
    return cls((RANDOM.integers(1, 9, (rows, columns)) * (RANDOM.random((rows, columns)) < 0.2)).astype(dtype))


def assert_compiled(compiled, function, *args):
    got, want = compiled(*args), function(*args)
    assert_equal(got, want)
    assert [*map(memory_order, got)] == [*map(memory_order, want)]
    assert not compiled.lower.__self__.side_exits


@pytest.mark.parametrize(
    ("cls", "dtype"), [(sparse.csr_matrix, float), (sparse.csc_array, np.float32), (sparse.coo_matrix, complex)]
)
def test_each_format_at_any_size(cls, dtype):
    def f(a, x, y):
        return a @ x[:, 0], a.dot(x), a.T @ y, y @ a, (x.T + 1) @ a.transpose()

    compiled = sw.compile(f, fullgraph=True, dynamic=True)
    for rows, columns in [(23, 11), (50, 61)]:
        x, y = RANDOM.integers(9, size=(columns, 3)), RANDOM.integers(9, size=rows).astype(np.float32)
        assert_compiled(compiled, f, scattered(cls, rows, columns, dtype), x, y)
    assert compiled.stats.graphs == 1


def test_a_star_is_a_product_only_for_matrices():
    def f(a, x):
        return a * x

    x, compiled = np.arange(4.0), sw.compile(f)
    assert_equal(compiled(a := scattered(sparse.csr_matrix, 4, 4), x), a * x)
    assert compiled.stats.breaks == 0
    assert_equal(compiled(a := scattered(sparse.csr_array, 4, 4), x).toarray(), (a * x).toarray())


def test_duplicates_and_no_entries():
    def f(a, x):
        return [a @ x]

    compiled = sw.compile(f, fullgraph=True)
    assert_compiled(compiled, f, sparse.coo_array(([1, 2, 3], ([1, 1, 0], [0, 0, 1]))), np.arange(1, 3))
    for shape in [(3, 2), (0, 2)]:
        assert_compiled(compiled, f, sparse.csr_array(shape), np.ones(2))


class Solver:
    def __init__(self, n):
        self.matrix = sparse.diags([-1.0, 2.5, -1.0], [-1, 0, 1], shape=(n, n)).tocsr()

    def solve(self, b):
        x, r, p = np.zeros_like(b), b.copy(), b.copy()
        while (square := r @ r) > 1e-24:
            image = self.matrix @ p
            x += square / (p @ image) * p
            r -= square / (p @ image) * image
            p = r + (r @ r) / square * p
        return x


def test_conjugate_gradients_are_one_graph_and_see_changed_entries():
    solver, b, compiled = Solver(100_000), RANDOM.random(100_000), sw.compile(Solver.solve, fullgraph=True)
    for _ in range(2):
        np.testing.assert_allclose(solver.matrix @ compiled(solver, b), b, atol=1e-12)
        solver.matrix.data *= 2
    assert compiled.stats.graphs == 1


@pytest.mark.parametrize(
    ("layout", "name", "place", "value"),
    [("csr", "indices", 2, 5), ("csr", "indptr", -1, 99), ("csc", "indptr", 1, -1), ("coo", "row", 0, -1)],
)
def test_malformed_indices_raise(layout, name, place, value):
    a = sparse.eye_array(5, format=layout)
    getattr(a, name)[place] = value
    with pytest.raises(ValueError, match="malformed"):
        sw.compile(lambda a, x: a @ x, fullgraph=True)(a, np.ones(5))


def test_indices_that_a_loop_spoils_raise():
    def f(a, x):
        for _ in range(100):
            x = a @ x
            a.indices[0] += 1
        return x

    with pytest.raises(ValueError, match="malformed"):
        sw.compile(f, fullgraph=True)(sparse.eye_array(50, format="csr"), np.ones(50))


def test_malformed_indices_raise_after_a_write_to_an_object():
    def f(solver, x):
        solver.calls = 1
        return solver.matrix @ x

    solver = Solver(5)
    solver.matrix.indices[0] = 10**9
    with pytest.raises(ValueError, match="malformed"):
        sw.compile(f)(solver, np.ones(5))
    assert solver.calls == 1


def test_transforms():
    a, x = scattered(sparse.csr_array, 6, 6), RANDOM.random((4, 6))
    check_gradient(summed(lambda x: a @ np.sin(a.T @ x)), x[0])
    assert_equal(sw.vmap(lambda x: a @ x)(x), np.ascontiguousarray((a @ x.T).T))
