"""Programs of scalar loops, with iterations that are independent or only nearly so, and their comparison with Python.

They use only operations that round correctly, so every bit must agree.
"""

import contextlib
import ctypes
import itertools
import math
import sys
import textwrap
import warnings
from dataclasses import dataclass
from unittest import mock

import numpy as np
from hypothesis import strategies as st

import stepwell as sw
from stepwell.passes.cpu.spread_loops import frame, plan, versioning
from stepwell.runtime import context as contexts

_HEADER = """\
def f(a, b, m, p, ix, q, k):
    n, w = m.shape
    r, s = np.zeros(n, a.dtype), np.ones((n, w))
    count, most, bits, best, total, where = 0, 0, ix[0], np.float64({best}), np.float64(0), -1
"""
_SHARING = ["", "", "", "", "", "", "b = a", "b = a[::-1]", "a, b = whole[1:], whole[:-1]", "p = m"]
_LAYOUTS = [
    "",
    "",
    "",
    "",
    "m, p = np.asfortranarray(m), np.asfortranarray(p)",
    "b = np.repeat(b, 2)[::2]",
    "b = b[:-3]",
]
_OUTER = ["n", "n", "n", "1, n - 1", "1, n", "n - 1, -1, -1", "0, n - 1, 2", "1, n, 3", "k, n", "-n, 0", "n + 1"]
_INNER = [
    "w",
    "w",
    "w",
    "1, w - 1",
    "w - 1, -1, -1",
    "0, w, 2",
    "i % w",
    "i + 1, w",
    "ix[i] % 5, q[i] % w",
    "min(i, w)",
]
_ROWS = ["i - 1", "i + 1", "n - 1 - i", "-i - 1", "ix[i]", "(i + 1) % n", "i // 2", "2 * i", "0", "k", "i - k", "u"]
# An int that is squared at each iteration would keep Python busy for hours.
_BOUNDED = "({2} + 999) % 2**40 - 999"
_COLUMNS = ["0", "1", "-1", "w - 1", "u % w", "i % w"]


@dataclass(frozen=True)
class LoopProgram:
    source: str
    setup: str
    sizes: tuple[int, int, int]
    dtypes: tuple[str, str]
    dynamic: bool
    eager: bool
    # If not 0, the call is made again and cancelled at this poll.
    last_poll: int = 0

    def __str__(self):
        options = f"dynamic={self.dynamic} eager={self.eager} last_poll={self.last_poll}"
        return f"{self.source}\n# {self.setup!r} {self.sizes} {self.dtypes} {options}"

    def function(self):
        exec(self.source, names := {"np": np, "math": math})
        return names["f"]

    def arguments(self):
        (n, w, k), (floats, integers) = self.sizes, self.dtypes
        random = np.random.default_rng(n * w)
        a, b, whole = (random.normal(size=size).round(1).astype(floats) for size in (n, n, n + 1))
        m, p = random.normal(size=(2, n, w)).round(2)
        ix, q = random.permutation(n), random.integers(0, 100, n).astype(integers)
        exec(self.setup, names := {**locals(), "np": np, "m": m.copy(), "p": p.copy()})
        return [*(names[name] for name in ("a", "b", "m", "p", "ix", "q")), k]


class _Writer:
    def __init__(self, random):
        self.pick = random.choice
        # How often an index strays from the iteration's own element. One such index can make a whole loop serial.
        self.daring = self.pick([0, 1, 1, 4])
        self.sources = self.pick([["a", "b", "m", "p"], ["a", "m"], ["a", "b", "m", "r", "s"]])

    def element(self, name, columns, strays):
        row = self.pick(_ROWS) if self.pick(range(10)) < strays else "i"
        if name not in "mps":
            return f"{name}[{self.pick(columns) if columns and self.pick(range(12)) < strays else row}]"
        near = [f"{j} {shift}" for j in columns for shift in ("- 1", "+ 1")] if self.pick(range(8)) < strays else []
        return f"{name}[{row}, {self.pick(near or columns * 8 + _COLUMNS)}]"

    def load(self, columns):
        name = self.pick(self.sources)
        return f"np.float64({self.element(name, columns, 4 if name in 'am' else self.daring)})"

    def real(self, columns, depth=2):
        if depth == 0 or self.pick(range(4)) == 0:
            return self.pick(["x", "y", self.load(columns), self.load(columns)])
        forms = ["({0} + {1})", "({0} - {1})", "({0} * {1})", "({0} / {1})", "abs({0})", "({0} * 0.5 + {2})", "-{0}"]
        forms += ["max({0}, {1})", "np.sqrt({0})", "np.float64(math.sqrt({0} + 2.2))", "({0} if {2} % 3 else {1})"]
        return self.filled(self.pick(forms), columns, depth - 1)

    def whole(self, columns, depth=2):
        if depth == 0 or self.pick(range(4)) == 0:
            return self.pick(["u", "v", "i", "k", "int(q[i])", "int(ix[i])", *columns])
        forms = ["({2} + {3})", "({2} - {3})", "({2} * {3})", "({2} // 3)", "({2} % 7)", "({2} % ({3} + 1))"]
        forms += ["({2} // {3} if {3} else 0)", "({2} & 5)", "min({2}, {3})", "int({0} * 4)", "({2} * 3**35 % 11)"]
        return self.filled(self.pick(forms), columns, depth - 1)

    def filled(self, form, columns, depth):
        makers = [self.real, self.real, self.whole, self.whole]
        return form.format(*(make(columns, depth) if f"{{{k}}}" in form else "" for k, make in enumerate(makers)))

    def test(self, columns):
        forms = ["{0} > 0", "{0} < {1}", "{2} % 2 == 0", "{2} != {3}", "{2} < {3}", "i > 0", "i < n - 1", "k > 1"]
        return self.filled(self.pick([*forms, "{0} > -1 and {2} > 3", "{0} > 1 or 0 < i < n - 1"]), columns, 1)

    def statement(self, columns, depth, in_loop):
        kind = self.pick(["store"] * 4 + ["local"] * 3 + ["total"] * 2 + ["if", "if", "for", "for", "while", "other"])
        if kind == "store":
            place = self.element(self.pick(["b", "p", "r", "r", "s", "s"]), columns, self.daring)
            place = self.pick(["r[0]", "b[-1]", "s[i, 0]", "r[u % 5]"]) if self.pick(range(8)) < self.daring else place
            return f"{place} {self.pick(['=', '=', '+='])} {self.real(columns)}"
        if kind == "total":
            forms = ["count += {2}", "count -= 1", "most = max(most, {2})", "bits ^= ix[i] + {2}", "count += {2} << 50"]
            forms += [
                "bits = max(ix[i] + {2}, bits)",
                "bits = min(bits, ix[i])",
                "bits = bits if bits < ix[i] else ix[i]",
            ]
            forms += ["best = max(best, {0})", "best = min(best, {0})", "total += {0}", "total = total * 0.5 + {0}"]
            return self.filled(self.pick([*forms, "if x < best:\n    best, where = x, i"]), columns, 1)
        if kind == "local" or depth == 0:
            return self.filled(
                self.pick(["x = {0}", "y += {0}", f"u = {_BOUNDED}", f"v += {_BOUNDED}", "q[i] = {2} % 100"]),
                columns,
                2,
            )
        if kind == "if":
            other = f"\nelse:\n{self.block(columns, depth - 1, in_loop)}" if self.pick([False, True]) else ""
            return f"if {self.test(columns)}:\n{self.block(columns, depth - 1, in_loop)}{other}"
        if kind == "for":
            name = f"j{depth}"
            return f"for {name} in range({self.pick(_INNER)}):\n{self.block([*columns, name], depth - 1, True)}"
        if kind == "while":
            name = f"c{depth}"
            head = f"{name} = 0\nwhile {name} < {self.pick(['q[i] % 9', '6'])} and ({self.test(columns)}):"
            return f"{head}\n    {name} += 1\n{self.block(columns, depth - 1, True)}"
        forms = ["s[i] = m[i] * x", "y = m[i].max()", "p[i, 1:] += x", "t = m[i] + x\nt[1] = y\ns[i] -= t[::-1]"]
        forms += ["p[i, ::2] *= 0.5", "for _ in range(q[i] % 12):\n    p[i, (u + _) % w] += x"]
        jumps = [f"if {self.test(columns)}:\n    {jump}" for jump in ["continue", "break"][: 1 + in_loop] * 3]
        return self.pick([*forms, *jumps, "s[i - 1] += m[i]", "if x > 2.6:\n    raise KeyError(i)"])

    def block(self, columns, depth, in_loop):
        lines = [self.statement(columns, depth, in_loop) for _ in range(self.pick([1, 2, 2, 3]))]
        return textwrap.indent("\n".join(lines), "    ")

    def function(self):
        start = "    x, y, u, v = np.float64(a[i % n]), np.float64(1), i, 2"
        loop = f"for i in range({self.pick(_OUTER)}):\n{start}\n{self.block([], 2, False)}"
        loop += self.pick(["", "\n    r[i] += x + y", "\n    r[i] = y + (u + v) % 64"])
        if self.pick(range(6)) == 0:
            loop = f"for t in range(k + 3):\n{textwrap.indent(loop, '    ')}\n    {self.pick(['m, s = s, m', 'pass'])}"
        ending = "return r, s, count, most, bits, best, total, where"
        return _HEADER.format(best=self.pick(["0.0", "-0.0", "9", "-9"])) + textwrap.indent(f"{loop}\n{ending}", "    ")


@st.composite
def loop_programs(draw):
    # Hypothesis's own choices would favour the first of each list, and repeat a third of the programs.
    writer = _Writer(draw(st.randoms(use_true_random=True)))
    pick = writer.pick
    sizes = pick([67, 40, 130, 64, 9]), pick([19, 3, 4, 35, 16]), pick([2, 0, 1, 5, -1])
    dtypes = pick(["f8", "f8", "f4"]), pick(["i8", "i4", "u1"])
    setup = f"{pick(_SHARING)}\n{pick(_LAYOUTS)}".strip()
    dynamic, eager = pick([False, False, True]), pick([True, True, False])
    return LoopProgram(writer.function(), setup, sizes, dtypes, dynamic, eager, pick([0, 1, 2, 3, 7]) * eager)


@contextlib.contextmanager
def eagerly():
    """Meanwhile even small loops go to lanes and threads, take rounds, poll and fill logs, as large ones would."""
    with (
        mock.patch.multiple(
            plan, _SHARED_CYCLES=0, _SHARED_CYCLES_IF_AWAKE=0, _MIN_GAIN=0.01, _MIN_ITERATIONS_OVER_TILES=0
        ),
        mock.patch.multiple(plan, _MAX_UNINTERRUPTED_CYCLES=300.0),
        mock.patch.multiple(versioning, _CHUNK_CYCLES=20, _ROUND_CYCLES=400.0, _MIN_LOG_CAPACITY=64),
        mock.patch.multiple(versioning, _MIN_POLLED_STEPS=3, _MIN_LONE_POLLED_STEPS=1),
        mock.patch.multiple(frame, FUEL=20),
        mock.patch.object(plan.Planner, "_has_enough_iterations", lambda *_: plan.at_least_zero(0)),
    ):
        yield


@contextlib.contextmanager
def polling(poll):
    """Meanwhile the next call of compiled code has `poll()` answer its polls."""
    context, native = contexts.acquire(), ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(lambda _: poll())
    usual, context.fields.poll = context.fields.poll, ctypes.cast(native, ctypes.c_void_p).value
    contexts.release(context)
    try:
        yield
    finally:
        context.fields.poll = usual


def is_cancelled(compiled, arguments, last_poll):
    polls = itertools.count(1)
    try:
        with polling(lambda: next(polls) >= last_poll):
            _outcome(compiled, arguments)
    except KeyboardInterrupt:
        return True
    return False


class _ReachedError(BaseException):
    pass


def passes_through(function, arguments, state):
    """Whether the plain function, at the start of some line or at its end, has left its arguments as in `state`."""
    pairs = [(now, then) for now, then in zip(arguments, state, strict=True) if isinstance(now, np.ndarray)]

    def trace(frame, *_):
        for number, (now, then) in enumerate(pairs):
            if not ((now == then) | (now != now) & (then != then)).all():
                pairs.insert(0, pairs.pop(number))
                return trace if frame.f_code is function.__code__ else None
        raise _ReachedError

    usual = sys.gettrace()
    sys.settrace(trace)
    try:
        _outcome(function, arguments)
    except _ReachedError:
        return True
    finally:
        sys.settrace(usual)
    return False


def _outcome(function, arguments):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        try:
            return function(*arguments), arguments
        except (sw.GraphBreakError, sw.CompileError):
            raise
        except Exception as error:
            return (type(error), error.args if isinstance(error, KeyError) else ()), arguments


def _bits(value):
    if isinstance(value, tuple | list):
        return [_bits(each) for each in value]
    if isinstance(value, np.ndarray | np.generic | float):
        return np.asarray(value).dtype, np.where(np.isnan(value), np.nan, value).tobytes()
    return value


def check(program, backend="cpu"):
    """Results, errors and what is left in the arguments are Python's. False if it does not compile whole."""
    function = program.function()
    try:
        with eagerly() if program.eager else contextlib.nullcontext():
            compiled = sw.compile(function, backend=backend, fullgraph=True, dynamic=program.dynamic)
            got = _outcome(compiled, program.arguments())
    except sw.GraphBreakError:
        return False
    want = _outcome(function, program.arguments())
    for name, ours, theirs in zip(("result", "arguments"), got, want, strict=True):
        assert _bits(ours) == _bits(theirs), (
            f"{name}: {str(ours)[:300]} instead of {str(theirs)[:300]}, from\n{program}"
        )
    if (
        backend == "cpu"
        and program.last_poll
        and is_cancelled(compiled, state := program.arguments(), program.last_poll)
    ):
        assert passes_through(function, program.arguments(), state), f"a torn state after Ctrl-C, from\n{program}"
    return True
