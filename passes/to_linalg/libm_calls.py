"""Finds the calls with the flag `libm` that a comparison, a branch or a rounding depends on.

There an error of one ulp can change the result completely, as in `int(math.log10(n))`. Such calls go to the C library
even in vector code. This is a backward dataflow analysis, through control flow, calls and buffers, that ignores the
order of ops.
"""

import enum
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from mlir import ir

from ...dialects import PRIMITIVES
from ...dialects.attributes import CONTINUED, OVERLAPS
from ...dialects.elementwise import TRANSCENDENTALS
from ...dialects.verifier import argument_attribute
from ..emit import element_of
from ..folding import constant_of
from ..walk import blocks_of, body_of, find, functions, nested_ops, producer, terminator_of


def _ops(names: str) -> set[str]:
    return {f"sw.{name}" for name in names.split()}


_CALLS = {f"sw.{name}" for name in (*TRANSCENDENTALS, "pow", "atan2")}
_TERMINATORS = ("scf.yield", "scf.condition", "func.return")
_ROUNDING = _ops("floor ceil trunc rint rem bitcast argsort argpartition")
_POSITIVE = _ops("exp exp2 cosh")
_MOVING = _ops("cast select broadcast reshape transpose slice gather")
# Their results are not negative unless an operand is.
_KEEP_NON_NEGATIVE = _MOVING | _ops("add mul div sqrt pow max min reduce")
# The signs of their operands decide the sign of their result.
_KEEP_SIGNS = _MOVING | _ops("mul div sqrt pow max min neg abs copysign cbrt expm1 log1p sinh tanh asinh atan erf")


class _Demand(enum.IntEnum):
    """How much of a float must be exact. Most tests are Python's own, for a zero divisor or a negative root."""

    NOTHING = 0
    SIGN = 1  # Whether it is negative, zero or positive, which the inline functions get right.
    BITS = 2


def calls_that_must_be_exact(module: ir.Module) -> dict[str, set[ir.Value]]:
    """The results of those calls, by the name of their function."""
    calls = {
        function.attributes["sym_name"].value: [op.result for op in find(function, _CALLS) if "libm" in op.attributes]
        for function in functions(module)
    }
    if not any(calls.values()):
        return {}
    demands = _Analysis(module).solve()
    return {name: {value for value in values if demands[value] is _Demand.BITS} for name, values in calls.items()}


def _holds_floats(value: ir.Value) -> bool:
    return isinstance(element_of(value.type), ir.FloatType)


def _is_buffer(value: ir.Value) -> bool:
    return isinstance(value.type, ir.MemRefType)


def _number(value: ir.Value) -> float:
    """The value of a constant, and otherwise NaN, which fails every test."""
    constant = constant_of(value)
    return math.nan if constant is None or constant.ndim else float(constant)


class _Analysis:
    def __init__(self, module: ir.Module) -> None:
        self.functions = {function.attributes["sym_name"].value: function for function in functions(module)}
        # What may flow into each block argument, result of a region or call, and buffer.
        self.sources: defaultdict[ir.Value, list[ir.Value]] = defaultdict(list)
        self.demands: defaultdict[ir.Value, _Demand] = defaultdict(lambda: _Demand.NOTHING)
        self.pending: list[ir.Value] = []
        # Side exits after which Python runs only code that is in the graph too, and so makes the same comparisons.
        self.exits: set[ir.Block] = set()
        self.non_negative: set[ir.Value] = set()

    def solve(self) -> defaultdict[ir.Value, _Demand]:
        ops = [op for function in self.functions.values() for op in nested_ops(function)]
        if not any(CONTINUED in function.attributes for function in self.functions.values()):
            self.exits = {op.block for op in ops if op.name == "sw.check" and _number(op.operands[0]) == 0}
        for op in ops:
            self._connect(op)
        for op in (op for op in ops if op.name in PRIMITIVES):
            self._seed(op)
        while self.pending:
            value = self.pending.pop()
            self._demand(self.sources[value], self.demands[value])
            if (op := producer(value)) is not None and op.name in PRIMITIVES:
                self._demand(op.operands, self._demand_on_operands(op, self.demands[value]))
        return self.demands

    def _demand(self, values: Iterable[ir.Value], demand: _Demand) -> None:
        for value in values:
            # A buffer may hold sums that a scatter made, so the signs of what it was given are not enough.
            needed = _Demand.BITS if demand and _is_buffer(value) else demand
            if needed > self.demands[value] and (_holds_floats(value) or _is_buffer(value)):
                self.demands[value] = needed
                self.pending.append(value)

    def _flow(self, sources: Iterable[ir.Value], *groups: Sequence[ir.Value]) -> None:
        """Each of `sources` flows into the value at the same position in each group."""
        for source, *targets in zip(sources, *groups, strict=True):
            for target in targets:
                self.sources[target].append(source)
                if _is_buffer(target):
                    self.sources[source].append(target)

    def _connect(self, op: ir.Operation) -> None:
        operands, results = list(op.operands), list(op.results)
        if op.name in ("sw.write", "sw.scatter"):
            self.sources[operands[0]].append(operands[1])
        elif op.name == "func.func":
            self._connect_overlapping(op)
            if CONTINUED in op.attributes:
                self._demand([*body_of(op).arguments, *terminator_of(body_of(op)).operands], _Demand.BITS)
        elif op.name == "scf.if":
            for block in blocks_of(op):
                self._flow(terminator_of(block).operands, results)
        elif op.name == "scf.for":
            for given in (operands[3:], terminator_of(body_of(op)).operands):
                self._flow(given, list(body_of(op).arguments)[1:], results)
        elif op.name == "scf.while":
            before, after = blocks_of(op)
            for given in (operands, terminator_of(after).operands):
                self._flow(given, list(before.arguments))
            self._flow(list(terminator_of(before).operands)[1:], list(after.arguments), results)
        elif op.name == "func.call" and (callee := self.functions.get(op.attributes["callee"].value)) is not None:
            self._flow(operands, list(body_of(callee).arguments))
            for terminator in find(callee, ["func.return"]):
                self._flow(terminator.operands, results)
        elif op.name not in PRIMITIVES and op.name not in _TERMINATORS and op.block not in self.exits:
            # Python, or whatever else gets these, may do anything with them.
            self._demand(operands, _Demand.BITS)

    def _connect_overlapping(self, function: ir.Operation) -> None:
        first_of_group: dict[int, ir.Value] = {}
        for position, argument in enumerate(body_of(function).arguments):
            if (group := argument_attribute(function, position, OVERLAPS)) is not None:
                self._flow([first_of_group.setdefault(group.value, argument)], [argument])
                if not _holds_floats(argument):
                    self._demand([argument], _Demand.BITS)

    def _seed(self, op: ir.Operation) -> None:
        if op.name in _ROUNDING:
            self._demand(op.operands, _Demand.BITS)
        elif op.name == "sw.cast" and isinstance(element := element_of(op.result.type), ir.IntegerType):
            self._demand(op.operands, _Demand.SIGN if element.width == 1 else _Demand.BITS)
        elif op.name == "sw.copysign":
            self._demand([op.operands[1]], _Demand.SIGN)
        elif op.name == "sw.compare" and _holds_floats(op.operands[0]) and op.operands[0] != op.operands[1]:
            for value, other in (op.operands, list(op.operands)[::-1]):
                bound = _number(other)
                if not math.isinf(bound) and not (bound < 0 and self._is_non_negative(value)):
                    self._demand([value], _Demand.SIGN if bound == 0 else _Demand.BITS)

    def _demand_on_operands(self, op: ir.Operation, demand: _Demand) -> _Demand:
        if demand is _Demand.BITS or op.name in _KEEP_SIGNS:
            return demand
        if op.name in _POSITIVE:
            return _Demand.NOTHING
        if op.name in ("sw.add", "sw.reduce") and self._is_non_negative(op.result):
            return _Demand.NOTHING if any(_number(term) > 0 for term in op.operands) else _Demand.SIGN
        return _Demand.BITS

    def _is_non_negative(self, value: ir.Value) -> bool:
        """Whether nothing that may be negative reaches `value`. A value that a loop carries may reach itself."""
        seen, pending = {value}, [value]
        while pending:
            if (inputs := self._inputs_that_may_be_negative(pending.pop())) is None:
                return False
            new = set(inputs) - seen - self.non_negative
            seen |= new
            pending += new
        self.non_negative |= seen
        return True

    def _inputs_that_may_be_negative(self, value: ir.Value) -> Sequence[ir.Value] | None:
        """Values of which one must be negative for `value` to be. None if there are no such values."""
        if _number(value) >= 0:
            return ()
        if not _holds_floats(value):
            return None
        if (op := producer(value)) is None or op.name not in PRIMITIVES:
            return self.sources[value] or None
        operands = list(op.operands)
        is_even_power = op.name == "sw.pow" and _number(operands[1]) % 2 == 0
        is_square = op.name == "sw.mul" and operands[0] == operands[1]
        if op.name in _POSITIVE or op.name == "sw.abs" or is_even_power or is_square:
            return ()
        if op.name not in _KEEP_NON_NEGATIVE:
            return None
        return operands[:1] if op.name in ("sw.pow", "sw.cast") else list(filter(_holds_floats, operands))
