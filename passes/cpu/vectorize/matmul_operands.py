"""Reads the two operands of a matmul a step at a time, and packs a block of either on the stack.

A step is what one instruction multiplies: an element of the depth, or as many narrow ones as fill a 32-bit lane.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from mlir import ir

from ... import emit, lowlevel
from ...analysis.polynomial import Size, atoms
from ...emit import Val
from ...nests import cost, memories
from ...nests import expr as ex
from ...nests.expr import Expr, Memory, Rewriter
from ...nests.matmul_tiles import PACKED_LEFT_BYTES, packed_stride
from ...nests.nest import Nest, Store, stride_along
from ...vectors import extract, shuffle, splat
from ...walk import ancestors, body_of
from .lanes import LaneEmitter, VectorSlice
from .loops import Loops, write_elementwise
from .neighbours import MAX_NEIGHBOURS, transposed


def multiply_add(emitter: LaneEmitter, span: int, left: Val, right: Val, total: Val) -> Val:
    """`total + left * right`. With a `span` over 1, the factors hold the bits of that many elements for each lane.

    With int8 the result is too high by what it is for a `left` of zeros, since the instruction takes `left` unsigned.
    """
    if span == 1:
        return emitter.multiply_add(left, right, total)
    narrow = ir.VectorType.get([span * total.type.shape[0]], ir.BF16Type.get() if total.is_float else emit.integer(8))
    left, right = (emit.op("vector.bitcast", [bits], narrow) for bits in (left, right))
    if total.is_float:
        name, factors = "avx512bf16.dpbf16ps", (right, left)
    else:
        name, factors = "avx512.vpdpbusd", (left ^ -128, right)
    return Val(lowlevel.intrinsic(f"llvm.x86.{name}.512", total, *factors, results=[total.type]).result)


class Factors:
    """The depth is cut into runs of `run` steps, within which the left operand's elements are evenly spaced.

    A window of a convolution has a run for each of its rows. Any other operand has runs of one step. Loads that have
    been `split` depend on the loop indices `RUN`, `STEP` and `PART` instead of the depth.
    """

    def __init__(self, loops: Loops, matmul: cost.Contraction, longest_run: int) -> None:
        self.loops, self.emitter, self.matmul, self.span = loops, loops.emitter, matmul, matmul.span
        self.RUN, self.STEP, self.PART = range(loops.nest.rank, loops.nest.rank + 3)
        depth, divisors = loops.nest.extents[matmul.depth], self._divisors(matmul.left)
        common = math.gcd(depth, *divisors) if divisors and isinstance(depth, int) else 1
        steps = common // self.span if common % self.span == 0 else 1
        self.run = max(n for n in range(1, min(steps, longest_run) + 1) if steps % n == 0)

    def _divisors(self, load: Expr) -> list[int]:
        quotients = [atom.sizes for atom in atoms(load.sizes[0]) if atom.name == "quotient"]
        return [by for index, by in quotients if index == ex.dim(self.matmul.depth) and isinstance(by, int)]

    def split(self, load: Expr) -> Expr:
        depth, steps = ex.dim(self.matmul.depth), ex.dim(self.RUN) * self.run + ex.dim(self.STEP) * (self.run > 1)
        length = self.run * self.span
        exact = {by: ex.quotient(ex.dim(self.RUN), by // length) for by in self._divisors(load) if by % length == 0}
        quotients = {ex.index(ex.quotient(depth, by)): ex.index(value) for by, value in exact.items()}
        if self.span > 1:
            quotients[ex.index(ex.quotient(depth, self.span))] = ex.index(steps)
        element = steps * self.span + ex.dim(self.PART) * (self.span > 1)
        return ex.binding({self.matmul.depth: element})(Rewriter(quotients.get)(load))

    def read(self, load: Expr, lanes: VectorSlice) -> Val:
        """One step of a load whose `RUN` and `STEP` are bound."""
        emitter = self.emitter
        if self.span == 1 or load.type == "i32":
            return emitter.vector(load, lanes)
        if (words := emitter.known.get(("words", load, lanes))) is None:
            words = emitter.known["words", load, lanes] = self._interleaved(load, lanes)
        return words

    def _interleaved(self, load: Expr, lanes: VectorSlice) -> Val:
        first, *others = parts = [ex.binding({self.PART: part})(load) for part in range(self.span)]
        start, stride = self.emitter.line(first, lanes)
        are_neighbours = all(other.sizes[0] - first.sizes[0] == k for k, other in enumerate(others, 1))
        if are_neighbours and stride == 0:
            return splat(extract(self._words(load.payload, start, VectorSlice(lanes.axis, 1)), 0), lanes.count)
        if are_neighbours and stride == self.span:
            return self._words(load.payload, start, lanes)
        rows = [self.emitter.vector(part, lanes) for part in parts]
        if self.matmul.is_of_bytes:
            rows = [shuffle(rows[k], rows[k + 1], range(2 * lanes.count)) for k in (0, 2)]
        picks = [lane + part * lanes.count for lane in range(lanes.count) for part in range(self.span)]
        return emit.op("vector.bitcast", [shuffle(rows[0], rows[1], picks)], lanes.type("i32"))

    def _words(self, memory: Memory, start: Size, lanes: VectorSlice) -> Val:
        """Loads consecutive steps from `start`, one in each lane."""
        elements = VectorSlice(lanes.axis, lanes.count * self.span, lanes.active and lanes.active * self.span)
        loaded = self.emitter.vector(ex.load(memory, [start + ex.dim(lanes.axis)]), elements)
        return loaded if self.span == 1 else emit.op("vector.bitcast", [loaded], lanes.type("i32"))

    def over_steps(self, runs: Size, carried: list[Val], body: Callable[[Rewriter, list[Val]], list[Val]]) -> list[Val]:
        """`body` gets the binding of `RUN` and `STEP`."""

        def one_run(run: Size, carried: list[Val]) -> list[Val]:
            def one_step(step: Size, carried: list[Val]) -> list[Val]:
                return body(ex.binding({self.RUN: run, self.STEP: step}), carried)

            return self.loops.count(self.run, carried, one_step)

        return self.loops.count(runs, carried, one_run)

    def packed(
        self, right: Expr, lanes: VectorSlice, parts: list[tuple[int, VectorSlice]], runs: Size, room: int
    ) -> Expr:
        """Copy `runs` of these `lanes` to a buffer of `room` elements, and give the load that reads them there."""
        steps = ex.dim(self.RUN) * self.run + ex.dim(self.STEP)
        buffer = _on_stack("right", "i32" if self.span > 1 else right.type, room)
        panel = ex.load(buffer, [steps * lanes.count + ex.dim(lanes.axis)])
        is_by_columns = self.run == 1 and stride_along(right.sizes[0], self.RUN) == self.span
        is_transposed = is_by_columns and self.emitter.line(right, parts[0][1])[1] not in (1, None)
        done = self._pack_transposed(right, panel, lanes, runs) if is_transposed else 0

        def row(at: Rewriter, _: list[Val]) -> list[Val]:
            for offset, part in parts:
                move = ex.binding({self.RUN: done + ex.dim(self.RUN), lanes.axis: offset + ex.dim(lanes.axis)})
                self.emitter.store_vector(self.read(at(move(right)), part), at(move(panel)), replace(part, active=None))
            return []

        self.over_steps(runs - done, [], row)
        return panel

    def packed_left(self, left: Expr, steps: Size, most_steps: int) -> Expr:
        """Copy `steps` of each row to a buffer, and give the load that reads them there. A run is one element."""
        row, nest, stride = self.matmul.row, self.loops.nest, packed_stride(most_steps, self.matmul)
        buffer = _on_stack("left", left.type, PACKED_LEFT_BYTES * 8 // self.matmul.bits)
        copy = Store(buffer, (ex.dim(0) * stride + ex.dim(1),), ex.binding({row: ex.dim(0), self.RUN: ex.dim(1)})(left))
        write_elementwise(Loops(self.emitter, Nest((nest.extents[row], steps), (copy,), nest.location), 1))
        return ex.load(buffer, [ex.dim(row) * stride + ex.dim(self.RUN)])

    def _pack_transposed(self, right: Expr, panel: Expr, lanes: VectorSlice, steps: Size) -> Size:
        """Packs a register's width of columns at a time, each read along the depth. Returns the steps packed."""
        width, axis = self.loops.width, lanes.axis
        is_plain = self.span == 1 or stride_along(right.sizes[0], self.PART) == 1
        if lanes.count % width or not is_plain:
            return 0
        count = min(MAX_NEIGHBOURS, width)

        def columns(register: Size, _: list[Val]) -> list[Val]:
            def square(number: Size, _: list[Val]) -> list[Val]:
                places = (ex.binding({axis: k, self.RUN: number * count, self.PART: 0})(right) for k in numbers)
                pieces = [self._words(place.payload, place.sizes[0], VectorSlice(axis, count)) for place in places]
                for k, row in enumerate(transposed(pieces)):
                    at = {axis: register * width + ex.dim(axis), self.RUN: number * count + k, self.STEP: 0}
                    self.emitter.store_vector(row, ex.binding(at)(panel), VectorSlice(axis, width))
                return []

            numbers = [register * width + lane for lane in range(width)]
            numbers = numbers if lanes.active is None else [ex.least(k, lanes.active - 1) for k in numbers]
            return self.loops.count(ex.quotient(steps, count), [], square)

        self.loops.count(lanes.count // width, [], columns)
        return ex.quotient(steps, count) * count


def _on_stack(side: str, element: str, length: int) -> Memory:
    """A packing buffer on the stack. Matmuls run one after another, so all those of a function share it."""
    here = ir.InsertionPoint.current.block.owner.operation
    body = body_of(next(op for op in (here, *ancestors(here)) if op.name in ("func.func", "scf.forall")))
    known, key = ex.workspace().stack_buffers, (body, side, element, length)
    if key not in known:
        with ir.InsertionPoint.at_block_begin(body):
            known[key] = memories.memory_of(memories.on_stack(ex.mlir_type(element), length).value)
    return known[key]
