"""The `sw.*` and `stepwell.*` attributes, by which the front end and the passes pass facts to later passes.

Each constant is the attribute's name. The verifier and docs/dialect.md both follow the declarations in `ATTRIBUTES`.
"""

import enum
from dataclasses import dataclass

PREFIXES = ("sw.", "stepwell.")


class Holder(enum.Enum):
    """What may carry an attribute. A function is a `func.func`, or the `llvm.func` that it is lowered to."""

    SHAPED_ARGUMENT = "a tensor or memref argument"
    BUFFER_ARGUMENT = "a memref argument"
    FUNCTION = "a function"
    DECLARATION = "a function without a body"
    FLAT_APPLY = "a sw.flat_apply"
    LOOP = "an scf.for or scf.while"
    FORALL = "an scf.forall"
    GENERIC = "a linalg.generic"
    CAST = "a builtin.unrealized_conversion_cast"
    MATH = "an op of the math dialect"


class Kind(enum.Enum):
    """What an attribute's value is. A tuple of strings in place of a `Kind` declares a choice among them."""

    FLAG = "a unit attribute or true"
    INTEGER = "an integer"
    POSITIVE = "a positive integer"
    STRING = "a string"
    DTYPE = "the name of a NumPy dtype"
    FUNCTION = "the symbol of a function"
    SIZE_ARGUMENTS = "a list with the position of an i64 argument for each dynamic size"
    POLYNOMIAL = "a list of i64 arrays, each with a factor and then positions of i64 arguments"


@dataclass(frozen=True)
class Attribute:
    holders: tuple[Holder, ...]
    kind: Kind | tuple[str, ...]
    meaning: str


ATTRIBUTES: dict[str, Attribute] = {}


def _declare(name: str, holders: Holder | tuple[Holder, ...], kind: Kind | tuple[str, ...], meaning: str) -> str:
    holders = holders if isinstance(holders, tuple) else (holders,)
    ATTRIBUTES[name] = Attribute(holders, kind, " ".join(meaning.split()))
    return name


SIZES = _declare(
    "sw.sizes",
    Holder.SHAPED_ARGUMENT,
    Kind.SIZE_ARGUMENTS,
    "Which arguments hold the sizes that the type leaves as `?`. A tensor argument with dynamic sizes needs it.",
)
OVERLAPS = _declare(
    "sw.overlaps",
    Holder.BUFFER_ARGUMENT,
    Kind.INTEGER,
    """An alias group. Arguments with the same number may overlap in memory. Passes assume that an argument which is
    written overlaps no argument outside its group.""",
)
FRESH = _declare(
    "sw.fresh",
    Holder.BUFFER_ARGUMENT,
    Kind.FLAG,
    "The caller allocated this buffer for a result and drops it if the call fails, so it never needs restoring.",
)
LENGTH = _declare(
    "sw.length",
    Holder.BUFFER_ARGUMENT,
    Kind.POLYNOMIAL,
    """The buffer's length in elements, as a sum of terms: `[array<i64: 3, 0, 1>, array<i64: 5>]` is
    `3 * %arg0 * %arg1 + 5`. No pass needs it, but saved programs may have it.""",
)
CONTINUED = _declare(
    "sw.continued",
    Holder.FUNCTION,
    Kind.FLAG,
    """Code outside the graph goes on with its values, after a graph break or a side exit, and may compare or round
    whatever it returns, writes or hands over.""",
)
CALLBACK = _declare(
    "sw.callback",
    Holder.DECLARATION,
    Kind.INTEGER,
    """A call of this function goes to the host's callback, with this number to say what is wanted. Negative numbers
    are the runtime's own requests, such as a GPU launch.""",
)
NATIVE = _declare(
    "sw.native",
    Holder.DECLARATION,
    Kind.FLAG,
    """A call of this function calls a C function. It takes that function's address, its arguments and a result buffer.
    A buffer among the arguments is passed as a pointer.""",
)
CALLEE = _declare("sw.callee", Holder.FLAT_APPLY, Kind.FUNCTION, "The function that is called.")
MODULE_PATH = _declare(
    "sw.module",
    Holder.DECLARATION,
    Kind.STRING,
    """During export, calls of such functions mark where a preserved submodule begins and ends. The value is the
    submodule's path. Export removes them.""",
)
VARIABLE = _declare(
    "sw.variable",
    Holder.CAST,
    Kind.INTEGER,
    "Inside `sw-grad`, the cast is a read or a write of the mutable variable with this number. The pass removes them.",
)
POLLS = _declare(
    "stepwell.polls",
    Holder.FUNCTION,
    Kind.FLAG,
    "This private function polls for cancellation by itself when it runs for long.",
)
LONG_RUNNING = _declare(
    "stepwell.long_running",
    Holder.FUNCTION,
    Kind.FLAG,
    "A call of this function may take any time, so a loop polls for cancellation in each iteration that makes one.",
)
UNINTERRUPTED = _declare(
    "stepwell.uninterrupted",
    Holder.LOOP,
    Kind.FLAG,
    "The loop is a pass's own, and not a user loop. It never polls for cancellation, and `sw-spread-loops` skips it.",
)
SUBROUTINE = _declare(
    "stepwell.subroutine",
    Holder.FUNCTION,
    Kind.FLAG,
    "This private function, which has no results, gets its caller's context. If it fails, its caller fails too.",
)
KERNEL = _declare(
    "stepwell.kernel",
    Holder.DECLARATION,
    Kind.FUNCTION,
    """A call of this function takes a number of tasks and then the captured values, and runs the named kernel once
    for each task. It needs `stepwell.least_shared` too.""",
)
MIN_SHARED = _declare(
    "stepwell.least_shared",
    (Holder.FORALL, Holder.DECLARATION),
    Kind.INTEGER,
    "The smallest number of tasks that goes to the thread pool. Fewer run on the calling thread.",
)
ORDERED = _declare(
    "stepwell.ordered",
    Holder.GENERIC,
    Kind.FLAG,
    "Iterations may depend on earlier ones, as in a scan or a scatter, so they must take effect in order.",
)
ALWAYS, IN_SCALAR_CODE = "always", "scalar"
LIBM = _declare(
    "stepwell.libm",
    Holder.MATH,
    (ALWAYS, IN_SCALAR_CODE),
    """Where the op gives the C library's result: always, or only in scalar code. Otherwise `sw-expand-math` gives it
    inline code, whose result is the same for a scalar and in any lane.""",
)
ROUTINE = _declare(
    "stepwell.routine",
    Holder.DECLARATION,
    ("sort", "argsort", "pick"),
    """Which body `sw-define-sorting` gives this function. `pick` is selection by a mask. Both sorts need
    `stepwell.longest` too, and `argsort` also needs `stepwell.tied`.""",
)
FFT_LAYOUT = _declare(
    "stepwell.fft_layout",
    Holder.DECLARATION,
    ("columns", "ragged_columns", "rows", "four_step"),
    "How the body that `sw-define-fft` gives this function fills its vector lanes. It needs `stepwell.fft_length` too.",
)
FFT_LENGTH = _declare("stepwell.fft_length", Holder.DECLARATION, Kind.POSITIVE, "The length of this routine's FFTs.")
LONGEST = _declare(
    "stepwell.longest",
    Holder.FUNCTION,
    Kind.POSITIVE,
    "An upper bound on the length of the rows that this sorting routine gets.",
)
TIED = _declare(
    "stepwell.tied",
    Holder.FUNCTION,
    Kind.DTYPE,
    "The dtype of the original elements, which this argsort routine compares where its truncated keys are equal.",
)
