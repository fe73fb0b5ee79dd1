"""The functions that only move or describe elements, and so work on times and records as they are."""

import numpy as np

from ..table import takes

_FUNCTIONS = """
    append array array_split asanyarray asarray ascontiguousarray asfortranarray astype atleast_1d atleast_2d
    broadcast_to column_stack compress concatenate copy copyto delete empty_like expand_dims flip fliplr flipud
    full full_like hstack isscalar moveaxis ndim ones_like ravel repeat reshape result_type roll shape size split
    squeeze stack swapaxes take take_along_axis tile transpose vstack where zeros_like
"""
_METHODS = "astype compress copy fill flatten ravel repeat reshape squeeze swapaxes take transpose view"

takes("mMV", *(getattr(np, name) for name in _FUNCTIONS.split()))
takes("mMV", *(getattr(np.ndarray, name) for name in _METHODS.split()))
takes("mMV", np.lib.stride_tricks.sliding_window_view, np.lib.stride_tricks.as_strided)
