"""Records `vjp` and the calls of its pullback.

A pullback may be called much later, in another graph, and under other transforms. So the forward ops are saved as the
text of a function, with copies of the values that they read. Each call of the pullback differentiates that text.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from mlir import ir

from ...dialects import PRIMITIVES, batches
from ...dialects.builder import checked_type
from ...dialects.types import DYNAMIC
from ...passes import emit
from ...passes.analysis.aliasing import Aliases, is_buffer
from ...passes.analysis.shapes import Extents, shape_of
from ...passes.sw.terms import Term
from ...passes.sw.views import View
from ...passes.walk import body_of, defined_values, find, nested_ops, ops_in, remap_operands
from ..capture.boundary import constants
from ..capture.exceptions import refuse
from ..dispatch import KeySet
from ..tracing import Array, checks, sizes
from ..tracing.recorder import Scope, current
from ..tracing.storage import length_of, read_buffer, storage_recorder
from ..tracing.value import Value, apply, part_count
from .conversion import Converter, value_of
from .gradient_arguments import require_same_structure
from .gradient_markers import Tracked, conjugate, differentiating, like, split_returned
from .leaves import arrays_of, map_arrays

if TYPE_CHECKING:
    from ..capture.context import Context


class PullbackState(NamedTuple):
    """What a pullback needs: the function as IR, and copies of all values that it read.

    `primals` and `result` give only structures, shapes and dtypes.
    """

    program: str
    residuals: tuple[Any, ...]
    primals: tuple[Any, ...]
    result: Any


def trace_forward(cx: "Context", function: Any, has_aux: bool, args: Any) -> Any:
    converter, graph = Converter(cx), cx.graph
    primals, earlier_callbacks = converter.real(args), len(graph.callbacks)
    with differentiating(cx) as (level, begin):
        tracked = cx.trace(Tracked, primals, level)
        result, *aux = split_returned(cx, cx.apply(function, converter.value(tracked.arguments), {}), has_aux)
        refuse_callbacks(cx, earlier_callbacks, "under vjp")
        outcome = cx.trace(map_arrays, _copy, converter.real(result))
        results = [part for leaf in arrays_of(outcome) for part in _inexact_parts(leaf.read_value())]
        program, residuals = PullbackBuilder(begin, level).run(results, [p for v in tracked.values for p in v.parts])
    saved = PullbackState(
        program, residuals, map_arrays(_placeholder, tracked.primals), map_arrays(_placeholder, outcome)
    )
    return converter.value((outcome, saved)) + tuple(aux)


def refuse_callbacks(cx: "Context", first: int, where: str) -> None:
    """A pullback would call them again."""
    for callback in (each for each in cx.graph.callbacks[first:] if each.purpose != "exit"):
        cx.graph.site = callback.site
        refuse(f"a fallback {where}")


def _copy(leaf: Any) -> Array:
    return like(leaf, value_of(leaf))


def _placeholder(leaf: Any) -> Any:
    """A placeholder of the same shape and dtype that takes no memory."""
    value = value_of(leaf)
    zero = Value.constant(0, value.dtype)
    return (
        Array.of(zero).broadcast_to(value.shape)
        if isinstance(leaf, Array) and not leaf.is_scalar
        else Array.result(zero)
    )


def _inexact_parts(value: Value) -> tuple[ir.Value, ...]:
    return value.parts if value.dtype.kind in "fc" else ()


def _is_check(op: ir.Operation) -> bool:
    """Whether `op` is a check or a side exit, which is the only branch here that calls Python."""
    is_exit = op.name == "scf.if" and any(inner.name == "func.call" for inner in ops_in(body_of(op)))
    return is_exit or op.name == "sw.check"


def _shift_levels(op: ir.Operation, distance: int) -> None:
    for inner in nested_ops(op):
        if inner.name in PRIMITIVES and "level" in inner.attributes:
            inner.attributes["level"] = emit.attribute(inner.attributes["level"].value + distance)


class PullbackBuilder:
    """Copies the ops after `begin` into a function that takes residuals and cotangents, and returns gradients."""

    def __init__(self, begin: ir.Operation, level: int) -> None:
        self.recorder, self.begin, self.level = storage_recorder(), begin, level
        self.copies: dict[ir.Value, ir.Value] = {}
        # The copies of the buffers from before `begin`.
        self.buffers: dict[ir.Value, ir.Value] = {}
        self.residuals: list[Array] = []
        self.known: dict[ir.Value, Extents] = {}

    def run(self, results: Sequence[ir.Value], tracked: Sequence[ir.Value] | None) -> tuple[str, tuple[Array, ...]]:
        """Without `tracked` values, it returns the gradient of each residual that is a float."""
        self.tracked_residuals: list[ir.Value] | None = [] if tracked is None else None
        recorder, ops = self.recorder, ops_in(self.begin.block)
        with recorder.inside(Scope(self.begin.block, recorder.scope, open_op=self.begin)):
            for storage in recorder.input_storages:
                if storage.tensor is not None:
                    self.known[storage.argument] = sizes.operands(storage.tensor.shape)
            module = ir.Module.create()
            with ir.InsertionPoint(module.body):
                function = emit.function("pullback", [])
            self.block = emit.new_block(function, 0)
            with ir.InsertionPoint(self.block):
                self.end = emit.create("func.return")
            copied = [self._copy(op) for op in ops[ops.index(self.begin) + 1 :] if not _is_check(op)]
            self._refuse_unseen_writes(copied, Aliases(function))
            seeded = [(self._inside(result), self._sizes(result)) for result in results]
        with ir.InsertionPoint(self.end), recorder.location:
            for result, shape in seeded:
                emit.create("sw.seed", [result, self._parameter(result.type, shape)], level=0)
            variables = self.tracked_residuals or [self.copies[x] for x in tracked or ()]
            gradients = [emit.create("sw.gradient", [x], [x.type], level=0).result for x in variables]
            emit.create("func.return", gradients)
        self.end.erase()
        signature = ([value.type for value in values] for values in (self.block.arguments, gradients))
        function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*signature))
        return module.operation.get_asm(enable_debug_info=True), tuple(self.residuals)

    def _copy(self, op: ir.Operation) -> ir.Operation:
        copy = op.clone(ip=ir.InsertionPoint(self.end)).operation
        # The checks have already passed when a pullback runs. Inner ones go first, since erasing an op erases those.
        for check in [inner for inner in nested_ops(copy) if _is_check(inner)][::-1]:
            check.erase()
        own, operands = defined_values(copy), [x for inner in nested_ops(copy) for x in inner.operands]
        remap_operands(copy, {x: self._inside(x) for x in operands if x not in own})
        copy.move_before(self.end)
        self.copies |= zip(op.results, copy.results, strict=True)
        _shift_levels(copy, -self.level)
        return copy

    def _refuse_unseen_writes(self, ops: Sequence[ir.Operation], aliases: Aliases) -> None:
        """Refuse writes to buffers that may alias. The function copies each separately, and would miss them."""
        overlapping = [storage.buffer for storage in self.recorder.input_storages if storage.overlapping()]
        if len(self.buffers) < 2 or self.buffers.keys().isdisjoint([*self.recorder.carried_lengths, *overlapping]):
            return
        for write in (inner for op in ops for inner in nested_ops(op) if inner.name in ("sw.write", "sw.scatter")):
            if any(aliases.may_alias(write.operands[0], copy) for copy in self.buffers.values()):
                place = write.location
                self.recorder.site = self.recorder.site._replace(filename=place.filename, line=place.start_line)
                refuse("under vjp, a write to an array from outside that may overlap another")

    def _sizes(self, value: ir.Value) -> Extents:
        return tuple(size if isinstance(size, int) else self._inside(size) for size in shape_of(value, self.known))

    def _inside(self, value: ir.Value) -> ir.Value:
        """The value inside the function that corresponds to `value`. One defined before `begin` becomes a residual."""
        if value not in self.copies:
            self.copies[value] = self._buffer(value) if is_buffer(value) else self._residual(value)
        return self.copies[value]

    def _residual(self, value: ir.Value) -> ir.Value:
        inner_shape = self._sizes(value)
        shape = [size if isinstance(size, int) else sizes.unknown(size, 0) for size in shape_of(value, self.known)]
        self.residuals.append(Array.result(Value([value], shape, checked_type(value).dtype)))
        with ir.InsertionPoint(self.end):
            parameter = self._parameter(value.type, inner_shape)
            if self.tracked_residuals is None or checked_type(value).dtype.kind != "f":
                return parameter
            self.tracked_residuals.append(emit.create("sw.track", [parameter], [parameter.type], level=0).result)
            return self.tracked_residuals[-1]

    def _buffer(self, buffer: ir.Value) -> ir.Value:
        contents = read_buffer(buffer, checked_type(buffer).dtype, [length_of(buffer)], 0, [1]).parts[0]
        inside = self._inside(contents)
        with ir.InsertionPoint(self.end):
            term = Term.of(inside)
            (copy := View.new(term.shape, term.dtype)).write(term)
        self.buffers[buffer] = copy.buffer
        return copy.buffer

    def _parameter(self, type_: ir.Type, shape: Extents) -> ir.Value:
        """Add an argument, reshaped to its dynamic sizes. The calling graph may know more or fewer of them."""
        argument = self.block.add_argument(type_, ir.Location.current)
        if all(isinstance(size, int) for size in shape):
            return argument
        return emit.create("sw.reshape", [argument, *(n for n in shape if not isinstance(n, int))], [type_]).result


def trace_backward(cx: "Context", options: Any, args: Any, kwargs: Any) -> Any:
    converter = Converter(cx)
    saved, arguments = converter.real(options), converter.real(args)
    values = cx.trace(_arguments, saved, arguments, constants.constant(cx, kwargs))
    with differentiating(cx) as (level, _):
        parts = iter(splice(saved.program, values, level))

    def gradient(primal: Array) -> Array:
        shape, own = primal.extents, [next(parts) for _ in range(part_count(primal.dtype))]
        value = Value(own, shape, primal.dtype)
        if not all(isinstance(size, int) for size in shape) or (shape and DYNAMIC in own[0].type.shape):
            value = value.each_part(lambda part: apply("reshape", part, shape=shape))
        return Array.result(conjugate(value)) if primal.is_scalar else Array.of(conjugate(value))

    return converter.value(map_arrays(lambda primal: gradient(_as_array(primal)), saved.primals))


def _as_array(leaf: Any) -> Array:
    return leaf if isinstance(leaf, Array) else Array.result(value_of(leaf))


def _arguments(saved: PullbackState, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Value]:
    """The residuals and the cotangents, as real values."""
    if len(args) != 1 or kwargs:
        raise TypeError("a pullback takes one argument")
    require_same_structure(args[0], saved.result)
    values = [value_of(residual) for residual in saved.residuals]
    for given, leaf in zip(arrays_of(args[0]), arrays_of(saved.result), strict=True):
        cotangent, result = value_of(given), _as_array(leaf)
        if cotangent.is_complex and result.dtype.kind != "c":
            raise TypeError("a complex cotangent")
        for size, expected in zip(cotangent.shape, result.extents, strict=True):
            checks.require_equal(size, expected)
        if result.dtype.kind in "fc":
            cotangent = conjugate(cotangent.cast(result.dtype))
            values += [cotangent.real, cotangent.imag] if cotangent.is_complex else [cotangent]
    return values


def splice(program: str, arguments: Sequence[Value], level: int) -> list[ir.Value]:
    """Record the ops of the function in `program`, and return its results."""
    module = ir.Module.parse(program)
    (function,) = ops_in(module.body)
    _shift_levels(function, level)
    if find(function, batches.MARKERS):
        current().keys |= KeySet("Vmap")
    block = body_of(function)
    for parameter, argument in zip(block.arguments, arguments, strict=True):
        shape = list(getattr(parameter.type, "shape", ()))
        parameter.replace_all_uses_with((argument if DYNAMIC in shape else argument.reshape(shape)).parts[0])
    *ops, end = ops_in(block)
    results, place = list(end.operands), current().scope.end()
    end.erase()
    for op in ops:
        place.insert(op.detach_from_parent())
    return results
