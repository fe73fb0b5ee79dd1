"""Checks the `sw.*` and `stepwell.*` attributes of an op against their declarations in attributes.py."""

import difflib

from mlir import ir

from .attributes import (
    ATTRIBUTES,
    FFT_LAYOUT,
    FFT_LENGTH,
    KERNEL,
    LONGEST,
    MIN_SHARED,
    PREFIXES,
    ROUTINE,
    TIED,
    Holder,
    Kind,
)
from .calls import FLAT_APPLY, PACK, find_symbol
from .primitive import RuleError, require
from .types import DTYPE_NAMES

_FUNCTIONS = ("func.func", "llvm.func")
_HOLDER_OF_OP = {
    **dict.fromkeys(_FUNCTIONS, Holder.FUNCTION),
    FLAT_APPLY: Holder.FLAT_APPLY,
    "scf.for": Holder.LOOP,
    "scf.while": Holder.LOOP,
    "scf.forall": Holder.FORALL,
    "linalg.generic": Holder.GENERIC,
    PACK: Holder.CAST,
}
_NEEDED_BY_ROUTINE = {"sort": (LONGEST,), "argsort": (LONGEST, TIED)}


def check_attributes(op: ir.Operation) -> None:
    """Raises `RuleError` for the first bad attribute on `op`, or on one of its arguments or results."""
    for name in op.attributes:
        if name.startswith(PREFIXES):
            _check(op, name, op.attributes[name], _holders_of_op(op))
            for other in _needed_with(name, op.attributes[name]):
                require(other in op.attributes, f"attribute '{name}' needs '{other}' too")
        elif name in ("arg_attrs", "res_attrs") and isinstance(op.attributes[name], ir.ArrayAttr):
            _check_signature(op, op.attributes[name], is_argument=name == "arg_attrs")


def _check_signature(op: ir.Operation, dictionaries: ir.ArrayAttr, is_argument: bool) -> None:
    types = dict(enumerate(_argument_types(op))) if is_argument else {}
    for position, dictionary in enumerate(dictionaries):
        for named in dictionary if isinstance(dictionary, ir.DictAttr) else ():
            if named.name.startswith(PREFIXES):
                type_, place = types.get(position), f" of {'argument' if is_argument else 'result'} {position}"
                _check(op, named.name, named.attr, _holders_of_argument(type_), place, type_)


def _check(
    op: ir.Operation,
    name: str,
    value: ir.Attribute,
    holders: set[Holder],
    place: str = "",
    argument_type: ir.Type | None = None,
) -> None:
    """`holders` are all that the attribute's carrier counts as, and `place` names an argument or result in messages."""
    subject = f"attribute '{name}'{place}"
    if (declared := ATTRIBUTES.get(name)) is None:
        raise RuleError(f"{subject} is unknown{_suggestion(name)}")
    allowed = " or ".join(holder.value for holder in declared.holders)
    require(holders.intersection(declared.holders), f"{subject} belongs on {allowed}")
    expected = declared.kind.value if isinstance(declared.kind, Kind) else "one of " + ", ".join(declared.kind)
    require(_is_of_kind(value, declared.kind, op, argument_type), f"{subject} must be {expected}")


def _suggestion(name: str) -> str:
    """Compares names without their prefixes, so that a right name with the wrong prefix is found too."""
    by_stem = {known.partition(".")[2]: known for known in ATTRIBUTES}
    nearest = difflib.get_close_matches(name.partition(".")[2], by_stem, n=1)
    return f"; did you mean '{by_stem[nearest[0]]}'?" if nearest else ""


def _holders_of_op(op: ir.Operation) -> set[Holder]:
    if op.name in _FUNCTIONS and not op.regions[0].blocks:
        return {Holder.FUNCTION, Holder.DECLARATION}
    if op.name.startswith("math."):
        return {Holder.MATH}
    return {_HOLDER_OF_OP[op.name]} if op.name in _HOLDER_OF_OP else set()


def _holders_of_argument(type_: ir.Type | None) -> set[Holder]:
    if isinstance(type_, ir.MemRefType):
        return {Holder.SHAPED_ARGUMENT, Holder.BUFFER_ARGUMENT}
    return {Holder.SHAPED_ARGUMENT} if isinstance(type_, ir.RankedTensorType) else set()


def _needed_with(name: str, value: ir.Attribute) -> tuple[str, ...]:
    if name == FFT_LAYOUT:
        return (FFT_LENGTH,)
    if name == ROUTINE:
        return _NEEDED_BY_ROUTINE.get(value.value, ())
    return (MIN_SHARED,) if name == KERNEL else ()


def _is_of_kind(
    value: ir.Attribute, kind: Kind | tuple[str, ...], op: ir.Operation, argument_type: ir.Type | None
) -> bool:
    match kind:
        case Kind.FLAG:
            # Passes only test whether a flag is present, so `false` would act as true.
            return isinstance(value, ir.UnitAttr) or (isinstance(value, ir.BoolAttr) and value.value)
        case Kind.INTEGER:
            return isinstance(value, ir.IntegerAttr)
        case Kind.POSITIVE:
            return isinstance(value, ir.IntegerAttr) and value.value > 0
        case Kind.STRING:
            return isinstance(value, ir.StringAttr)
        case Kind.DTYPE:
            return isinstance(value, ir.StringAttr) and value.value in DTYPE_NAMES
        case Kind.FUNCTION:
            symbol = find_symbol(op, value.value) if isinstance(value, ir.FlatSymbolRefAttr) else None
            return symbol is not None and symbol.name in _FUNCTIONS
        case Kind.SIZE_ARGUMENTS:
            assert argument_type is not None
            integers = _i64_arguments(op)
            return (
                isinstance(value, ir.ArrayAttr)
                and len(value) == sum(map(argument_type.is_dynamic_dim, range(argument_type.rank)))
                and all(isinstance(size, ir.IntegerAttr) and size.value in integers for size in value)
            )
        case Kind.POLYNOMIAL:
            integers = _i64_arguments(op)
            return isinstance(value, ir.ArrayAttr) and all(
                isinstance(term, ir.DenseI64ArrayAttr) and len(term) > 0 and integers.issuperset(list(term)[1:])
                for term in value
            )
    return isinstance(value, ir.StringAttr) and value.value in kind


def _argument_types(op: ir.Operation) -> list[ir.Type]:
    """Empty unless `op` is a `func.func`: no other op's arguments take our attributes."""
    return list(op.attributes["function_type"].value.inputs) if op.name == "func.func" else []


def _i64_arguments(function: ir.Operation) -> set[int]:
    i64 = ir.IntegerType.get_signless(64, function.context)
    return {position for position, type_ in enumerate(_argument_types(function)) if type_ == i64}
