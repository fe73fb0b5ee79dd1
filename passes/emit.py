"""Builds upstream ops at the current insertion point, with Python's operators for arithmetic.

Ops are made by name: importing the generated classes of these dialects would cost more than a small compile.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from mlir import ir

from ..dialects.attributes import MIN_SHARED
from .walk import redirect_uses, uses_of

Operand: TypeAlias = "Val | int | float"

INT_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
FLOAT_PREDICATES = (
    *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
    *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
)


def integer(bits: int) -> ir.Type:
    return ir.IntegerType.get_signless(bits)


def index() -> ir.Type:
    return ir.IndexType.get()


def pointer() -> ir.Type:
    return ir.Type.parse("!llvm.ptr")


def element_of(type_: ir.Type) -> ir.Type:
    return type_.element_type if isinstance(type_, ir.ShapedType) else type_


def like(type_: ir.Type, element: ir.Type) -> ir.Type:
    """A vector of `element` with the shape of `type_`, or `element` itself if `type_` is not a vector."""
    return ir.VectorType.get(type_.shape, element) if isinstance(type_, ir.VectorType) else element


def attribute(value: Any) -> ir.Attribute:
    if isinstance(value, bool):
        return ir.BoolAttr.get(value)
    if isinstance(value, int):
        return ir.IntegerAttr.get(integer(64), value)
    if isinstance(value, str):
        return ir.StringAttr.get(value)
    if isinstance(value, list | tuple):
        return ir.ArrayAttr.get([attribute(item) for item in value])
    return ir.TypeAttr.get(value) if isinstance(value, ir.Type) else value


def create(
    name: str, /, operands: Sequence[Any] = (), results: Sequence[ir.Type] = (), regions: int = 0, **attributes: Any
) -> ir.Operation:
    """Creates an op by name. Operands are `Val`s or `ir.Value`s; attributes may be given as Python values."""
    values = [operand.value if isinstance(operand, Val) else operand for operand in operands]
    converted = {key: attribute(value) for key, value in attributes.items()}
    return ir.Operation.create(name, list(results), values, converted, regions=regions).operation


def op(name: str, /, operands: Sequence[Any], result: ir.Type | None = None, **attributes: Any) -> "Val":
    """An op with one result, by default of its first operand's type."""
    return Val(create(name, operands, [operands[0].type if result is None else result], **attributes).result)


def segments(*sizes: int) -> ir.Attribute:
    return ir.DenseI32ArrayAttr.get(list(sizes))


def const(type_: ir.Type, value: float) -> "Val":
    """A scalar or splat constant. Integers wrap to the type's width."""
    element = element_of(type_)
    if isinstance(element, ir.FloatType):
        scalar = ir.FloatAttr.get(element, float(value))
    else:
        half = 1 << (min(element.width, 64) if isinstance(element, ir.IntegerType) else 64) - 1
        scalar = ir.IntegerAttr.get(element, (int(value) + half) % (2 * half) - half)
    literal = scalar if element == type_ else ir.DenseElementsAttr.get_splat(type_, scalar)
    return op("arith.constant", [], type_, value=literal)


def _arithmetic(on_floats: str, on_integers: str, swapped: bool = False) -> Callable[["Val", Operand], "Val"]:
    def apply(self: "Val", other: Operand) -> "Val":
        operands = [self, self.lift(other)]
        return op(f"arith.{on_floats if self.is_float else on_integers}", operands[::-1] if swapped else operands)

    return apply


def _comparison(on_floats: str, on_integers: str) -> Callable[["Val", Operand], "Val"]:
    return lambda self, other: self.compare(on_floats if self.is_float else on_integers, other)


class Val:
    """A scalar or vector value. Integer operators are signed; `/` and `%` round toward zero, as in C."""

    __slots__ = ("type", "value")

    def __init__(self, value: ir.Value) -> None:
        self.value = value
        self.type = value.type

    @property
    def is_float(self) -> bool:
        return isinstance(element_of(self.type), ir.FloatType)

    def lift(self, other: Operand) -> "Val":
        return other if isinstance(other, Val) else const(self.type, other)

    def compare(self, predicate: str, other: Operand) -> "Val":
        name, predicates = ("arith.cmpf", FLOAT_PREDICATES) if self.is_float else ("arith.cmpi", INT_PREDICATES)
        return op(name, [self, self.lift(other)], like(self.type, integer(1)), predicate=predicates.index(predicate))

    def convert(self, name: str, element: ir.Type) -> "Val":
        """A conversion such as `arith.sitofp` or `arith.bitcast`, lane by lane."""
        return op(name, [self], like(self.type, element))

    def __neg__(self) -> "Val":
        return op("arith.negf", [self]) if self.is_float else 0 - self

    def __invert__(self) -> "Val":
        return self ^ -1

    def __bool__(self) -> bool:
        raise TypeError("an IR value has no truth value at compile time; use emit.select or emit.if_else")

    __add__ = __radd__ = _arithmetic("addf", "addi")
    __mul__ = __rmul__ = _arithmetic("mulf", "muli")
    __sub__, __rsub__ = _arithmetic("subf", "subi"), _arithmetic("subf", "subi", swapped=True)
    __truediv__, __rtruediv__ = _arithmetic("divf", "divsi"), _arithmetic("divf", "divsi", swapped=True)
    __mod__ = _arithmetic("remf", "remsi")
    __and__ = __rand__ = _arithmetic("", "andi")
    __or__ = __ror__ = _arithmetic("", "ori")
    __xor__ = _arithmetic("", "xori")
    __lshift__, __rshift__ = _arithmetic("", "shli"), _arithmetic("", "shrsi")
    __lt__, __le__ = _comparison("olt", "slt"), _comparison("ole", "sle")
    __gt__, __ge__ = _comparison("ogt", "sgt"), _comparison("oge", "sge")
    eq, ne = _comparison("oeq", "eq"), _comparison("une", "ne")
    min, max = _arithmetic("minimumf", "minsi"), _arithmetic("maximumf", "maxsi")


def select(condition: Val, then: Operand, otherwise: Operand) -> Val:
    """At least one of the two choices is a `Val`."""
    typed = then if isinstance(then, Val) else otherwise
    assert isinstance(typed, Val)
    return op("arith.select", [condition, typed.lift(then), typed.lift(otherwise)], typed.type)


def as_index(value: Operand) -> Val:
    if not isinstance(value, Val):
        return const(index(), value)
    return value if element_of(value.type) == index() else value.convert("arith.index_cast", index())


def new_block(holder: ir.Operation, region: int, types: Sequence[ir.Type] = ()) -> ir.Block:
    return ir.Block.create_at_start(holder.regions[region], list(types), [ir.Location.current] * len(types))


def alloc(element: ir.Type, length: Operand) -> Val:
    """A new `memref<?xT>`."""
    type_ = ir.MemRefType.get([ir.ShapedType.get_dynamic_size()], element)
    return op("memref.alloc", [as_index(length)], type_, operandSegmentSizes=segments(1, 0))


def for_loop(
    start: Operand,
    stop: Operand,
    step: Operand,
    carried: Sequence[Val],
    body: Callable[..., Sequence[Val] | None],
    keep_type: bool = False,
) -> list[Val]:
    """`scf.for`. `body(i, *carried)` returns the next carried values.

    The bounds are converted to `index`, except with `keep_type`, which takes `Val`s of any one integer type.
    """
    bounds = [bound if keep_type and isinstance(bound, Val) else as_index(bound) for bound in (start, stop, step)]
    types = [value.type for value in carried]
    loop = create("scf.for", [*bounds, *carried], types, regions=1)
    block = new_block(loop, 0, [bounds[0].type, *types])
    with ir.InsertionPoint(block):
        create("scf.yield", body(*map(Val, block.arguments)) or ())
    return [Val(result) for result in loop.results]


def forall(tasks: Val | int, min_shared: int) -> ir.Operation:
    """An empty `scf.forall`. It runs on several threads only if it has at least `min_shared` tasks."""
    bound = [tasks] if isinstance(tasks, Val) else []
    limits = {"LowerBound": 0, "UpperBound": ir.ShapedType.get_dynamic_size() if bound else tasks, "Step": 1}
    attributes = {f"static{name}": ir.DenseI64ArrayAttr.get([limit]) for name, limit in limits.items()}
    attributes |= {"operandSegmentSizes": segments(0, len(bound), 0, 0), MIN_SHARED: attribute(min_shared)}
    loop = create("scf.forall", bound, [], 1, **attributes)
    with ir.InsertionPoint(new_block(loop, 0, [index()])):
        new_block(create("scf.forall.in_parallel", regions=1), 0)
    return loop


def do_while(
    carried: Sequence[Val],
    body: Callable[..., tuple[Val, Sequence[Val]]],
    after: Callable[..., Sequence[Val]] = lambda *values: values,
) -> list[Val]:
    """`scf.while`. `body(*carried)` returns whether to continue, and the next values.

    If the loop continues, `after` may update those values first.
    """
    types = [value.type for value in carried]
    loop = create("scf.while", carried, types, regions=2)
    with ir.InsertionPoint(block := new_block(loop, 0, types)):
        continues, values = body(*map(Val, block.arguments))
        create("scf.condition", [continues, *values])
    with ir.InsertionPoint(block := new_block(loop, 1, types)):
        create("scf.yield", after(*map(Val, block.arguments)))
    return [Val(result) for result in loop.results]


def while_loop(carried: Sequence[Val], condition: Callable[..., Val], body: Callable[..., Sequence[Val]]) -> list[Val]:
    return do_while(carried, lambda *values: (condition(*values), values), body)


def strip_mine(loop: ir.Operation, span: Callable[[], Val], finish: Callable[[Val], Sequence[ir.Value]]) -> None:
    """Wrap an `scf.for` in an outer loop that runs it in strips, each covering at most `span()` of its range.

    `finish(length)` emits the rest of a strip after the inner loop, and returns the values to carry to the next.
    """
    start, stop, step, *initial = map(Val, loop.operands)
    uses = [uses_of(result) for result in loop.results]

    def strip(first: Val, *carried: Val) -> list[Val]:
        length = op("arith.minui", [stop - first, span()])
        end = first + length
        ir.InsertionPoint.current.insert(loop.detach_from_parent())
        for number, value in enumerate([first, end, step, *carried]):
            loop.operands[number] = value.value
        return [end, *map(Val, finish(length))]

    with ir.InsertionPoint(loop), loop.location:
        _, *results = while_loop([start, *initial], lambda first, *_: first < stop, strip)
    for old_uses, result in zip(uses, results, strict=True):
        redirect_uses(old_uses, result.value)


def if_else(
    condition: Val,
    then: Callable[[], Sequence[Val] | None],
    otherwise: Callable[[], Sequence[Val] | None] = lambda: None,
    results: Sequence[ir.Type] = (),
) -> list[Val]:
    branch = create("scf.if", [condition], results, regions=2)
    for region, arm in enumerate((then, otherwise)):
        with ir.InsertionPoint(new_block(branch, region)):
            create("scf.yield", arm() or ())
    return [Val(result) for result in branch.results]


def function(
    name: str, inputs: Sequence[ir.Type], results: Sequence[ir.Type] = (), private: bool = False, **attributes: Any
) -> ir.Operation:
    """A `func.func` declaration; `new_block(function, 0, inputs)` gives it a body."""
    if private:
        attributes["sym_visibility"] = "private"
    signature = ir.FunctionType.get(list(inputs), list(results))
    return create("func.func", regions=1, sym_name=name, function_type=signature, **attributes)


def call(name: str, arguments: Sequence[Any], results: Sequence[ir.Type] = ()) -> list[Val]:
    made = create("func.call", arguments, results, callee=ir.FlatSymbolRefAttr.get(name))
    return [Val(result) for result in made.results]


def declare_once(
    module: ir.Module | ir.Operation, name: str, inputs: Sequence[ir.Type], results: Sequence[ir.Type]
) -> None:
    if name not in ir.SymbolTable(module.operation):
        with ir.InsertionPoint.at_block_begin(module.operation.regions[0].blocks[0]):
            function(name, inputs, results, private=True)
