"""The arrays that programs are called with."""

import math

import numpy as np

LAYOUTS = ("C", "F", "rotated", "strided", "inner", "reversed", "broadcast", "readonly")
STYLES = ("small", "signs", "quarters", "special", "extreme", "arbitrary", "wide")

# Elements on each side of an array in its base, where a stray write would show.
_MARGIN = 19


def array(seed, shape, dtype, layout="C", style="small"):
    if layout == "broadcast":
        return np.broadcast_to(array(seed, (1, *shape[1:]), dtype, "C", style), shape)
    if layout == "F":
        return array(seed, shape[::-1], dtype, "C", style).T
    if layout == "rotated":
        return np.moveaxis(array(seed, (*shape[1:], shape[0]), dtype, "C", style), -1, 0)
    if layout == "strided":
        return array(seed, (*shape[:-1], 2 * shape[-1]), dtype, "C", style)[..., ::2]
    if layout == "inner":
        return array(seed, (*shape[:-1], shape[-1] + 3), dtype, "C", style)[..., 1:-2]
    if layout == "reversed":
        return np.flip(array(seed, shape, dtype, "C", style), seed % len(shape))
    base = _elements(np.random.default_rng(seed), math.prod(shape) + 2 * _MARGIN, np.dtype(dtype), style)
    result = base[_MARGIN:-_MARGIN].reshape(shape)
    result.flags.writeable = layout != "readonly"
    return result


def _elements(rng, count, dtype, style):
    if dtype.kind == "c":
        parts = _elements(rng, 2 * count, np.dtype(f"f{dtype.itemsize // 2}"), style)
        return parts.view(dtype).copy()
    if dtype.kind == "b":
        return rng.random(count) < (0.97 if style == "special" else 0.5)
    reach = 1 if style == "signs" else 7
    elements = rng.integers(0 if dtype.kind == "u" else -reach, reach + 1, count, np.int8).astype(dtype)
    if style == "quarters" and dtype.kind == "f":
        elements /= 4
    if style in ("arbitrary", "wide") and dtype.kind == "f":
        # Every bit of these is in use. Wide ones also overflow and underflow when they are multiplied.
        reach = np.finfo(dtype).maxexp * 2 // 3 if style == "wide" else 2
        elements = np.ldexp(rng.standard_normal(count), rng.integers(-reach, reach + 1, count)).astype(dtype)
    if style in ("special", "extreme"):
        places = rng.integers(0, count, min(count // 6, 12))
        elements[places] = rng.choice(_unusual(dtype, style == "extreme"), len(places))
    return elements


def _unusual(dtype, is_extreme):
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        return np.array([limits.min, limits.max, limits.max - 1, limits.max // 2 + 1, 64], dtype)
    limits = np.finfo(dtype)
    extremes = [limits.max, limits.min, limits.smallest_subnormal, limits.eps, 0.1]
    return np.array([np.nan, np.inf, -np.inf, -0.0, *extremes * is_extreme], dtype)
