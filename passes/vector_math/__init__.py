"""Transcendental functions on vectors of f32 and f64, as inline code that is right to 4 ulp."""

from .expand import ExpandMath

__all__ = ["ExpandMath"]
