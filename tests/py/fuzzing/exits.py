"""Programs that take a side exit, or are interrupted, at a random point, and their comparison with plain Python.

Their numbers stay small integers, so every result is exact. `python tests/py/fuzz_exits.py` runs a long campaign.
"""

import contextlib
import gc
import io
import random
import signal
import sys
import textwrap
import time
import warnings
from types import SimpleNamespace

import numpy as np
from promise import assert_equal, assert_same_memory

import stepwell as sw

SIZE, TRAPS = 6, 64
_SIMPLE = [
    "{a}[{i}] = ({a}[{j}] + {n}) % 17",
    "{a}[{i}] += 1",
    "{a}[1:] = ({b}[:-1] + {n}) % 13",
    "{a} += 1",
    "{a}[:] = ({b} * 2 + {c}[::-1]) % 11",
    "{t} = ({b} + {c}) % 7",
    "{t} = {b}[::-1]",
    "{t} = {b}",
    "t, u = u, t",
    "n = (n + int({a}[{i}])) % 19",
    "f = {a}.sum() % 5",
    "state.count += 1",
    "state.total = (state.total + {a}[{i}]) % 23",
    "state.v = (state.v + {b}) % 9",
    "state.v[{i}] = {n}",
    "items.append(n)",
    "n = (n + int(rng.integers(5))) % 19",
]
# Each reads the next of `traps`. One of those may be huge: its square needs Python, and it is out of range as an index.
_TRAPS = [
    "n = (n + int(traps[at % 64]) * int(traps[at % 64])) % 19; at += 1",
    "f = {a}[traps[at % 64]]; at += 1",
    "{a}[traps[at % 64]] += 1; at += 1",
    "n = (n + nested({a}, traps, at)) % 19; at += 1",
]
# Each calls a function that capture cannot look into, and that changes or keeps what it is given.
_FOREIGN = [
    "poke(state, {a})",
    "n = meddle(n, {a}, items)",
    "{t} = keep(state, {a})",
    "state.count += meddle(n, {a}, [])",
    "n = (n + sometimes({a}, state, n)) % 19",
]
_CONDITIONS = ["{i} % 3 == 1", "{a}[{i}] > 8", "n % 5 == 0", "state.count % 4 == 1", "n > 9 and {a}[{j}] < 3"]
_BLOCKS = [
    "for {k} in range({count}):",
    "for {k} in range({count} - 1, -1, -1):",
    "for {k}, _ in enumerate(x):",
    "for {k}, _ in zip(range(1, 9), y[1:]):",
    "for {k} in (0, 2):",
    "for {k} in reversed(range(count)):",
    "for ({k}, _), _ in zip(enumerate(reversed(y)), x, strict=True):",
    "if {a}[{i}] > 4:",
    "if n % 2:",
    "try:",
    "while:",
]
_HELPER = """
def nested(array, traps, at):
    array[0] = (array[0] + 1) % 5
    square = int(traps[at % 64]) ** 2
    array[1] = square % 3
    return square % 7

@disable
def poke(state, array):
    state.count += 2
    array[2] = state.count % 7

@disable
def meddle(n, array, items):
    items.append(n + 1)
    return (n + int(array[4])) % 19

@disable
def keep(state, array):
    state.v, array = array, state.v
    return array

def sometimes(array, state, n):
    for k in range(6):
        array[k] = (array[k] + n) % 11
        if array[k] == 7:
            poke(state, array)
    return k
"""


class Program:
    def __init__(self, seed, is_interrupted=False, is_foreign=False, prints=True):
        self.random, self.is_foreign = random.Random(seed), is_foreign
        self.returns_items = self.random.random() < 0.3
        body = self._block([], 0) + (self._interruptible(prints) if is_interrupted else [])
        lines = [
            "t, u, n, f, at, items = x * 2, np.zeros(6), 1, 0.0, 0, []",
            *body,
            f"return t, u, n, f, at, {'items' if self.returns_items else 'len(items)'}",
        ]
        self.source = f"{_HELPER}\ndef program(x, y, state, traps, count, rng):\n" + _indented(lines)
        exec(compile(self.source, f"<exits {seed}>", "exec"), names := {"np": np, "disable": sw.disable})
        self.function = names["program"]

    def _fill(self, form, indices):
        pick = self.random.choice
        arrays, positions = ["x", "y", "t", "u"], [*indices, "0", "3", "-1", "n % 6"]
        return form.format(
            **{name: pick(arrays) for name in "abc"},
            **{name: pick(positions) for name in "ij"},
            t=pick("tu"),
            n=pick(["n", "f", "2", *indices]),
            k=f"k{len(indices)}",
            count=pick(["count", "6", "3"]),
        )

    def _block(self, indices, depth):
        return [line for _ in range(self.random.randint(2, 4)) for line in self._statement(indices, depth)]

    def _statement(self, indices, depth):
        chance = self.random.random()
        if chance > 0.4 / (1 + depth) or depth > 2:
            if indices and self.random.random() < 0.06:
                return [self._fill("if {a}[{i}] == 3: " + self.random.choice(["break", "continue"]), indices)]
            if self.is_foreign and self.random.random() < 0.3:
                then = self.random.choice(["", "", "", "; continue", "; break"]) if indices else ""
                return [
                    self._fill(f"if {self.random.choice(_CONDITIONS)}: {self.random.choice(_FOREIGN)}{then}", indices)
                ]
            return [self._fill(self.random.choice(_TRAPS if self.random.random() < 0.35 else _SIMPLE), indices)]
        form, index = self.random.choice(_BLOCKS), f"k{len(indices)}"
        inner = _indented(self._block([*indices, index] if form.startswith(("for", "while")) else indices, depth + 1))
        if form == "while:":
            return [f"{index} = 0", f"while {index} < count - 1:", f"    {index} += 1", inner]
        if form == "try:":
            ending = self.random.choice(["except IndexError:", "finally:"])
            return [form, inner, ending, "    at += 1", "    state.seen = (n, f, t.sum())"]
        return [self._fill(form, indices), inner]

    def _interruptible(self, prints):
        """A loop whose output lets the signal be sent at a chosen iteration."""
        loop = [
            "for _ in range(count * 5):",
            _indented([*self._block([], 1), *["print(end='.')"] * prints, *self._block([], 1)]),
        ]
        if self.random.random() < 0.5:
            return loop
        return ["try:", _indented(loop), "finally:", "    state.seen = (n, f, t.sum())"]

    def arguments(self, trap):
        traps = np.arange(TRAPS) % SIZE
        traps[trap : trap + 1] = 2**40
        state = SimpleNamespace(count=0, total=np.float64(0), v=np.ones(SIZE), seen=None)
        return np.arange(6.0), np.arange(6.0)[::-1] * 2, state, traps, SIZE, np.random.default_rng(0)


def _indented(lines):
    return textwrap.indent("\n".join(lines), "    ")


def _visible(arguments):
    x, y, state, _, _, rng = arguments
    return [x, y, *vars(state).values(), rng.bit_generator.state["state"]["state"]]


def _outcome(function, arguments):
    try:
        return function(*arguments), _visible(arguments)
    except IndexError as error:
        return type(error), _visible(arguments)


def check_exits(seed):
    """Returns whether a graph took a side exit."""
    program = Program(seed, is_foreign=seed % 2)
    compiled = sw.compile(program.function, dynamic=seed % 4 == 0)
    with _naming(program), warnings.catch_warnings(action="ignore", category=sw.StepwellWarning):
        for trap in (TRAPS, 0, 1, *program.random.sample(range(2, 24), 6)):
            got, want = (_outcome(each, program.arguments(trap)) for each in (compiled, program.function))
            assert_equal(got, want, f"with trap {trap}")
            assert_same_memory(got, want)
        assert "internal error" not in compiled.lower.__self__.warning
    session = compiled.lower.__self__
    return bool(session.side_exits) or any(segment.planned_exits for segment in session.segments)


class _Interrupting(io.StringIO):
    def __init__(self, patience):
        super().__init__()
        self.patience = patience

    def write(self, text):
        self.patience -= 1
        if not self.patience:
            signal.raise_signal(signal.SIGINT)


def _states_passed_through(program):
    """All that the caller could see if plain Python were interrupted at some instruction."""
    arguments, states = program.arguments(TRAPS), set()

    def trace(frame, event, _):
        if frame.f_code.co_filename.startswith("<exits"):
            frame.f_trace_opcodes = True
            states.add(_as_key(arguments))
            return trace

    outer = sys.gettrace()
    sys.settrace(trace)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            program.function(*arguments)
    finally:
        sys.settrace(outer)
    return states


def _as_key(arguments):
    x, y, state, _, _, rng = arguments
    return (
        x.tobytes(),
        y.tobytes(),
        state.count,
        state.total,
        state.v.tobytes(),
        rng.bit_generator.state["state"]["state"],
    )


def check_interrupts(seed):
    """Returns whether the interrupts came inside a graph."""
    program = Program(seed, is_interrupted=True)
    compiled, states = sw.compile(program.function), _states_passed_through(program)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with _naming(program), contextlib.ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGINT, previous)
        for patience in program.random.sample(range(1, 25), 4):
            arguments, was_interrupted = program.arguments(TRAPS), False
            try:
                with contextlib.redirect_stdout(stream := _Interrupting(patience)):
                    compiled(*arguments)
            except KeyboardInterrupt:
                was_interrupted = True
            assert was_interrupted == (stream.patience <= 0), "the interrupt was lost"
            assert _as_key(arguments) in states, f"after {patience} iterations, Python is never in this state"
            assert arguments[2].seen is not None or "\n    finally:" not in program.source[-80:], "no `finally`"
        assert "internal error" not in compiled.lower.__self__.warning
    return not compiled.stats.breaks


class _Timeout(Exception):
    pass


def check_timeouts(seed):
    """Lets a timer end warm calls at random times, most of which fall in the code around a graph."""
    program = Program(seed, is_interrupted=True, is_foreign=seed % 2, prints=False)
    compiled, states = sw.compile(program.function), _states_passed_through(program)
    for _ in range(3):
        began = time.perf_counter()
        compiled(*program.arguments(TRAPS))
        seconds = time.perf_counter() - began
    timeouts = 0

    def handler(*_):
        nonlocal timeouts
        timeouts += 1
        raise _Timeout

    previous = signal.signal(signal.SIGALRM, handler)
    with _naming(program), contextlib.ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGALRM, previous)
        # Python itself ignores an error that a handler raises inside a finalizer.
        gc.disable()
        stack.callback(gc.enable)
        for number in range(1, 301):
            arguments, caught = program.arguments(TRAPS), 0
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-6 + program.random.random() * seconds)
                compiled(*arguments)
                while timeouts < number:
                    pass
            except _Timeout:
                caught = 1
            assert caught, "the timeout was lost"
            assert _as_key(arguments) in states, "Python is never in this state"
            assert signal.getsignal(signal.SIGALRM) is handler
        assert "internal error" not in compiled.lower.__self__.warning
    return True


@contextlib.contextmanager
def _naming(program):
    try:
        yield
    except Exception as error:
        error.add_note(program.source)
        raise
