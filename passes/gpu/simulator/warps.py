"""Warp-level operations, as NVIDIA's PTX manual defines them.

Each lane writes its operands to a mailbox, waits for the other lanes, and then computes its own result from their
mailboxes. A lane alternates between two mailboxes, since it may write again before its neighbours have read.
"""

from ....runtime.cuda.abi import Machine
from ... import emit, lowlevel
from ...emit import Operand, Val, select
from ...lowlevel import define, type_of, word
from ..kernels import WARP
from .checks import SHARED
from .state import State

BOX, SHUFFLE, LOAD_MATRIX, MULTIPLY = "stepwell_box", "stepwell_shuffle", "stepwell_load_matrix", "stepwell_multiply"

_BOX_WORDS = 8
_ROW_BYTES = 16


def define_warp_operations() -> None:
    define(BOX, "", _next_box, "internal")
    define(SHUFFLE, "wb", _shuffle, "internal")
    define(LOAD_MATRIX, "ib", _load_matrix, "internal")
    define(MULTIPLY, "ifb", _multiply, "internal")


class _Mailboxes:
    def __init__(self) -> None:
        self.state = State()
        self.thread = self.state[Machine.THREAD]
        self.lane, self.sequence = self.thread & WARP - 1, self.state[self.thread + Machine.EXCHANGE_COUNTS]
        # The manual's groupID and threadID_in_group.
        self.group, self.member = self.lane >> 2, self.lane & 3

    def box(self, lane: Val) -> Val:
        return ((self.thread - self.lane + lane) * 2 + (self.sequence & 1)) * _BOX_WORDS + Machine.MAIL

    def read(self, lane: Val, number: Operand = 0) -> Val:
        return self.state[self.box(lane) + number]


def _next_box() -> Val:
    mail = _Mailboxes()
    mail.sequence = mail.state[mail.thread + Machine.EXCHANGE_COUNTS] = mail.sequence + 1
    return lowlevel.at(mail.state.base, mail.box(mail.lane))


def _shuffle(offset: Val, is_up: Val) -> Val:
    mail, offset = _Mailboxes(), offset.convert("arith.extui", type_of("i")) & WARP - 1
    source = select(is_up, select(mail.lane >= offset, mail.lane - offset, mail.lane), mail.lane ^ offset)
    return mail.read(source).convert("arith.trunci", type_of("w"))


def _load_matrix(matrix: Val, transposes: Val) -> Val:
    """Lane `8 * matrix + r` posted the address of row r. A lane gets two neighbours of row `group`."""
    mail, no = _Mailboxes(), emit.const(type_of("b"), 0)

    def element(second: int) -> Val:
        column = mail.member * 2 + second
        row, column = select(transposes, column, mail.group), select(transposes, mail.group, column)
        start = mail.read(matrix * 8 + row)
        # Report a misaligned row as a misaligned element, by demanding an alignment that cannot hold.
        alignment = select((start & _ROW_BYTES - 1).eq(0), word(2), 2**20)
        address = lowlevel.call(SHARED, start + column * 2, 2, alignment, no, result="p")
        return emit.op("llvm.load", [address], type_of("s")).convert("arith.extui", type_of("w"))

    return element(0) | element(1) << 16


def _multiply(number: Val, total: Val, is_bfloat16: Val) -> Val:
    """Element `number` of a lane's result of m16n8k16. Each lane posted its four words of A, and then its two of B."""
    mail = _Mailboxes()

    def element(line: Val, register: Val, k: Val) -> Val:
        bits = mail.read(line * 4 + (k >> 1 & 3), register) >> (k & 1) * 16
        wide = (bits << 16).convert("arith.trunci", type_of("w")).convert("arith.bitcast", total.type)
        half = bits.convert("arith.trunci", type_of("s")).convert("arith.bitcast", type_of("h"))
        return select(is_bfloat16, wide, half.convert("arith.extf", total.type))

    def add_product(step: Val, total: Val) -> list[Val]:
        k = word(step)
        a = element(mail.group, (number >> 1) + (k >> 3) * 2, k)
        return [total + a * element(mail.member * 2 + (number & 1), (k >> 3) + 4, k)]

    return emit.for_loop(0, 16, 1, [total], add_product)[0]
