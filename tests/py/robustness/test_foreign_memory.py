"""Arrays as joblib and Dask hand them to a worker: mapped from a file, read-only, or at any address."""

import itertools

import numpy as np
import pytest
from promise import assert_equal, assert_same

import stepwell as sw

DATA = np.random.default_rng(0).random((6, 40))


@pytest.fixture
def mapped(tmp_path):
    def make(mode="r+"):
        DATA.tofile(path := tmp_path / f"{next(numbers)}.bin")
        return np.memmap(path, DATA.dtype, mode, shape=DATA.shape)

    numbers = itertools.count()
    return make


def files_of(results):
    return [getattr(each, "filename", "no memmap") is None for each in results]


@pytest.mark.parametrize("dynamic", [False, True])
def test_results_have_numpys_classes(mapped, dynamic):
    def uses(m):
        plain, copy = np.ones(40), m.copy()
        computed = m * 2, m.sum(), m.mean(axis=0), m @ plain, m.dot(plain), np.where(m > 0.5, m, 0), m.cumsum(1)
        views = m, m[1], m[:, ::-2], m.T, m.reshape(-1, 8), m.ravel(), np.flip(m), np.asanyarray(m), m.real
        copies = copy, copy[1], copy.T, m.astype("f4"), np.zeros_like(m), np.sort(m), m.argmax(0), m[[4, 5]]
        converted = np.asarray(m), np.array(m), np.asarray(m)[1], np.concatenate([m, m]), plain[m.argmax(1)]
        asked = type(m[0]), isinstance(m + 1, np.memmap), isinstance(copy, np.memmap), np.asarray(m) is m
        return *computed, *views, *copies, *converted, *asked

    got = assert_same(uses, lambda: (mapped("r"),), dynamic=dynamic)
    assert files_of(got) == files_of(uses(mapped("r")))


def test_writes_reach_the_file(mapped):
    def smooth(m, out):
        row = m[0]
        for k in range(1, len(m)):
            m[k] += row
            row = m[k]
        out *= 2
        return row, np.add(m, 1, out=out)

    row, out = assert_same(smooth, lambda: (mapped(), mapped()))
    assert_equal(np.fromfile(row.filename).reshape(DATA.shape), DATA.cumsum(0))
    assert_equal(np.fromfile(out.filename).reshape(DATA.shape), DATA.cumsum(0) + 1)


def test_a_read_only_file_is_not_written(mapped):
    def bump(m):
        m[0, 0] += 1

    compiled = sw.compile(bump)
    compiled(mapped())
    with pytest.raises(ValueError, match="read-only"):
        compiled(mapped("r"))


def test_what_only_a_memmap_has_is_pythons(mapped):
    def save(m):
        m[1:] = m[0]
        (part := m[1:]).flush()
        return part.mode, hasattr(part, "flush"), part.sum()

    compiled = sw.compile(save)
    assert_equal(compiled(mapped()), save(mapped()))
    assert compiled.stats.graphs


def test_transforms_take_a_memmap(mapped):
    assert_equal(sw.grad(lambda m: (m * m).sum())(mapped("r")), 2 * DATA)
    assert_equal(sw.vmap(np.sum)(mapped("r")), DATA.sum(1))


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
def test_an_array_at_an_odd_address(dtype):
    def unaligned():
        data = np.resize(DATA * 9, (300, 64)).round().astype(dtype)
        made = np.frombuffer(bytearray(data.nbytes + 1), dtype, offset=1).reshape(data.shape)
        made[...] = data
        assert not made.flags.aligned
        return (made,)

    def uses(x):
        x[1:] += x[0]
        return x.sum(axis=0), x @ x[:64], np.sort(x.real), x[::2, 1:]

    assert_same(uses, unaligned)
