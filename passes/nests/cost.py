"""The cost model for nests, and the choices that follow from it: loop order and the vector axis.

The unit of cost is one simple operation on one vector.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ...dialects.elementwise import TRANSCENDENTALS
from ..analysis.polynomial import Size, atoms, lone_atom, split, terms
from ..target import Target
from ..walk import producer
from . import expr as ex
from .expr import Expr
from .index_splitting import UniformRange, is_positional
from .nest import FLOAT_SUMS, FUSED_SUM, Nest, position, stride_along
from .scalar_ops import narrow_source

TRANSCENDENTAL = {f"math.{name}" for name in (*TRANSCENDENTALS, "powf", "atan2")}

_COSTS = {
    **dict.fromkeys(("const", "outer", "dim", "index", "load", "arith.bitcast"), 0),
    **dict.fromkeys(("arith.divf", "math.sqrt"), 8),
    **dict.fromkeys(TRANSCENDENTAL, 25),
    **dict.fromkeys(("quotient", "arith.divsi", "arith.divui", "arith.remsi", "arith.remui", "arith.remf"), 40),
}
# The guess for a size that is unknown at compile time, and the smallest guess for a polynomial in such sizes.
_UNKNOWN_SIZE = 1000
_MIN_UNKNOWN_SIZE = 100
# The cost of reducing the lanes of a vector to one scalar.
_HORIZONTAL_COST = 12
# An operand whose elements are each read this many times is worth copying into a better layout first.
_MIN_READS_TO_PACK = 16
# A longer sum along the contiguous axis is vectorized along that axis, where partial sums keep it accurate.
_LONG_SUM_ELEMENTS = 32
# A shorter loop is not worth splitting where comparisons of its index change.
_MIN_ITERATIONS_TO_SPLIT = 16
# Short loops are unrolled and jammed, up to this many copies of the body, so that their iterations share loads.
MAX_JAMMED_COPIES = 4


def typical(size: Size) -> int:
    """The size if it is static, and otherwise an estimate."""
    if isinstance(size, int):
        return size
    guess = sum(factor * math.prod(map(_typical_atom, monomial)) for monomial, factor in terms(size).items())
    return guess if lone_atom(size) else max(abs(guess), _MIN_UNKNOWN_SIZE)


def _typical_atom(atom: Expr) -> int:
    name, args = atom.name, atom.args
    if name == "outer" and (op := producer(atom.payload)) is not None and op.name == "arith.index_cast":
        return _typical_atom(ex.outer(op.operands[0]))
    if name == "outer" and op is not None and op.name == "arith.minsi":
        name, args = op.name, tuple(map(ex.outer, op.operands))
    limits = [arg.payload for arg in args if arg.name == "const" and name == "arith.minsi"]
    return max(1, min(limits, default=_UNKNOWN_SIZE))


def is_ragged(size: Size) -> bool:
    """Whether each iteration of a loop around it looks `size` up in an array, as for the rows of a sparse matrix."""
    pending = [(node.payload, False) for node in ex.nodes([ex.index(size)]) if node.name == "outer"]
    seen = set(pending)
    while pending:
        value, is_looked_up = pending.pop()
        if (op := producer(value)) is None:
            if is_looked_up and value.arg_number == 0 and value.owner.owner.name == "scf.for":
                return True
        elif op.name == "memref.load" or op.name.startswith("arith."):
            sources = {(each, is_looked_up or op.name == "memref.load") for each in op.operands} - seen
            seen |= sources
            pending += sources
    return False


def points(nest: Nest, mask: int = -1) -> int:
    """The estimated number of iterations of the loops whose bits are set in `mask`."""
    return math.prod(typical(extent) for k, extent in enumerate(nest.extents) if mask >> k & 1)


def arithmetic(nodes: Iterable[Expr]) -> int:
    return sum(_COSTS.get(node.name, 1) for node in nodes if not is_positional(node))


def is_narrowed_index(node: Expr) -> bool:
    """Whether `node` truncates a linear function of loop indices, which can be computed in the narrow type instead."""
    if node.name != "arith.trunci" or node.args[0].type != "i64":
        return False
    moving = ([atom.name for atom in monomial if atom.dims] for monomial in terms(ex.as_size(node.args[0])))
    return all(names in ([], ["dim"]) for names in moving)


def widest_bits(nest: Nest) -> int:
    def is_computed_in_lanes(node: Expr) -> bool:
        return node.name != "load" and not (node.type == "i1" and is_positional(node)) and not is_narrowed_index(node)

    data = ex.nodes([store.value for store in nest.stores], is_computed_in_lanes)
    return max(
        [8, *(ex.bit_width(node.type) for node in data if node.dims), *(ex.bit_width(p.type) for p in nest.places)]
    )


def register_lanes(nest: Nest, target: Target) -> int:
    return max(1, target.vector_bits // widest_bits(nest))


def work_per_point(nest: Nest) -> float:
    """The cost of one iteration, in operations on 32-bit elements."""
    operations = (
        1 if find_contraction(nest) else arithmetic(node for node in nest.nodes if node.dims) + len(nest.accesses)
    )
    return operations * widest_bits(nest) / 32


class Contraction(NamedTuple):
    """A matmul: the sum of `left * right` over loop `depth`.

    `left` does not depend on loop `column`, and `right` does not depend on loop `row`.
    """

    row: int
    column: int
    depth: int
    left: Expr
    right: Expr
    # How many steps of `depth` one instruction covers: two if the operands are bfloat16, and four if int8.
    span: int = 1

    @property
    def is_of_bytes(self) -> bool:
        return self.span == 4

    @property
    def bits(self) -> int:
        """The width of the result's elements."""
        return ex.bit_width(self.right.type) * self.span


def loaded(factor: Expr) -> Expr:
    """Strips the casts that `sw-narrow` puts around a narrow load. Any other matmul operand is returned unchanged."""
    if (factor.name, factor.type) == ("arith.extsi", "i32") and factor.args[0].type == "i8":
        return factor.args[0]
    return factor.args[0].args[0] if factor.name == "arith.extf" and factor.args[0].type == "bf16" else factor


def unwidened(factor: Expr) -> Expr:
    """Strips a plain cast from float16 or bfloat16. A GPU's tensor cores take such operands."""
    return narrow_source(factor) or factor


def find_contraction(nest: Nest, source_of: Callable[[Expr], Expr] = loaded) -> Contraction | None:
    """Matches a nest that is a matmul. Its `column` is the loop along which the result is contiguous."""
    store, *others = nest.stores
    is_sum_of_products = store.combine == FUSED_SUM or (store.combine, store.value.name) == ("arith.addi", "arith.muli")
    if others or not is_sum_of_products or len(nest.reduced) != 1:
        return None
    factors = [source_of(factor) for factor in store.value.args]
    if any(factor.name != "load" or factor.type != factors[0].type for factor in factors):
        return None
    (depth,), loops = nest.reduced, [k for k in nest.parallel if nest.extents[k] != 1]
    for left, right in (factors, factors[::-1]):
        rows = [k for k in loops if left.dims >> k & 1 and not right.dims >> k & 1]
        columns = [k for k in loops if right.dims >> k & 1 and not left.dims >> k & 1]
        if rows and (unit := [k for k in columns if stride_along(position(store.place), k) == 1]):
            span = 1 if left in store.value.args else 32 // ex.bit_width(left.type)
            return Contraction(rows[-1], unit[0], depth, left, right, span)
    return None


def after_index_splitting(nest: Nest, loop: int) -> Nest:
    """The nest as most iterations of `loop` run it, if index splitting applies to that loop. Otherwise `nest`."""
    if typical(nest.extents[loop]) < _MIN_ITERATIONS_TO_SPLIT or not any(
        n.dims == 1 << loop and is_positional(n) for n in nest.nodes
    ):
        return nest
    settled = nest.rewritten((uniform := UniformRange(loop)).settle)
    return settled if uniform.distances else nest


def _usual_stride(access: Expr, loop: int) -> int:
    stride = stride_along(position(access), loop)
    if stride is None:
        stride = stride_along(position(UniformRange(loop).settle(access)), loop)
    return abs(typical(stride or 0))


def loop_order(nest: Nest) -> list[int]:
    """The loops by decreasing stride. Accesses vote by their size; tensors have no layout yet, and do not vote."""
    accesses = [access for access in nest.accesses if not access.payload.is_tensor]
    strides = [[_usual_stride(access, k) for k in range(nest.rank)] for access in accesses]
    weights = [points(nest, access.dims) for access in accesses]
    order: list[int] = []
    for loop in range(nest.rank):
        place = len(order)
        for candidate in reversed(range(place)):
            pairs = [
                (each[loop], each[order[candidate]], weight) for each, weight in zip(strides, weights, strict=True)
            ]
            vote = sum(weight * ((a > b) - (a < b)) for a, b, weight in pairs if a and b)
            if vote < 0:
                break
            if vote > 0:
                place = candidate
        order.insert(place, loop)
    if nest.reduced and accesses:
        # A short loop that the largest operand lacks goes inside the other parallel ones, where it is jammed.
        largest, outer = accesses[weights.index(max(weights))].dims, min(map(order.index, nest.reduced))
        lacking = {k: n for k in order if (n := typical(nest.extents[k])) <= MAX_JAMMED_COPIES and not largest >> k & 1}
        order[:outer] = sorted(order[:outer], key=lambda k: lacking.get(k, 1))
    return order


def is_read_transposed(nest: Nest, loop: int) -> bool:
    """Whether the nest has no reduction, and a load that is contiguous along `loop` but strided along the last loop."""
    strides = ([stride_along(position(load), k) for k in (loop, nest.rank - 1)] for load in nest.loads)
    return not nest.reduced and any(near == 1 and far not in (None, 0, 1, -1) for near, far in strides)


def lane_stride(size: Size, number: int, lanes: int) -> Size | None:
    """Like `stride_along`, but within one vector that starts at a multiple of `lanes`.

    Some quotients of the loop index are constant within such a vector.
    """
    index = lone_atom(ex.dim(number))
    stride, rest = split(size, index)
    moving = [atom for atom in (*atoms(stride), *atoms(rest)) if atom.dims >> number & 1]
    return stride if all(_is_uniform_in_vector(atom, number, lanes) for atom in moving) else None


def _is_uniform_in_vector(atom: Expr, number: int, lanes: int) -> bool:
    """Whether `atom` is a quotient of loop index `number` that has one value in all lanes of an aligned vector."""
    if atom.name != "quotient" or not isinstance(divisor := atom.sizes[1], int):
        return False
    stride, rest = split(atom.sizes[0], lone_atom(ex.dim(number)))
    block = 1 << (lanes - 1).bit_length()
    aligned = all(factor % block == 0 for factor in (divisor, *terms(rest).values()))
    return stride == 1 and aligned and not ex.dims_of(rest) >> number & 1


def is_worth_packing(nest: Nest, load: Expr) -> bool:
    is_plain = all(atom.name in ("dim", "outer") for atom in atoms(position(load)))
    is_written = any(place.payload.root is load.payload.root for place in nest.places)
    return is_plain and not is_written and points(nest, ~load.dims) >= _MIN_READS_TO_PACK


def _is_contiguous_loop(nest: Nest, loop: int) -> bool:
    """Whether one of the largest loads is contiguous along `loop`, or none of them is contiguous along any loop."""
    most = max((points(nest, load.dims) for load in nest.loads), default=0)
    largest = [load for load in nest.loads if points(nest, load.dims) == most]
    along = {k for load in largest for k in range(nest.rank) if _usual_stride(load, k) == 1 and nest.extents[k] != 1}
    return loop in along or not along


def vector_axis(nest: Nest, target: Target, may_pack: bool = False) -> int:
    """The loop to vectorize. With `may_pack`, a load that is worth packing counts as contiguous."""
    last, width = nest.rank - 1, register_lanes(nest, target)
    is_sum = any(store.combine in FLOAT_SUMS for store in nest.stores)
    if (
        is_sum
        and last in nest.reduced
        and typical(nest.extents[last]) > _LONG_SUM_ELEMENTS
        and _is_contiguous_loop(nest, last)
    ):
        return last

    def cost_per_point(loop: int) -> float:
        extent, usual = max(1, typical(nest.extents[loop])), after_index_splitting(nest, loop)
        cost = 2.0 + arithmetic(node for node in usual.nodes if node.dims >> loop & 1 and node.name != "quotient")
        for access in (access for access in usual.accesses if access.dims >> loop & 1):
            stride, is_load = lane_stride(position(access), loop, width), access in usual.loads
            if stride in (1, -1) or (may_pack and is_load and is_worth_packing(nest, access)):
                cost += 1
            elif stride == 2:  # One shuffle separates interleaved parts, such as the real and the imaginary ones.
                cost += 2
            else:
                cost += min(width, extent) * (1.5 if is_load else 2)
        reduced_points = max(1, points(nest, sum(1 << k for k in nest.reduced)))
        return cost * math.ceil(extent / width) / extent + (loop in nest.reduced) * _HORIZONTAL_COST / reduced_points

    return min(reversed(range(nest.rank)), key=cost_per_point)
