"""The methods of SciPy's CSR, CSC and COO matrices from outside that are compiled: dense products, and `transpose`."""

import functools
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ....runtime.cuda.abi import CPU
from ...numpy_ops.linalg import sparse
from ...tracing import Array, sizes
from ...tracing.array import to_size
from ..boundary.guards import ExternalValue
from ..objects import attributes
from ..values import Instance, Symbolic, items_of

if TYPE_CHECKING:
    from ..context import Context

_CLASSES = [f"{layout}_{kind}" for layout in ("csr", "csc", "coo") for kind in ("matrix", "array")]
_INDEX_ARRAYS = {"csr": ("indptr", "indices"), "csc": ("indices", "indptr"), "coo": ("row", "col")}
_PRODUCTS = {"__matmul__": sparse.product, "__rmatmul__": sparse.reflected_product}
# Only for the matrix classes. For the array classes, `*` is elementwise.
_MATRIX_PRODUCTS = {"__mul__": sparse.product, "__rmul__": sparse.reflected_product}
_DTYPES = {np.dtype(code) for code in "ilfdFD"}
METHODS = {*_PRODUCTS, *_MATRIX_PRODUCTS, "dot", "transpose"}


def call(cx: "Context", function: Any, matrix: Symbolic, args: Sequence[Symbolic]) -> Symbolic:
    """None unless `function` is one of those methods of `matrix`, with arguments that are compiled."""
    module, name = sys.modules.get("scipy.sparse"), function.__name__
    if type(matrix) is not Instance or (source := matrix.source) is None or matrix.cls.__name__ not in _CLASSES:
        return None
    is_scipys = matrix.cls is getattr(module, matrix.cls.__name__, None) and getattr(matrix.cls, name) is function
    is_on_cpu = cx.graph.device is None and cx.graph.options.backend in (None, CPU)
    if not (is_scipys and is_on_cpu and function.__module__.startswith("scipy.")) or len(source.value.shape) != 2:
        return None
    if name == "transpose":
        return None if args else _transposed(cx, function, matrix, source)
    products = (
        _PRODUCTS | {"dot": sparse.product} | (_MATRIX_PRODUCTS if matrix.cls.__name__.endswith("matrix") else {})
    )
    dense = cx.force(args[0]) if len(args) == 1 else None
    if name not in products or type(dense) is not Array or dense.ndim not in (1, 2) or dense.dtype not in _DTYPES:
        return None
    layout = matrix.cls.__name__[:3]
    shape, *arrays = (cx.force(cx.call(getattr, matrix, key)) for key in ("shape", "data", *_INDEX_ARRAYS[layout]))
    vectors = [x for x in arrays if type(x) is Array and x.ndim == 1 and x.dtype in _DTYPES]
    if len(vectors) < 3 or any(x.dtype.kind != "i" for x in vectors[1:]):
        return None
    rows, columns = (to_size(cx.force(size)) for size in items_of(cx.force_as(tuple, shape)))
    if layout == "coo" and any(sizes.decide_equal(size, 1) for size in (rows, columns)):
        # SciPy may then give a scalar.
        return None
    return cx.trace(products[name], sparse.Sparse(layout, (rows, columns), *vectors), dense)


def _transposed(cx: "Context", transpose: Any, matrix: Instance, source: ExternalValue) -> Symbolic:
    """A transpose that shares the matrix's arrays can be made before the graph runs."""
    if (names := attributes.own_namespace(cx, matrix)) is None or names.fields:
        return None
    try:
        # A callable of its own keeps it apart from other transposes of this matrix.
        made = source.through(functools.partial(_sharing, transpose), f"{source.label}.T")
    except ValueError:
        return None
    return cx.force(made)


def _sharing(transpose: Any, matrix: Any) -> Any:
    made = transpose(matrix)
    keys = _INDEX_ARRAYS[matrix.format]
    if made.data.dtype != matrix.data.dtype or getattr(made, keys[0]).dtype != getattr(matrix, keys[0]).dtype:
        raise ValueError("SciPy has converted an array")
    return made
