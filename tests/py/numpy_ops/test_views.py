"""Attributes, views, reshapes and copies."""

import numpy as np
import pytest
from layouts import assert_same_calls, assert_same_order, numbers
from numpy.lib.stride_tricks import sliding_window_view
from promise import assert_same, assert_same_call

import stepwell as sw

LAYOUTS = [("C", float), ("F", np.uint8), ("strided", np.complex64)]


@pytest.mark.parametrize(("layout", "dtype"), LAYOUTS)
def test_views_and_attributes(layout, dtype):
    def f(x):
        orders = x.T, x.mT, x.transpose(1, 0, -1), x.swapaxes(0, 1), np.moveaxis(x, [0, 1], [2, 0])
        ranks = x[:1].squeeze(), np.expand_dims(x, (0, -1)), np.atleast_3d(x[0, 0], x[0, 0, 0]), x.view()
        flips = np.flip(x, (0, 2)), np.fliplr(x), np.flipud(x), np.rot90(x), np.rot90(x, -2, (2, 1))
        repeats = np.broadcast_to(x[:1], (2, 3, 3, 4)), sliding_window_view(x, 2, -1), x.diagonal(1, 1, 2)
        facts = x.itemsize, x.nbytes, x.strides, x.flags.c_contiguous, x.flags["F"], x[0, :2].tolist()
        return orders, ranks, flips, repeats, facts, x.real, x.imag, x.flat[7], x.flat[::5], x[0, 0, 0].T

    assert_same_order(f, lambda: (numbers(2, 3, 4, dtype=dtype, layout=layout),))


@pytest.mark.parametrize(("layout", "dtype"), LAYOUTS)
def test_reshapes_and_copies_share_memory_only_when_numpy_does(layout, dtype):
    def f(x):
        shapes = x.reshape(-1, 4), x.reshape((4, 6), order="F"), x[:, 1:].reshape(2, -1), x[:, :, ::2].reshape(-1)
        flat = x.ravel(), x.ravel("K"), x.ravel("A"), x.flatten("F"), np.reshape(x, -1, copy=True)
        copies = x.copy(), np.copy(x), np.array(x, ndmin=4), np.asarray(x), np.asarray(x, complex)
        return shapes, flat, copies, np.ascontiguousarray(x), np.asfortranarray(x), np.asarray(x[0, 0, 0])

    assert_same_order(f, lambda: (numbers(2, 3, 4, dtype=dtype, layout=layout),))


def test_writes_reach_the_base_through_views():
    def f(x):
        y = x * 2
        y.reshape(-1)[::5] = 0
        y.T[0] += 1
        y.imag[1] = 5
        y.flat[::4] += 1
        y.view(float)[2, 1] = 9
        y.flatten()[:] = 1
        return y

    assert_same(f, numbers(3, 3, dtype=complex))


def test_reshape_with_symbolic_sizes():
    def f(x, rows):
        return x.reshape(rows, -1) + 1, x.reshape(-1, 2).T

    assert_same_calls(f, lambda case: (numbers(case[0]), case[1]), [(12, 3), (20, 5), (0, 2), (12, 5), (12, 0), (9, 3)])


def test_a_reshape_without_elements_is_a_view():
    def read_only(rows):
        x = numbers(rows, 7)
        x.flags.writeable = False
        return (x,)

    assert_same_calls(lambda x: x.T.reshape(-1, 1), read_only, [0, 8, 0, 1])


def test_diagonals_and_windows_with_symbolic_sizes():
    def f(x, k):
        return x.diagonal(k), np.diag(x[0], k), sliding_window_view(x, k, 1).sum(-1)

    assert_same_calls(f, lambda k: (numbers(5, 7), k), [2, 6, 7, 8, -2])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.reshape(-1, -1),
        lambda x: x.T.reshape(-1, copy=False),
        lambda x: x.transpose(0, 0),
        lambda x: x.squeeze(0),
        lambda x: np.expand_dims(x, 3),
        lambda x: np.broadcast_to(x, (3, 3)),
        lambda x: x.diagonal().fill(0),
    ],
)
def test_bad_arguments(function):
    with pytest.raises(ValueError):
        function(numbers(2, 3))
    assert_same(function, numbers(2, 3))


@pytest.mark.parametrize("view", [lambda a: a[::-1], lambda a: a.T, lambda a: a[:]], ids=["reversed", "T", "whole"])
def test_a_loop_sees_writes_through_an_argument_that_it_meets_late(view):
    def f(a, c):
        for i in range(len(a)):
            row = a[0] * a[i] + 1
            c[:, i] = row

    assert_same(f, lambda: (a := np.arange(36).reshape(6, 6) % 5, view(a)))


def test_an_update_of_overlapping_windows_counts_each_element_once():
    def f(windows):
        windows += 1

    def every(step):
        return [sliding_window_view(np.zeros(5 * step + 5), 5, writeable=True)[::step]]

    compiled = sw.compile(f, dynamic=True)
    assert_same_call(compiled, f, lambda: every(7))
    assert_same_call(compiled, f, lambda: every(3))


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.__setitem__(..., x),
        lambda x: np.copyto(x, x),
        lambda x: x[:0].fill(1),
        lambda x: x.__setitem__([], 1),
        lambda x: np.add.at(x, [], 1),
        lambda x: np.put(x, [], 1),
        lambda x: np.positive(x[:0], out=x[:0]),
    ],
)
def test_a_write_that_changes_nothing_still_needs_a_writeable_array(write):
    compiled = sw.compile(write)
    assert_same_call(compiled, write, lambda: [np.ones(3)])
    assert_same_call(compiled, write, lambda: [read_only(np.ones(3))])


def test_tiles_of_an_empty_array_are_a_view_of_it():
    assert_same(lambda x: np.tile(x, 2), lambda: [read_only(np.ones((5, 0)))])
