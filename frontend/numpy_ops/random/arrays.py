"""Random numbers. The graph calls NumPy for every draw, in program order. Nothing is drawn during capture."""

import functools
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....passes.analysis.polynomial import Size
from ...tracing import Array, Unsupported, checks, sizes
from ...tracing.array import to_size
from ...tracing.host.callbacks import call_back
from ...tracing.number import python_type
from ...tracing.value import with_size
from ..argument_types import ArrayLike, DTypeLike, Flag, Implementation, IntLike, ShapeLike
from ..axes import as_shape, normalize_axis
from ..conversion import as_array, is_ndarray
from ..table import RESOLVERS
from . import native

# The elementwise distributions, keyed by the parameters that come before `size`.
_CONTINUOUS = {
    "": "random random_sample standard_cauchy standard_exponential standard_normal",
    "a": "pareto power weibull",
    "a b": "beta",
    "df": "chisquare standard_t",
    "df nonc": "noncentral_chisquare",
    "dfnum dfden": "f",
    "dfnum dfden nonc": "noncentral_f",
    "left mode right": "triangular",
    "loc scale": "gumbel laplace logistic normal",
    "low high": "uniform",
    "mean scale": "wald",
    "mean sigma": "lognormal",
    "mu kappa": "vonmises",
    "scale": "exponential rayleigh",
    "shape": "standard_gamma",
    "shape scale": "gamma",
}
_DISCRETE = {
    "a": "zipf",
    "lam": "poisson",
    "low high": "integers randint",
    "n p": "binomial negative_binomial",
    "ngood nbad nsample": "hypergeometric",
    "p": "geometric logseries",
}


class _Draw(NamedTuple):
    """Describes a draw: a sample that has the result's type, the result's shape, and any array changed in place."""

    sample: object
    shape: Sequence[Size] = ()
    written: Array | None = None


def _array(dtype: DTypeLike, shape: Sequence[Size]) -> _Draw:
    return _Draw(np.empty((2,) * len(shape), dtype), shape)


def _elementwise(name: str, parameters: list[str], scalar: type, /, *args: Any, **kwargs: Any) -> _Draw:
    given = dict(zip([*parameters, "size", "dtype"], args, strict=False)) | kwargs
    if "out" in given or len(args) > len(parameters) + 2:
        raise Unsupported(f"{name} with `out`, or with options by position")
    dtype = given.get("dtype", np.int64 if name == "integers" else scalar)
    if given.get("size") is not None:
        return _array(dtype, as_shape(given["size"]))
    values = [as_array(given[key]) for key in parameters if given.get(key) is not None]
    if shape := checks.broadcast_shapes(*(value.extents for value in values)):
        return _array(dtype, shape)
    if name not in ("integers", "randint"):
        return _Draw(scalar())
    return _Draw(dtype() if dtype in (int, bool) else np.dtype(dtype).type())


def _in_shape(*shape: IntLike) -> _Draw:
    return _array(np.float64, as_shape(shape)) if shape else _Draw(0.0)


def _vectors(dtype: type, last: ArrayLike, size: ShapeLike | None, *others: ArrayLike) -> _Draw:
    """Describes a draw of vectors that have the length of the vector `last`."""
    vector = as_array(last)
    if vector.ndim != 1 or any(as_array(other).ndim for other in others):
        raise Unsupported("a draw of vectors with stacked parameters")
    return _array(dtype, [*(() if size is None else as_shape(size)), *vector.extents])


def _choice(
    a: ArrayLike,
    size: ShapeLike | None = None,
    replace: Flag = True,
    p: ArrayLike | None = None,
    axis: IntLike = 0,
    shuffle: Flag = True,
) -> _Draw:
    pool = as_array(a)
    if size is None and pool.ndim < 2:
        return _Draw(pool.dtype.type() if pool.ndim else 0)
    shape = () if size is None else as_shape(size)
    if not pool.ndim:
        return _array(np.int64, shape)
    return _array(pool.dtype, with_size(pool.extents, normalize_axis(axis, pool.ndim), *shape))


def _permutation(x: ArrayLike) -> _Draw:
    pool = as_array(x)
    if pool.ndim:
        return _array(pool.dtype, pool.extents)
    return _array(np.result_type(pool.dtype, np.int64), [sizes.maximum(to_size(x), 0)])


def _shuffle(x: ArrayLike, axis: IntLike = 0) -> _Draw:
    if not is_ndarray(x):
        raise Unsupported("only an array can be shuffled in a graph")
    return _Draw(None, written=x)


_RULES: dict[str, Callable[..., _Draw]] = {
    **{
        name: functools.partial(_elementwise, name, parameters.split(), scalar)
        for scalar, family in ((float, _CONTINUOUS), (int, _DISCRETE))
        for parameters, names in family.items()
        for name in names.split()
    },
    "rand": _in_shape,
    "randn": _in_shape,
    "dirichlet": lambda alpha, size=None: _vectors(np.float64, alpha, size),
    "multinomial": lambda n, pvals, size=None: _vectors(np.int64, pvals, size, n),
    "multivariate_normal": lambda mean, cov, size=None, **options: _vectors(np.float64, mean, size),
    "choice": _choice,
    "permutation": _permutation,
    "shuffle": _shuffle,
    "seed": lambda seed=None: _Draw(None),
}


def _draw(name: str, generator: object, /, *args: object, **kwargs: object) -> object:
    owner = python_type(generator)
    if owner not in (np.random.Generator, np.random.RandomState):
        raise Unsupported(f"{owner.__name__}.{name} is not compiled")
    sample, shape, written = _RULES[name](*args, **kwargs)
    if (drawn := native.draw(name, generator, args, kwargs, shape if type(sample) is np.ndarray else None)) is not None:
        return drawn
    shapes = [] if sample is None else [shape]
    return call_back(
        f"{owner.__name__}.{name}",
        getattr(owner, name),
        args,
        kwargs,
        sample,
        shapes,
        generator,
        [] if written is None else [written],
    )


@functools.cache
def _by_identity() -> dict[int, Implementation]:
    """Implementations by id: the unbound methods, and `np.random.seed`, which unlike its siblings is not a method."""
    owners = (np.random.Generator, np.random.RandomState)
    methods = [(name, vars(owner)[name]) for owner in owners for name in _RULES if name in vars(owner)]
    known: dict[int, Implementation] = {id(method): functools.partial(_draw, name) for name, method in methods}
    return known | {id(np.random.seed): functools.partial(_draw, "seed", np.random.rand.__self__)}  # type: ignore[attr-defined]


def _resolve(function: object) -> Implementation | None:
    # NumPy imports this module only on first use.
    if "numpy.random" not in sys.modules:
        return None
    if type(function) is not types.MethodType and type(function) is not types.BuiltinMethodType:
        return _by_identity().get(id(function))
    owner = type(function.__self__)
    if owner in (np.random.Generator, np.random.RandomState) and function.__name__ in _RULES:
        return functools.partial(_draw, function.__name__, function.__self__)
    return None


RESOLVERS.append(_resolve)
