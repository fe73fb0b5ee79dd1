"""Makes a `gpu.func` of what one thread does, and the `gpu.launch_func` that runs it. Equal kernels become one."""

from collections.abc import Callable, Sequence

from mlir import ir

from ...runtime.cuda.abi import MAX_THREADS
from .. import emit
from ..analysis.polynomial import Size
from ..emit import Operand, Val
from ..nests.emitter import ScalarEmitter
from ..nests.expr import ceil_quotient
from ..walk import (
    body_of,
    captured_values,
    deduplicate,
    is_constant,
    ops_in,
    remap_operands,
    remove_unused,
    set_signature,
)

WARP = 32
THREADS = 256  # Per block, unless a schedule chooses otherwise.
# The widest load or store of one instruction, and so the alignment of shared arrays.
VECTOR_BYTES = 16
# Roughly the number of blocks that fills a large GPU.
ENOUGH_BLOCKS = 1024
# The hardware's `exp2` of a float32. It is within 2 ulp, and flushes subnormals to zero.
FAST_EXP2 = "llvm.nvvm.ex2.approx.ftz.f32"

_MODULE = "kernels"
_SHARED_SPACE = 3


def load_dialects() -> None:
    for name in ("gpu", "nvgpu", "nvvm"):
        ir.Context.current.get_dialect_descriptor(name)


def kernel_modules(module: ir.Module) -> list[ir.Operation]:
    return [op for op in ops_in(module.body) if op.name == "gpu.module"]


def size(value: Size) -> Val:
    return ScalarEmitter().size(value)


def divided(number: Val, divisor: Operand) -> tuple[Val, Val]:
    """The quotient and the remainder of numbers that are not negative."""
    divisor = number.lift(divisor)
    quotient = emit.op("arith.divui", [number, divisor])
    return quotient, number - quotient * divisor


def power_of_two_above(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


def load(memory: Val, position: Operand) -> Val:
    return emit.op("memref.load", [memory, emit.as_index(position)], memory.type.element_type)


def store(value: Val, memory: Val, position: Operand) -> None:
    emit.create("memref.store", [value, memory, emit.as_index(position)])


def address_of(memory: Val, position: Operand = 0) -> Val:
    start = emit.op("memref.extract_aligned_pointer_as_index", [memory], emit.index())
    return start + emit.as_index(position) * (memory.type.element_type.width // 8)


def as_word(value: Val) -> Val:
    """The bits of any scalar, as an `i64`."""
    word = emit.integer(64)
    if isinstance(value.type, ir.IndexType):
        return value.convert("arith.index_cast", word)
    if value.is_float:
        value = value.convert("arith.bitcast", emit.integer(value.type.width))
    return value if value.type == word else value.convert("arith.extui", word)


def from_word(word: Val, type_: ir.Type) -> Val:
    if isinstance(type_, ir.IndexType):
        return emit.as_index(word)
    bits = word if type_.width == 64 else word.convert("arith.trunci", emit.integer(type_.width))
    return bits.convert("arith.bitcast", type_) if isinstance(type_, ir.FloatType) else bits


def barrier() -> None:
    emit.create("gpu.barrier")


def shuffled(value: Val, mode: str, offset: int) -> Val:
    """`value` from another lane of the warp. All lanes must execute this."""
    bits, word = value.type.width, emit.integer(32)
    if value.is_float:
        return shuffled(value.convert("arith.bitcast", emit.integer(bits)), mode, offset).convert(
            "arith.bitcast", value.type
        )
    if bits < 32:
        return shuffled(value.convert("arith.extui", word), mode, offset).convert("arith.trunci", value.type)
    if bits > 32:
        halves = (shuffled(half.convert("arith.trunci", word), mode, offset) for half in (value, value >> 32))
        low, high = (half.convert("arith.extui", value.type) for half in halves)
        return low | high << 32
    operands, kind = [value, value.lift(offset), value.lift(WARP)], ir.Attribute.parse(f"#gpu<shuffle_mode {mode}>")
    return Val(emit.create("gpu.shuffle", operands, [word, emit.integer(1)], mode=kind).results[0])


class Thread:
    """The current thread's id and block id. Grids and blocks have one axis."""

    def __init__(self, block: ir.Block) -> None:
        self._block, along = block, ir.Attribute.parse("#gpu<dim x>")
        self.id = emit.op("gpu.thread_id", [], emit.index(), dimension=along)
        self.block = emit.op("gpu.block_id", [], emit.index(), dimension=along)

    def shared(self, element: ir.Type, length: int) -> Val:
        """A new array that the threads of a block share."""
        type_ = ir.MemRefType.get([length], element, memory_space=emit.attribute(_SHARED_SPACE))
        return Val(self._block.add_argument(type_, ir.Location.current))


class Kernels:
    def __init__(self, module: ir.Module) -> None:
        load_dialects()
        self.module = module
        module.operation.attributes["gpu.container_module"] = ir.UnitAttr.get()
        with ir.InsertionPoint(module.body):
            self._body = emit.new_block(emit.create("gpu.module", regions=1, sym_name=_MODULE), 0)
        self._names: dict[str, str] = {}

    def launch(
        self, family: str, blocks: Size, threads: Size, body: Callable[[Thread], object], min_blocks_per_sm: int = 0
    ) -> None:
        """Run `body` in each thread. It may use any of the host's scalars and buffers. `blocks` may be zero.

        With `min_blocks_per_sm`, ptxas uses as many registers as still let that many blocks fit on a multiprocessor.
        Without it, ptxas may spill to fit one more block, or use so many registers that one fewer fits.
        """
        attributes = {"gpu.kernel": ir.UnitAttr.get()}
        if isinstance(threads, int):
            attributes["known_block_size"] = emit.segments(threads, 1, 1)
        else:
            attributes["nvvm.maxntid"] = emit.segments(MAX_THREADS, 1, 1)
        if min_blocks_per_sm:
            attributes["nvvm.minctasm"] = ir.IntegerAttr.get(emit.integer(32), min_blocks_per_sm)
        with ir.InsertionPoint(self._body):
            kernel = emit.create("gpu.func", regions=1, sym_name=family, **attributes)
        with ir.InsertionPoint(block := emit.new_block(kernel, 0)):
            body(Thread(block))
            emit.create("gpu.return")
        remove_unused(kernel)
        captures = _take_arguments(kernel)
        name = deduplicate(self._names, kernel, f"{family}_{len(self._names)}")
        one = emit.as_index(1)
        emit.create(
            "gpu.launch_func",
            [size(blocks), one, one, size(threads), one, one, *captures],
            kernel=ir.SymbolRefAttr.get([_MODULE, name]),
            operandSegmentSizes=emit.segments(0, *[1] * 6, 0, 0, 0, 0, len(captures), 0),
        )

    @staticmethod
    def threads_for(count: Size) -> int:
        return min(THREADS, -(-count // WARP) * WARP) if isinstance(count, int) and count else THREADS

    def for_each(self, family: str, count: Size, body: Callable[[Val], object]) -> None:
        """Run `body(number)` in a thread of its own for each number below `count`."""
        threads = self.threads_for(count)

        def guarded(thread: Thread) -> None:
            def run() -> None:
                body(number)

            number = thread.block * threads + thread.id
            emit.if_else(number < size(count), run)

        self.launch(family, ceil_quotient(count, threads), threads, guarded)


def _take_arguments(kernel: ir.Operation) -> Sequence[ir.Value]:
    """Give the kernel a parameter for each value of the host's that it uses, and return those values."""
    block = body_of(kernel)
    shared, captures = list(block.arguments), []
    inside: dict[ir.Value, ir.Value] = {}
    for value in captured_values(kernel):
        if is_constant(value):
            inside[value] = value.owner.operation.clone(ip=ir.InsertionPoint.at_block_begin(block)).operation.result
        else:
            inside[value] = block.add_argument(value.type, kernel.location)
            captures.append(value)
    remap_operands(kernel, inside)
    # Shared arrays follow the parameters.
    for array in shared:
        array.replace_all_uses_with(block.add_argument(array.type, kernel.location))
        block.erase_argument(0)
    set_signature(kernel, [value.type for value in captures], [])
    kernel.attributes["workgroup_attributions"] = emit.attribute(len(shared))
    return captures
