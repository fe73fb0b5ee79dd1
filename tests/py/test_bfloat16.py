"""bfloat16 in the dialect: casts agree with ml_dtypes bit for bit, and NumPy arrays of it stay NumPy's."""

import numpy as np
import pytest

import stepwell as sw
from stepwell.dialects.types import bfloat16
from stepwell.frontend.options import Options
from stepwell.frontend.tracing import Array, Graph, Unsupported

BFLOAT16 = bfloat16()


def run(function, x):
    with Graph("cast", Options(fullgraph=True)) as graph:
        captured = graph.finish([Array.of(function(graph.input(x).read_value()), (0,))])
    return captured(x)[0]


def test_every_bfloat16_widens_exactly():
    bits = np.arange(2**16, dtype=np.uint16)
    got = run(lambda x: x.bitcast(BFLOAT16).cast(np.float32), bits)
    assert got.tobytes() == bits.view(BFLOAT16).astype(np.float32).tobytes()


def test_float32_rounds_to_even():
    low_halves = np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)
    x = (np.arange(2**16, dtype=np.uint32)[:, None] << 16 | low_halves).ravel().view(np.float32)
    got = run(lambda x: x.cast(BFLOAT16).bitcast(np.uint16), x)
    with np.errstate(invalid="ignore"):
        want = np.where(np.isnan(x), 0x7FC0, x.astype(BFLOAT16).view(np.uint16))
    np.testing.assert_array_equal(got, want)


def test_constants_and_integers():
    got = run(
        lambda x: x.cast(BFLOAT16).full(2.7).cast(np.int64) + x.cast(BFLOAT16).cast(np.int64), np.array([-3, 257])
    )
    np.testing.assert_array_equal(got, [-1, 258])


def test_there_is_no_arithmetic():
    with pytest.raises(Unsupported, match="does not take bfloat16"):
        run(lambda x: -x.cast(BFLOAT16), np.ones(3))


def test_numpy_arrays_of_it_run_as_plain_python():
    x = np.array([1, 2.5], BFLOAT16)
    compiled = sw.compile(lambda x: x * x)
    np.testing.assert_array_equal(compiled(x), x * x, strict=True)
    assert compiled.stats.graphs == 0
