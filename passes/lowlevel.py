"""Builders for C-like code in the llvm dialect, over memory made of 8-byte words.

Types are named by one letter each: see `_TYPES`.
"""

from collections.abc import Callable, Sequence

from mlir import ir

from .base import run_upstream
from .emit import Operand, Val, const, create, integer, new_block, op, segments
from .walk import ancestors

_TYPES = {"p": "!llvm.ptr", "i": "i64", "w": "i32", "s": "i16", "b": "i1", "h": "f16", "f": "f32", "d": "f64"}
_ORDERINGS = {"relaxed": 2, "acquire": 4, "release": 5, "acq_rel": 6}
_UPDATES = {"exchange": 0, "add": 1}


def new_module(define_all: Callable[[], None]) -> ir.Module:
    """A new module with the definitions that `define_all` emits, lowered to the llvm dialect."""
    context = ir.Context(load_on_create_dialects=["arith", "llvm", "scf"])
    context.enable_multithreading(False)
    with context, ir.Location.unknown():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            define_all()
        run_upstream(module, "convert-scf-to-cf,convert-arith-to-llvm,convert-cf-to-llvm,reconcile-unrealized-casts")
    return module


def type_of(letter: str) -> ir.Type:
    return ir.Type.parse(_TYPES[letter])


def word(value: Operand) -> Val:
    """Converts a Python number or an `index` to i64. Any other value is returned unchanged."""
    if not isinstance(value, Val):
        return const(integer(64), value)
    return value.convert("arith.index_cast", integer(64)) if isinstance(value.type, ir.IndexType) else value


def null() -> Val:
    return op("llvm.mlir.zero", [], type_of("p"))


def _function(name: str, parameters: list[ir.Type], result: ir.Type | None) -> ir.Operation:
    signature = ir.Type.parse(f"!llvm.func<{result or 'void'} ({', '.join(map(str, parameters))})>")
    return create("llvm.func", regions=1, sym_name=name, function_type=signature)


def define(name: str, parameters: str, body: Callable[..., Val | None], linkage: str = "external") -> None:
    """Defines a function whose code `body(*arguments)` emits. It returns the value that `body` returns, if any."""
    types = [type_of(letter) for letter in parameters]
    function = _function(name, types, None)
    block = new_block(function, 0, types)
    with ir.InsertionPoint(block):
        result = body(*map(Val, block.arguments))
        create("llvm.return", [] if result is None else [result])
    if result is not None:
        typed = _function(name, types, result.type)
        function.attributes["function_type"] = typed.attributes["function_type"]
        typed.erase()
    function.attributes["linkage"] = ir.Attribute.parse(f"#llvm.linkage<{linkage}>")
    function.attributes["no_unwind"] = ir.UnitAttr.get()


def define_zeros(name: str, words: int, alignment: int) -> None:
    type_, linkage = ir.Type.parse(f"!llvm.array<{words} x i64>"), ir.Attribute.parse("#llvm.linkage<internal>")
    attributes = {"global_type": type_, "linkage": linkage, "value": ir.Attribute.parse("#llvm.zero")}
    create("llvm.mlir.global", [], [], 1, sym_name=name, alignment=alignment, **attributes)


def address_of(name: str) -> Val:
    return op("llvm.mlir.addressof", [], type_of("p"), global_name=ir.FlatSymbolRefAttr.get(name))


def call(name: str, *arguments: Operand, result: str = "") -> Val:
    """Calls a function, and declares it if necessary. Without a `result` type, the returned value is meaningless."""
    values, results = [word(argument) for argument in arguments], [type_of(letter) for letter in result]
    made = _call(values, results, callee=ir.FlatSymbolRefAttr.get(name))
    *_, module = ancestors(made)
    if name not in ir.SymbolTable(module):
        with ir.InsertionPoint.at_block_begin(module.regions[0].blocks[0]):
            _function(name, [value.type for value in values], next(iter(results), None))
    return Val(made.result) if result else null()


def call_address(function: Val, *arguments: Operand, result: str = "") -> list[Val]:
    made = _call([function, *map(word, arguments)], [type_of(letter) for letter in result])
    return [Val(value) for value in made.results]


def _call(operands: list[Val], results: list[ir.Type], **attributes: ir.Attribute) -> ir.Operation:
    sizes = {"operandSegmentSizes": segments(len(operands), 0), "op_bundle_sizes": segments()}
    return create("llvm.call", operands, results, 0, **sizes, **attributes)


def stack(words: Operand) -> Val:
    return op("llvm.alloca", [word(words)], type_of("p"), elem_type=integer(64))


def at(base: Val, words: Operand, bits: int = 64) -> Val:
    """The address of element number `words` of the array of `bits`-bit integers at `base`."""
    if isinstance(words, Val):
        operands, indices = [base, word(words)], segments(-(2**31))
    else:
        operands, indices = [base], segments(int(words))
    return op("llvm.getelementptr", operands, elem_type=integer(bits), rawConstantIndices=indices)


def _atomic(ordering: str) -> dict[str, int]:
    return {"ordering": _ORDERINGS[ordering], "alignment": 8} if ordering else {}


def load(base: Val, field: Operand, letter: str = "i", ordering: str = "") -> Val:
    return op("llvm.load", [at(base, field)], type_of(letter), **_atomic(ordering))


def store(value: Operand, base: Val, field: Operand, ordering: str = "") -> None:
    create("llvm.store", [word(value), at(base, field)], [], 0, **_atomic(ordering))


def update(kind: str, base: Val, field: int, value: Operand) -> Val:
    """An atomic `exchange` or `add`. Returns the old value."""
    operands = [at(base, field), word(value)]
    return op("llvm.atomicrmw", operands, integer(64), bin_op=_UPDATES[kind], ordering=_ORDERINGS["acq_rel"])


def compare_and_swap(base: Val, field: int, expected: int, new: int) -> Val:
    """Atomically replaces the word by `new` if it equals `expected`. Returns whether it did."""
    operands, pair = [at(base, field), word(expected), word(new)], ir.Type.parse("!llvm.struct<(i64, i1)>")
    orderings = {"success_ordering": _ORDERINGS["acq_rel"], "failure_ordering": _ORDERINGS["acquire"]}
    outcome = op("llvm.cmpxchg", operands, pair, **orderings)
    return op("llvm.extractvalue", [outcome], integer(1), position=ir.DenseI64ArrayAttr.get([1]))


def intrinsic(name: str, *arguments: Val, results: Sequence[ir.Type] = ()) -> ir.Operation:
    sizes = {"operandSegmentSizes": segments(len(arguments), 0), "op_bundle_sizes": segments()}
    return create("llvm.call_intrinsic", arguments, results, 0, intrin=name, **sizes)
