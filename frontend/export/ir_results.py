"""The results of a function in IR, as a plan's outputs. The caller allocates those whose sizes it can work out."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from mlir import ir

from ...dialects.builder import checked_type
from ...passes import emit
from ...passes.analysis.shapes import shape_of
from ...passes.folding import constant_of
from ...passes.sw.terms import Term, product
from ...passes.sw.views import View
from ...passes.walk import body_of, producer, set_signature, terminator_of
from ...runtime import plan
from ..tracing.finished.result_plan import slot_type

# A boolean is 0 or 1. A division is by a positive constant, and rounds toward zero.
_QUOTIENT = "(max({0}, 0) // {1} - max(0 - {0}, 0) // {1})"
_ON_INTEGERS = {
    "sw.add": "({0} + {1})",
    "sw.sub": "({0} - {1})",
    "sw.mul": "({0} * {1})",
    "sw.min": "min({0}, {1})",
    "sw.max": "max({0}, {1})",
    "sw.div": _QUOTIENT,
    "sw.rem": f"({{0}} - {_QUOTIENT} * {{1}})",
    "sw.select": "({2} + {0} * ({1} - {2}))",
    "sw.cast": "{0}",
}
_ON_BOOLEANS = {"sw.and": "min({0}, {1})", "sw.or": "max({0}, {1})", "sw.xor": "(({0} + {1}) % 2)"}
_COMPARISONS = {
    "lt": "min(max({1} - {0}, 0), 1)",
    "gt": "min(max({0} - {1}, 0), 1)",
    "le": "min(max({1} - {0} + 1, 0), 1)",
    "ge": "min(max({0} - {1} + 1, 0), 1)",
    "ne": "min(max({0} - {1}, {1} - {0}), 1)",
    "eq": "max(1 - max({0} - {1}, {1} - {0}), 0)",
}
_MAX_CHARACTERS = 2000


@dataclass
class Results:
    """`sources` has the expression for each argument. `types` are those of the native results."""

    sources: Mapping[ir.Value, str]
    allocations: list[plan.Allocation] = field(default_factory=list)
    types: list[str] = field(default_factory=list)
    outputs: list[plan.Output] = field(default_factory=list)
    returned: list[ir.Value] = field(default_factory=list)

    def add_all(self, function: ir.Operation) -> bool:
        """Returns whether it has changed the function, to return a buffer in place of a tensor."""
        end = terminator_of(block := body_of(function))
        with ir.InsertionPoint(end), end.location:
            self.outputs += map(self._output, end.operands)
            if is_changed := self.returned != list(end.operands):
                emit.create("func.return", self.returned)
        if is_changed:
            end.erase()
            set_signature(function, block.arguments.types, [value.type for value in self.returned])
        return is_changed

    def _output(self, value: ir.Value) -> plan.Output:
        dtype, shape = checked_type(value).dtype, shape_of(value)
        if not shape:
            return plan.Scalar(dtype, False, (self._native(value),))
        sizes = tuple(filter(None, (str(size) if isinstance(size, int) else self._expression(size) for size in shape)))
        if len(sizes) == len(shape):
            self.returned.append(value)
            self.allocations.append(plan.Allocation(dtype, sizes, tuple(range(len(shape)))))
            return plan.Named(f"o{len(self.allocations) - 1}")
        x = Term.of(value)
        (view := View.new(x.shape, dtype)).write(x)
        length, *layout = (
            str(size) if isinstance(size, int) else f"r{self._native(size.value)}"
            for size in (product(x.shape), *x.shape, *view.strides)
        )
        memory = plan.Returned(self._native(view.buffer), "-1", length, dtype)
        return plan.View(memory, dtype, tuple(layout[: x.rank]), tuple(layout[x.rank :]), "0", True, True)

    def _native(self, value: ir.Value) -> int:
        self.returned.append(value)
        self.types.append(slot_type(value.type))
        return len(self.types) - 1

    def _expression(self, value: ir.Value) -> str | None:
        """In the language of `runtime/expressions.py`, if the value follows from the arguments."""
        if str(value.type) not in ("i1", "i64", "ui64"):
            return None
        if (number := constant_of(value)) is not None:
            return str(int(number))
        if (op := producer(value)) is None:
            return self.sources.get(value) if str(value.type) == "i64" else None
        if (form := _form(op)) is None or None in (parts := list(map(self._expression, op.operands))):
            return None
        return text if len(text := form.format(*parts)) <= _MAX_CHARACTERS else None


def _form(op: ir.Operation) -> str | None:
    if op.name == "sw.compare":
        return _COMPARISONS[op.attributes["predicate"].value]
    if op.name in ("sw.div", "sw.rem") and (constant_of(op.operands[1]) or 0) <= 0:
        return None
    return (_ON_BOOLEANS if str(op.results[0].type) == "i1" else _ON_INTEGERS).get(op.name)
