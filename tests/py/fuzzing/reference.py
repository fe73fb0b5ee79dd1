"""Runs source on NumPy, and raises `Ambiguous` at the first operation that has more than one right answer."""

import ast
import contextlib
import math
import operator
import warnings

import numpy as np

from . import exactness
from .exactness import is_inexact, require

_MAX_STEPS, _MAX_ELEMENTS, _MAX_INT_BITS = 4000, 6_000_000, 400

_OPERATORS = {
    **{"Add": "add", "Sub": "sub", "Mult": "mul", "Div": "truediv", "FloorDiv": "floordiv", "Mod": "mod"},
    **{"Pow": "pow", "MatMult": "matmul", "LShift": "lshift", "RShift": "rshift"},
    **{"BitAnd": "and_", "BitOr": "or_", "BitXor": "xor"},
}
_SUMS = {"sum", "nansum", "mean", "nanmean", "cumsum", "trace", "add.reduce", "add.accumulate"}
_CONTRACTIONS = {"matmul", "dot", "einsum", "tensordot", "convolve"}
# NumPy's own answer to which of two zeros these choose depends on the CPU and the layout.
_CHOOSE_A_ZERO = {"max", "min", "nanmax", "maximum", "minimum", "fmax", "fmin", "clip", "sort", "ptp"}
_CHOOSE_A_ZERO |= {"partition", "median"}
# On complex numbers, these round in more than one place or are left to NumPy.
_REAL_ONLY = {"truediv", "mean", "nanmean", "sqrt", "sign", "abs", "floor", "int", "float"}
_REAL_ONLY |= {"exp", "tanh", "sin", "cos", "log1p", "arctan"}
_REAL_ONLY |= {"sort", "argsort", "partition", "median", "searchsorted", "histogram", "interp", "isin"}


class Returned(Exception):
    """Statements that were run outside a function came to a `return`."""


class Reference:
    """Holding every operand stops NumPy from reusing large temporaries, so its memory orders are not the plain ones."""

    def __init__(self):
        self.knows_zero_signs = self.knows_orders = True
        self.steps = 0
        self.variables = {"np": np, "math": math, "_reference": self}

    def run(self, source):
        tree = ast.fix_missing_locations(_Instrumenter(source.startswith("def ")).visit(ast.parse(source)))
        self.call_quietly(exec, compile(tree, "<reference>", "exec"), self.variables)

    @staticmethod
    def call_quietly(function, *args):
        with warnings.catch_warnings(action="ignore"):
            return function(*args)

    def leave(self):
        raise Returned

    def operate(self, name, left, right):
        return self.call(getattr(operator, name), left, right)

    def updating(self, name, target, value):
        """The right side of an augmented assignment."""
        # The statement itself then raises its own error, which may be another: a read-only target comes first.
        with contextlib.suppress(ArithmeticError, TypeError, ValueError):
            self.operate(name, target, value)
        return value

    def storing(self, value, target, place):
        exactness.require_defined_cast(value, target.dtype)
        if isinstance(value, np.ndarray) and target.flags.writeable and np.may_share_memory(target, value):
            # NumPy copies an overlapping source first, except between vectors and through masks.
            written = target[place]
            require(np.may_share_memory(written, target) or not written.size)
            require(
                written.ndim != 1 or written.strides == value.strides[-1:] or written.strides[0] * value.strides[-1] < 0
            )
        return value

    def call(self, function, /, *args, **options):
        name, owner = function.__name__, getattr(function, "__self__", None)
        operands = (owner, *args) if isinstance(owner, np.ndarray | np.generic) else args
        name = f"{owner.__name__}.{name}" if isinstance(owner, np.ufunc) else name
        self.steps += 1
        require(self.steps < _MAX_STEPS)
        # NumPy lets `ufunc.at` write to a read-only array.
        require(not name.endswith(".at") or args[0].flags.writeable)
        if name in _REAL_ONLY:
            require(not any(map(np.iscomplexobj, operands)))
        if name == "concatenate" and len({part.flags.c_contiguous for part in args[0] if np.ndim(part) > 1}) > 1:
            # A part of length 1 has no say in the result's order, which is fixed before a mask tells that length.
            self.knows_orders &= all(1 not in part.shape for part in args[0])
        if name == "cumsum" and "out" in options:
            # NumPy writes past the end of an empty `out`.
            require(options["out"].size or not np.size(args[0]))
        if "out" in options and "where" in options:
            # NumPy crashes on a masked comparison with a Python int that the other operand's type cannot hold.
            kinds = [np.iinfo(x.dtype) for x in args if isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "iu"]
            require(all(kind.min <= x <= kind.max for kind in kinds for x in args if type(x) is int))
            # NumPy copies an output that overlaps an input by way of the loop's type, masked elements included.
            overlaps = any(np.may_share_memory(options["out"], x) for x in (*args, options["where"]))
            require(not overlaps or function(*args).dtype == options["out"].dtype)
        if "out" in options or name.endswith(".at"):
            operands = [np.copy(x) if isinstance(x, np.ndarray) else x for x in operands]
        result = function(*args, **options)
        require(
            result.bit_length() < _MAX_INT_BITS if type(result) is int else getattr(result, "size", 0) < _MAX_ELEMENTS
        )
        if name == "astype":
            exactness.require_defined_cast(*operands)
        elif name == "add.at" and is_inexact(operands[0]):
            exactness.require_exact_products(operands[0], operands[0], operands[2], terms=np.size(operands[1]) + 1)
        elif name.endswith(".at") and is_inexact(operands[0]):
            self._check_signs(name, operands[0], operands)
        elif is_inexact(result):
            self._check_rounding(name, result, operands, options.get("axis"))
            self._check_signs(name, result, operands)
        return result

    def _check_rounding(self, name, result, operands, axis):
        if name in ("mul", "multiply", "outer", "multiply.outer", "square", "pow"):
            # Whether NumPy fuses a complex product depends on the layout, and a scalar's square is a call of `pow`.
            if np.iscomplexobj(result) or (name == "pow" and not np.ndim(result)):
                factors = operands[:1] * 2 if name in ("square", "pow") else operands
                exactness.require_exact_products(np.zeros((), _narrowest(result, factors)), *factors)
        elif name in _SUMS:
            exactness.require_exact_sum(result, operands[0], axis)
        elif name in ("prod", "cumprod"):
            exactness.require_exact_product(result, operands[0], axis)
        elif name in _CONTRACTIONS:
            left, right, *_ = (x for x in operands if not isinstance(x, str))
            # BLAS skips a factor of zero in places, and scales a complex result by 1 + 0j.
            if name in ("dot", "tensordot") or np.iscomplexobj(result):
                require(np.isfinite(left).all() and np.isfinite(right).all())
            exactness.require_exact_products(result, left, right, terms=np.shape(left)[-1])
        elif name == "rint":
            exactness.require_far_from_halves(operands[0])

    def _check_signs(self, name, result, operands):
        is_product = name in _CONTRACTIONS or (np.iscomplexobj(result) and name in ("prod", "cumprod", "mean", "pow"))
        if is_product or (name.split(".")[0] in _CHOOSE_A_ZERO and any(map(exactness.has_negative_zero, operands))):
            self.knows_zero_signs = False
        if name in ("truediv", "divide", "floordiv", "copysign"):
            require(self.knows_zero_signs or np.all(operands[1] != 0))
        if name == "copysign":
            require(not np.isnan(operands[1]).any())


def _narrowest(result, factors):
    """With `out=`, a product is rounded both to the type of its loop and to that of the result."""
    loop = np.result_type(*factors)
    return (
        loop
        if loop.kind in "fc"
        and np.finfo(loop).nmant < np.finfo(type(result) if np.isscalar(result) else result.dtype).nmant
        else np.asarray(result).dtype
    )


def _hook(name, *args, keywords=()):
    return ast.Call(ast.Attribute(ast.Name("_reference", ast.Load()), name, ast.Load()), list(args), list(keywords))


def _loaded(target):
    if isinstance(target, ast.Name):
        return ast.Name(target.id, ast.Load())
    return ast.Subscript(target.value, target.slice, ast.Load())


class _Instrumenter(ast.NodeTransformer):
    def __init__(self, is_function):
        self.is_function = is_function

    def visit(self, node):
        self.generic_visit(node)
        match node:
            case ast.BinOp():
                return _hook("operate", ast.Constant(_OPERATORS[type(node.op).__name__]), node.left, node.right)
            case ast.Call():
                return _hook("call", node.func, *node.args, keywords=node.keywords)
            case ast.AugAssign():
                name = ast.Constant(_OPERATORS[type(node.op).__name__])
                node.value = _hook("updating", name, _loaded(node.target), node.value)
            case ast.Assign(targets=[ast.Subscript() as target]):
                index_of = ast.Attribute(ast.Name("np", ast.Load()), "s_", ast.Load())
                node.value = _hook(
                    "storing", node.value, target.value, ast.Subscript(index_of, target.slice, ast.Load())
                )
            case ast.Return() if not self.is_function:
                return ast.Expr(_hook("leave"))
        return node
