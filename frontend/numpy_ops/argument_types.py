"""The types that NumPy's arguments have during capture, when any array or number may be constant or traced.

They describe valid calls. Arguments come from user code unchecked, so implementations still test them at run time.
"""

from collections.abc import Callable, Sequence
from types import EllipsisType
from typing import Literal, TypeAlias

import numpy as np

from ..tracing import Array, Number

# Python's own numbers, constant or traced. To a type checker, `float` includes `int`, and `complex` includes both.
PyBool: TypeAlias = Number | bool
PyInt: TypeAlias = Number | int
PyFloat: TypeAlias = Number | float
PyNumber: TypeAlias = Number | complex

# A Python number or a NumPy scalar. A traced NumPy scalar is an `Array` of rank 0.
Scalar: TypeAlias = PyNumber | Array | np.number | np.bool_
# A scalar that `operator.index` accepts.
IntLike: TypeAlias = PyInt | Array | np.integer
# An option such as `keepdims`: a `bool` or an integer, constant or traced.
Flag: TypeAlias = PyInt | Array

# What `conversion.as_array` converts.
ArrayLike: TypeAlias = Scalar | np.ndarray | Sequence["ArrayLike"]
# The arrays that a function such as `np.stack` joins: a sequence of them, or the rows of one array.
ArrayLikes: TypeAlias = Array | Sequence[ArrayLike]
# The `out` of a ufunc or a ufunc method, which may be a tuple with an entry for each result.
UfuncOut: TypeAlias = Array | tuple[Array | None, ...] | None

# One integer or several. `list[int]` is named too, since lists are invariant.
Ints: TypeAlias = IntLike | tuple[IntLike, ...] | list[int] | list[IntLike] | range
Axes: TypeAlias = Ints
ShapeLike: TypeAlias = Ints
# What `np.dtype` converts, other than None.
DTypeLike: TypeAlias = np.dtype | type | str
# "C", "F", "A" or "K", in either case. None means the function's default.
Order: TypeAlias = str | None
Casting: TypeAlias = Literal["no", "equiv", "safe", "same_kind", "unsafe"]

# One item of a subscript, and a whole subscript.
Index: TypeAlias = ArrayLike | slice | EllipsisType | None
Subscript: TypeAlias = Index | tuple[Index, ...]

# A function that is called with the user's arguments, in place of a function of NumPy's or Python's.
Implementation: TypeAlias = Callable[..., object]
