"""Deleting, inserting, blocks, membership and flat indices."""

import numpy as np
import pytest
from layouts import assert_same_order, numbers
from promise import assert_same, assert_same_call

import stepwell as sw


@pytest.mark.parametrize("layout", ["C", "F"])
def test_deleting_and_inserting(layout):
    def f(x):
        deleted = np.delete(x, -1, 1), np.delete(x, 3), np.delete(x, [0, -1, 0], 1), np.delete(x, slice(1, None, 2), 0)
        inserted = (
            np.insert(x, 0, 1.5, 1),
            np.insert(x, -1, x[:, 0], 1),
            np.insert(x[0], 5, [7, 8]),
            np.insert(x, 2, x, 0),
        )
        return deleted, inserted

    assert_same_order(f, lambda: (numbers(4, 5, dtype=np.int32, layout=layout),))


@pytest.mark.parametrize("f", [lambda x, at: np.delete(x, at[0]), lambda x, at: np.insert(x, at[0], 9)])
def test_a_position_that_is_known_at_run_time(f):
    compiled = sw.compile(f, fullgraph=True)
    for position in range(-6, 7):
        assert_same_call(compiled, f, np.arange(4.0), np.array([position]))


def test_blocks_and_index_helpers():
    def f(x):
        blocks = np.block([[x, np.eye(3)], [x[0], 1, 2, 3]]), np.block([x, x]), np.block([x[0], 0.5])
        x[np.diag_indices_from(x)] += 1
        return blocks, x[np.triu_indices_from(x, 1)], x[np.tril_indices_from(x[:2])], np.diag_indices(len(x), 3)

    assert_same(f, numbers(3, 3, dtype=np.float32))


@pytest.mark.parametrize("members", [[2.0, np.nan, -0.0, 2.0], []])
def test_membership(members):
    def f(x, members):
        return np.isin(x, members), np.isin(x[0, 0], members), np.isin(x > 0, [1], invert=True)

    assert_same(f, np.array([[0, 1, 2], [np.nan, np.inf, 2]]), np.array(members))


def test_flat_indices():
    def f(x, at):
        rows, columns = np.unravel_index(at, x.shape, "F")
        return np.unravel_index(x.argmax(), x.shape), np.ravel_multi_index((rows, columns), x.shape)

    compiled = sw.compile(f, fullgraph=True)
    for last in (11, 12, -1):
        assert_same_call(compiled, f, numbers(3, 4), np.array([0, 5, last]))


def test_norms_by_their_array_api_names():
    def f(x):
        norms = np.linalg.vector_norm(x), np.linalg.vector_norm(x, axis=(0, 2), ord=1, keepdims=True)
        return norms, np.linalg.matrix_norm(x), np.linalg.matrix_norm(x, ord=np.inf)

    assert_same(f, numbers(2, 3, 4))


def test_a_part_of_symbolic_length_one_has_no_say_in_the_memory_order():
    def f(x, y):
        return np.concatenate([x, y[:, 2:]], 1)

    compiled, x = sw.compile(f, fullgraph=True, dynamic=True), numbers(4, 5, layout="F")
    for y in (numbers(4, 3), numbers(4, 6)):
        assert assert_same_call(compiled, f, x, y).strides == f(x, y).strides


def test_parts_that_all_have_symbolic_length_one_are_joined_in_c_order():
    def f(x):
        return np.concatenate(np.split(x.T, [1])[::-1])

    compiled = sw.compile(f, fullgraph=True, dynamic=True)
    for x in (numbers(4, 2), numbers(4, 6)):
        assert assert_same_call(compiled, f, x).strides == f(x).strides


def test_rounded_integers_are_ordered_as_a_copy():
    def f(x):
        return np.round(np.broadcast_to(x, (5, *x.shape)))

    x = np.arange(6).reshape(3, 2)
    assert assert_same(f, x).strides == f(x).strides


def test_a_new_empty_part_makes_a_concatenation_c_ordered():
    def f(x):
        return np.concatenate([x[:0] + 1, x])

    x = numbers(4, 5, layout="F")
    assert assert_same(f, x).strides == f(x).strides
