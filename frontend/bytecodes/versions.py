"""All that differs between the bytecodes of Python 3.11 to 3.14.

Each native instruction becomes a few version-independent operations. The stack has its native layout between
instructions, so that Python can take over at any of them.
"""

import dis
import operator
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any, NamedTuple

_VERSION = sys.version_info[:2]

Operation = tuple[str, Any]


class Handler(NamedTuple):
    target: int
    depth: int
    pushes_offset: bool


@dataclass(frozen=True)
class Instruction:
    """`effects` is the change in the stack's depth on going to the next instruction, and on going to `target`."""

    operations: tuple[Operation, ...]
    line: int
    native_index: int
    target: int | None = None
    handler: Handler | None = None
    effects: tuple[int, int] = (0, 0)


def slot_names(code: CodeType) -> tuple[str, ...]:
    """A frame's variables in order: locals, cells, free variables."""
    return (*code.co_varnames, *(name for name in code.co_cellvars if name not in code.co_varnames), *code.co_freevars)


def _takes_an_iterator(code: CodeType) -> bool:
    # In 3.13.4 alone, a generator expression is given the iterable.
    return code.co_varnames[:1] == (".0",) and sys.version_info[:3] != (3, 13, 4)


def decode(code: CodeType) -> list[Instruction]:
    groups: list[tuple[int, list[dis.Instruction]]] = []
    positions: dict[int, int] = {}
    native_index, continues = 0, False
    for native in dis.get_instructions(code):
        positions[native.offset] = len(groups) - continues
        if native.opname == "EXTENDED_ARG":
            continue
        if not continues:
            groups.append((native_index, []))
        groups[-1][1].append(native)
        native_index, continues = native_index + 1, native.opname in ("KW_NAMES", "PRECALL")
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    instructions: list[Instruction] = []
    line = code.co_firstlineno
    for native_index, group in groups:
        last = group[-1]
        line = (last.positions and last.positions.lineno) or line
        entry = next((entry for entry in entries if entry.start <= last.offset < entry.end), None)
        handler = entry and Handler(positions[entry.target], entry.depth, entry.lasti)
        target = positions[last.argval] if last.opcode in dis.hasjrel else None
        effects = [sum(dis.stack_effect(n.opcode, n.arg, jump=jump) for n in group) for jump in (False, True)]
        if last.opname == "FOR_ITER":
            # An exhausted iterator is popped by the instructions at the target, which count as part of the jump.
            target, effects[1] = positions[last.argval] + {(3, 11): 0, (3, 12): 1}.get(_VERSION, 2), -1
        keywords = code.co_consts[group[0].arg or 0] if group[0].opname == "KW_NAMES" else ()
        operations = (("call", (last.arg, keywords)),) if last.opname == "CALL" else tuple(_translate(last))
        if last.opname == "GET_ITER" and _takes_an_iterator(code) and instructions[-1].operations == (("load", 0),):
            # Some releases of 3.13 call `iter` again on the iterator that a generator expression was given.
            operations = ()
        instructions.append(Instruction(operations, line, native_index, target, handler, (effects[0], effects[1])))
    return instructions


def _apply(function: Any, *order: int) -> Operation:
    """An operation that pops arguments and pushes `function`'s result.

    `order` gives each argument's position among the popped values. A string names a function of
    `capture/callees/polyfills.py`.
    """
    return "apply", (function, order)


_POP, _NULL, _NOT = ("pop", None), ("null", None), _apply(operator.not_, 0)
_SET_ITEM, _GET_ATTRIBUTE = _apply(operator.setitem, 1, 2, 0), _apply(getattr, 0, 1)

_BINARY_NAMES = {
    **{"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod", "**": "pow", "@": "matmul"},
    **{"<<": "lshift", ">>": "rshift", "&": "and", "|": "or", "^": "xor"},
}
_OPERATOR_NAMES = {
    **_BINARY_NAMES,
    **{f"{symbol}=": f"i{name}" for symbol, name in _BINARY_NAMES.items()},
    **{"<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">": "gt", ">=": "ge", "[]": "getitem"},
}

_FIXED: dict[str, tuple[Operation, ...]] = {
    **dict.fromkeys(["NOP", "NOT_TAKEN", "RESUME", "COPY_FREE_VARS"], ()),
    **dict.fromkeys(["POP_TOP", "POP_ITER"], (_POP,)),
    **dict.fromkeys(["JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"], (("jump", None),)),
    **dict.fromkeys(["GET_ITER", "GET_YIELD_FROM_ITER"], (_apply(iter, 0),)),
    **dict.fromkeys(["UNARY_POSITIVE", "INTRINSIC_UNARY_POSITIVE"], (_apply(operator.pos, 0),)),
    **dict.fromkeys(["LIST_TO_TUPLE", "INTRINSIC_LIST_TO_TUPLE"], (_apply(tuple, 0),)),
    "INTRINSIC_STOPITERATION_ERROR": (),
    "PUSH_NULL": (_NULL,),
    "UNARY_NEGATIVE": (_apply(operator.neg, 0),),
    "UNARY_INVERT": (_apply(operator.invert, 0),),
    "UNARY_NOT": (_NOT,),
    "TO_BOOL": (_apply(operator.truth, 0),),
    "BINARY_SUBSCR": (_apply(operator.getitem, 0, 1),),
    "BINARY_SLICE": (_apply(slice, 0, 1), _apply(operator.getitem, 0, 1)),
    "STORE_SUBSCR": (_SET_ITEM, _POP),
    "STORE_SLICE": (_apply(slice, 0, 1), _SET_ITEM, _POP),
    "DELETE_SUBSCR": (_apply(operator.delitem, 0, 1), _POP),
    "GET_LEN": (("copy", 1), _apply(len, 0)),
    "MATCH_MAPPING": (("copy", 1), ("has_type_flag", 1 << 6)),
    "MATCH_SEQUENCE": (("copy", 1), ("has_type_flag", 1 << 5)),
    "MATCH_KEYS": (("copy", 2), ("copy", 2), _apply("match_keys", 0, 1)),
    "FORMAT_SIMPLE": (_apply(format, 0),),
    "FORMAT_WITH_SPEC": (_apply(format, 0, 1),),
    "LOAD_ASSERTION_ERROR": (("constant", AssertionError),),
    "BEFORE_WITH": (
        *(("copy", 1), ("special", "__exit__"), ("swap", 2)),
        *(("special", "__enter__"), _NULL, ("call", (0, ()))),
    ),
    "WITH_EXCEPT_START": (("exit_with_error", 2 if _VERSION >= (3, 14) else 1),),
    "PUSH_EXC_INFO": (("begin_handling", None),),
    "POP_EXCEPT": (("end_handling", None),),
    "CHECK_EXC_MATCH": (("copy", 2), ("swap", 2), _apply(isinstance, 0, 1)),
    "RERAISE": (("raise", 1),),
    "RETURN_VALUE": (("return", None),),
    "RETURN_GENERATOR": (("constant", None),),
    "YIELD_VALUE": (("yield", None),),
    "SEND": (("send", _VERSION >= (3, 12)),),
    "END_SEND": (("swap", 2), _POP),
    "FOR_ITER": (("for_iter", None),),
    "JUMP_IF_TRUE_OR_POP": (("jump_if", (True, True)),),
    "JUMP_IF_FALSE_OR_POP": (("jump_if", (False, True)),),
}

_WITH_NUMBER = {
    **dict.fromkeys(["LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW", "LOAD_CLOSURE"], "load"),
    **{"STORE_FAST": "store", "DELETE_FAST": "delete", "LOAD_FAST_AND_CLEAR": "take", "MAKE_CELL": "make_cell"},
    **{"LOAD_DEREF": "load_cell", "STORE_DEREF": "store_cell", "DELETE_DEREF": "delete_cell"},
    **{"COPY": "copy", "SWAP": "swap", "RAISE_VARARGS": "raise", "BUILD_STRING": "build_string"},
    **{"BUILD_TUPLE": "build_tuple", "BUILD_MAP": "build_dict", "BUILD_CONST_KEY_MAP": "build_keyed_dict"},
}
_WITH_VALUE = {
    **{"LOAD_CONST": "constant", "LOAD_SMALL_INT": "constant", "IMPORT_NAME": "import"},
    **{"STORE_GLOBAL": "store_global", "DELETE_GLOBAL": "delete_global"},
}
_PAIRS = {
    **dict.fromkeys(["LOAD_FAST_LOAD_FAST", "LOAD_FAST_BORROW_LOAD_FAST_BORROW"], ("load", "load")),
    **{"STORE_FAST_LOAD_FAST": ("store", "load"), "STORE_FAST_STORE_FAST": ("store", "store")},
}
_ADDERS = {
    **{"LIST_APPEND": (list.append, 1), "LIST_EXTEND": (list.extend, 1), "SET_ADD": (set.add, 1)},
    **{"SET_UPDATE": (set.update, 1), "MAP_ADD": (operator.setitem, 2)},
    **{"DICT_UPDATE": ("update_from_mapping", 1), "DICT_MERGE": ("merge_keywords", 1)},
}
_FUNCTION_PARTS = {1: "defaults", 2: "kwdefaults", 4: "annotations", 8: "closure", 16: "annotations"}
_CONVERSIONS = {1: str, 2: repr, 3: ascii}


def _with_null(*operations: Operation) -> tuple[Operation, ...]:
    """Load a callable, and the empty stack slot for `self` that a call expects beside it."""
    return (*operations, _NULL) if _VERSION >= (3, 13) else (*operations, _NULL, ("swap", 2))


def _translate(native: dis.Instruction) -> Iterator[Operation]:
    name, number, value = native.opname, native.arg or 0, native.argval
    name = native.argrepr if name == "CALL_INTRINSIC_1" else name
    if name in _FIXED:
        yield from _FIXED[name]
    elif name in _WITH_NUMBER:
        yield _WITH_NUMBER[name], number
    elif name in _WITH_VALUE:
        yield _WITH_VALUE[name], value
    elif name in _PAIRS:
        yield from zip(_PAIRS[name], divmod(number, 16), strict=True)
    elif name in _ADDERS:
        yield "add_to", (number, *_ADDERS[name])
    elif name.startswith("POP_JUMP"):
        if name.endswith("NONE"):
            yield from (("constant", None), _apply(operator.is_, 0, 1))
        yield "jump_if", (not name.endswith(("FALSE", "NOT_NONE")), False)
    else:
        yield from _translate_rest(name, number, value, native.argrepr)


def _translate_rest(name: str, number: int, value: Any, text: str) -> tuple[Operation, ...]:
    match name:
        case "BINARY_OP" | "COMPARE_OP":
            symbol = text.removeprefix("bool(").removesuffix(")")
            binary = _apply(getattr(operator, f"__{_OPERATOR_NAMES[symbol]}__"), 0, 1)
            return (binary,) if symbol == text else (binary, _apply(operator.truth, 0))
        case "IS_OP":
            return (_apply(operator.is_, 0, 1), *[_NOT] * number)
        case "CONTAINS_OP":
            return (_apply(operator.contains, 1, 0), *[_NOT] * number)
        case "LOAD_GLOBAL":
            return _with_null(("load_global", value)) if number & 1 else (("load_global", value),)
        case "LOAD_ATTR" | "LOAD_METHOD":
            is_method = name == "LOAD_METHOD" or (_VERSION >= (3, 12) and number & 1)
            load = ("constant", value), _GET_ATTRIBUTE
            return _with_null(*load) if is_method else load
        case "LOAD_SUPER_ATTR":
            parent = _NULL, ("swap", 3), ("swap", 2), ("call", (2, ())), ("constant", value), _GET_ATTRIBUTE
            return _with_null(*parent) if number & 1 else parent
        case "LOAD_SPECIAL" if number < 2:
            return ("special", text), _NULL
        case "LOAD_COMMON_CONSTANT":
            # The others only select an inlined form of `tuple`, `all` or `any`. The general call does the same.
            return (("constant", {0: AssertionError, 1: NotImplementedError}.get(number)),)
        case "STORE_ATTR":
            return ("constant", value), _apply(setattr, 1, 2, 0), _POP
        case "DELETE_ATTR":
            return ("constant", value), _apply(delattr, 0, 1), _POP
        case "IMPORT_FROM":
            return ("copy", 1), ("constant", value), _GET_ATTRIBUTE
        case "RETURN_CONST":
            return ("constant", value), ("return", None)
        case "BUILD_LIST" | "BUILD_SET":
            return ("build_tuple", number), _apply(list if name == "BUILD_LIST" else set, 0)
        case "BUILD_SLICE":
            return (_apply(slice, *range(number)),)
        case "UNPACK_SEQUENCE":
            return (("unpack", (number, None)),)
        case "UNPACK_EX":
            return (("unpack", (number & 0xFF, number >> 8)),)
        case "CALL_KW":
            return (("call", (number, None)),)
        case "CALL_FUNCTION_EX":
            return (("call_unpacked", _VERSION >= (3, 14) or bool(number & 1)),)
        case "MAKE_FUNCTION" | "SET_FUNCTION_ATTRIBUTE":
            parts = [("function_part", part) for flag, part in reversed(_FUNCTION_PARTS.items()) if number & flag]
            return (("make_function", None), *parts) if name == "MAKE_FUNCTION" else tuple(parts)
        case "MATCH_CLASS":
            return ("constant", number), _apply("match_class", 0, 1, 2, 3)
        case "CONVERT_VALUE":
            return (_apply(_CONVERSIONS[number], 0),)
        case "FORMAT_VALUE":
            spec = [] if number & 4 else [("constant", "")]
            convert = [("swap", 2), _apply(_CONVERSIONS[number & 3], 0), ("swap", 2)] if number & 3 else []
            return (*spec, *convert, _apply(format, 0, 1))
    return (("unsupported", name),)


# The rest is for generating bytecode with the `bytecode` package. An instruction is (name, argument) or (name,).

Native = tuple[Any, ...]

# Generated code moves the stack into variables and back, so the stack must own its references.
OWNING = {"LOAD_FAST_BORROW": "LOAD_FAST", "LOAD_FAST_BORROW_LOAD_FAST_BORROW": "LOAD_FAST_LOAD_FAST"}
LOAD_CELL = "LOAD_FAST" if _VERSION >= (3, 13) else "LOAD_CLOSURE"
JUMP_IF_FALSE = "POP_JUMP_IF_FALSE" if _VERSION >= (3, 12) else "POP_JUMP_FORWARD_IF_FALSE"


def load_attribute(name: str) -> Native:
    return "LOAD_ATTR", (False, name) if _VERSION >= (3, 12) else name


def native_call(function: Any, argument: list[Native]) -> list[Native]:
    """Call a constant with the one value that `argument` pushes."""
    callee: list[Native] = [("LOAD_CONST", function), ("PUSH_NULL",)]
    before = [("PRECALL", 1)] if _VERSION == (3, 11) else []
    return [*(callee if _VERSION >= (3, 13) else reversed(callee)), *argument, *before, ("CALL", 1)]
