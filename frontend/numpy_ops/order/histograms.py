"""Counting elements into bins."""

import numpy as np

from ....dialects.types import INT64
from ....passes.analysis.polynomial import Size
from ...tracing import Array, Unsupported, checks, sizes
from ...tracing.array import to_size
from ...tracing.number import integer
from ...tracing.value import Value, apply, select
from ..argument_types import ArrayLike, DTypeLike, Flag, IntLike, PyFloat
from ..conversion import as_array, common_dtype
from ..shape.reshaping import flatten
from ..table import call, implements
from .searching import bisect, comparable, neighbours

_MAX_BINS = 2**60 - 1


def _vector(x: ArrayLike, dtype: DTypeLike) -> Value:
    array = as_array(x)
    if array.ndim != 1 or not np.can_cast(array.dtype, dtype):
        raise Unsupported(f"bincount needs a vector that casts safely to {np.dtype(dtype)}")
    return array.read_value().cast(dtype)


@implements(np.bincount)
def bincount(x: ArrayLike, /, weights: ArrayLike | None = None, minlength: IntLike = 0) -> Array:
    bins, least = _vector(x, INT64), to_size(minlength)
    checks.require_at_least(least, 0, lambda: ValueError("'minlength' must not be negative"))
    checks.require(bins.reduce("min", [0]) >= 0, lambda: ValueError("'list' argument must have no negative elements"))
    highest = apply("max", bins.reduce("max", [0]), -1)
    checks.require(highest < _MAX_BINS, lambda: ValueError("array is too big"))
    length = sizes.maximum(sizes.unknown((highest + 1).parts[0], 0, _MAX_BINS), least)
    # Without elements, NumPy ignores the weights and gives integers.
    if weights is None or bins.shape == (0,):
        amounts = bins.full(1)
    else:
        checks.require_at_least(bins.shape[0], 1)
        amounts = _vector(weights, np.float64)
        mismatch = "The weights and list don't have the same length."
        checks.require_equal(amounts.shape[0], bins.shape[0], lambda: ValueError(mismatch))
    counts = Array.of(Value.constant(0, amounts.dtype).broadcast_to([length]))
    counts.scatter_value([bins], amounts, "add")
    return counts


@implements(np.histogram)
def histogram(
    a: ArrayLike,
    bins: ArrayLike = 10,
    range: tuple[PyFloat | Array, PyFloat | Array] | None = None,
    density: Flag | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Array, Array]:
    samples = as_array(a)
    if samples.dtype.kind not in "iuf" or type(bins) is str:
        raise Unsupported("histogram needs real numbers, and a count of bins or their edges")
    amounts = Value.constant(1)
    if weights is not None:
        if (weights := as_array(weights)).ndim != samples.ndim or weights.dtype.kind not in "fc":
            raise Unsupported("histogram's weights must be floats in the samples' shape")
        for pair in zip(weights.extents, samples.extents, strict=True):
            checks.require_equal(*pair, lambda: ValueError("weights should have the same shape as a."))
        amounts = flatten(weights).read_value()
    samples = flatten(samples)
    edges = as_array(bins)
    edges, found, inside = _given_bins(samples, edges) if edges.ndim else _equal_bins(samples, to_size(bins), range)
    count = edges.extents[0] - 1
    # An extra bin collects the samples that are out of range.
    wide = np.promote_types(amounts.dtype, np.float64) if weights is not None else INT64
    totals = Array.of(Value.constant(0, wide).broadcast_to([count + 1]))
    totals.scatter_value(
        [select(inside, found, Value.of_size(count))], amounts.cast(wide).broadcast_to(found.shape), "add"
    )
    counts = totals[:-1].astype(amounts.dtype)
    return (counts / np.diff(edges).astype(np.float64) / counts.sum() if density else counts), edges


def _given_bins(samples: Array, edges: Array) -> tuple[Array, Value, Value]:
    """Returns the edges, each sample's bin, and whether each sample is in range."""
    ordered, keys = comparable(edges, samples)
    checks.require_at_least(ordered.shape[0], 2)
    lower, upper = neighbours(ordered)
    checks.require((lower <= upper).reduce("and", [0]))
    last = Value.of_size(ordered.shape[0] - 1)
    inside = (keys >= ordered.gather(Value.constant(0))) & (keys <= ordered.gather(last))
    return edges, apply("min", bisect(ordered, keys, "right"), last) - 1, inside


def _equal_bins(
    samples: Array, count: Size, limits: tuple[PyFloat | Array, PyFloat | Array] | None
) -> tuple[Array, Value, Value]:
    """As `_given_bins`. A bin is estimated by a division, and then moved to agree with the rounded edges."""
    checks.require_at_least(count, 1, lambda: ValueError("`bins` must be positive, when an integer"))
    if limits is None:
        checks.require_at_least(samples.extents[0], 1)
    low, high = (samples.min(), samples.max()) if limits is None else limits
    # NumPy rejects a range that is not finite, and widens one of zero width. Both cases fall back to Python.
    checks.require(as_array((low < high) & (low > -np.inf) & (high < np.inf)).read_value())
    dtype = common_dtype(low, high, samples)
    dtype = dtype if dtype.kind == "f" else np.dtype(np.float64)
    edges = call(np.linspace, (low, high, integer(count + 1)), {"dtype": dtype})
    ordered, keys = edges.read_value(), samples.read_value().cast(dtype)
    lower, upper = neighbours(ordered)
    checks.require((lower < upper).reduce("and", [0]), lambda: ValueError("Too many bins for data range."))
    start, stop = (ordered.gather(Value.of_size(end)).cast(np.float64) for end in (0, count))
    scaled = (keys.cast(np.float64) - start) * (Value.of_size(count).cast(np.float64) / (stop - start))
    last = Value.of_size(count - 1)
    found = apply("max", apply("min", scaled.cast(INT64), last), 0)
    found = found - (keys < ordered.gather(found)).cast(INT64) + (keys >= ordered.gather(found + 1)).cast(INT64)
    return edges, apply("max", apply("min", found, last), 0), ((samples >= low) & (samples <= high)).read_value()
