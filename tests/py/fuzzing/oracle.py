"""Compiles a program, and holds each call to NumPy's outcome, bit for bit."""

import traceback
from dataclasses import dataclass
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from promise import arrays_in, assert_same_memory
from ptxas import assembled

import stepwell as sw
from stepwell.frontend.tracing import SideExit
from stepwell.runtime.cuda.simulator import Simulator

from .exactness import Ambiguous
from .reference import Reference

WHOLE, IN_PYTHON, AMBIGUOUS = "compiled whole", "left to Python", "ambiguous"
REFUSED, WRONG, INTERNAL, CRASHED = "refused", "wrong", "internal errors", "crashed"
FAULTS = (WRONG, INTERNAL, CRASHED)


class Verdict(NamedTuple):
    """A call is left to Python when it raises from the start, or needs what only Python has, such as a huge int."""

    kind: str
    detail: str = ""


@dataclass
class _Outcome:
    arguments: tuple
    result: Any = None
    error: Exception | None = None

    @staticmethod
    def of(function, arguments):
        try:
            return _Outcome(arguments, Reference.call_quietly(function, *arguments))
        except (Ambiguous, sw.GraphBreakError, sw.CompileError):
            raise
        except Exception as error:
            return _Outcome(arguments, error=error)


class _Backend:
    """The real one, counting the calls that native code saw through."""

    def __init__(self, name):
        self.name, self.finished = name, 0

    def __call__(self, graph, _):
        graph.backend = self.name
        native = graph.compiled()
        if self.name == "cuda-sim":
            assembled(graph.ir("ptx"))

        def run(*inputs):
            self.finished += 1
            try:
                # A program's calls take turns between the simulator's two orders of threads.
                with mock.patch.object(Simulator, "is_reversed", self.finished % 2 == 0):
                    return native(*inputs)
            except SideExit:
                self.finished -= 1
                raise

        return run


def judge(program, backend_name="cpu"):
    function, arguments = program.load()
    backend = _Backend(backend_name)
    compiled = sw.compile(function, backend=backend, fullgraph=True, dynamic=program.dynamic)
    calls = []
    for call in program.calls:
        reference = Reference()
        reference.run(program.function)
        try:
            _Outcome.of(reference.variables["f"], arguments(*call))  # Raises if the call is ambiguous.
            want = _Outcome.of(function, arguments(*call))
            if not isinstance(want.error, NameError | MemoryError):
                calls.append((call, _Outcome.of(compiled, arguments(*call)), want, reference))
        except Ambiguous:
            continue
        except sw.GraphBreakError as error:
            return Verdict(REFUSED, str(error))
        except sw.CompileError as error:
            return Verdict(INTERNAL, f"{error}\n{''.join(traceback.format_exception(error.__cause__, limit=-4))}")
    # Only now, since a later call must leave the results of an earlier one alone.
    for call, *outcomes in calls:
        try:
            _compare(*outcomes)
        except AssertionError as error:
            return Verdict(WRONG, f"{error}\nin the call {call}")
    return Verdict(AMBIGUOUS if not calls else WHOLE if backend.finished else IN_PYTHON)


def _compare(got, want, reference):
    knows_zero_signs = reference.knows_zero_signs
    assert type(got.error) is type(want.error), f"error: {got.error!r} instead of {want.error!r}"
    _assert_identical(got.result, want.result, knows_zero_signs, "result")
    bases = (tuple(_base(x) for x in arrays_in(each.arguments)) for each in (got, want))
    _assert_identical(*bases, knows_zero_signs, "memory of argument")
    assert_same_memory([got.arguments, got.result], [want.arguments, want.result])
    ours, theirs = (arrays_in([each.arguments, each.result]) for each in (got, want))
    assert not reference.knows_orders or list(map(_order, ours)) == list(map(_order, theirs)), "memory order"


def _base(array):
    return array if array.base is None else array.base


def _order(array):
    """Only elementwise results are promised one, but the others' decides whether a reshape is a view."""
    axes = [axis for axis in range(array.ndim) if array.shape[axis] > 1 and array.size]
    return sorted(axes, key=lambda axis: -abs(array.strides[axis]))


def _assert_identical(got, want, knows_zero_signs, where):
    assert type(got) is type(want), f"type of {where}: {type(got).__name__} instead of {type(want).__name__}"
    if isinstance(want, tuple | list):
        assert len(got) == len(want), f"length of {where}"
        for position, pair in enumerate(zip(got, want, strict=True)):
            _assert_identical(*pair, knows_zero_signs, f"{where} {position}")
        return
    if want is None or isinstance(want, int):
        assert got == want, f"value of {where}: {got} instead of {want}"
        return
    got, want = np.asarray(got), np.asarray(want)
    assert got.dtype == want.dtype, f"dtype of {where}: {got.dtype} instead of {want.dtype}"
    assert got.shape == want.shape, f"shape of {where}: {got.shape} instead of {want.shape}"
    for ours, theirs in [(got.real, want.real), (got.imag, want.imag)] if want.dtype.kind == "c" else [(got, want)]:
        _assert_nowhere((ours != theirs) & ((ours == ours) | (theirs == theirs)), got, want, f"value of {where}")
        if knows_zero_signs and theirs.dtype.kind == "f":
            differs = (theirs == 0) & (np.signbit(ours) != np.signbit(theirs))
            _assert_nowhere(differs, got, want, f"sign of zero in {where}")


def _assert_nowhere(differs, got, want, what):
    if differs.any():
        first = tuple(np.argwhere(differs)[0].tolist())
        raise AssertionError(f"{what}: {got[first]} instead of {want[first]} at {first}, {differs.sum()} of {got.size}")
