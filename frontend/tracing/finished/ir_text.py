"""A finished graph's IR as text: as it was recorded, which gives its cache key, and simplified."""

import contextlib
import linecache
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mlir import ir

from ....dialects import PRIMITIVES, Effect, IRError, new_context
from ....passes.interrupts import interruptible
from ....passes.walk import body_of, find, functions, producer, terminator_of
from ...caching import digest_of
from ...errors import TransformError
from ..recorder import Recorder

if TYPE_CHECKING:
    from ....passes.base import Pass

# Equal graphs share their code, so they are compiled under one name.
COMMON_NAME = "graph"

# Left out of op counts, since they only describe an operand.
_UNCOUNTED = {"sw.constant", "sw.broadcast"}
_MAY_LOOP_OR_CALL_OUT = {"scf.while", "func.call"}


@dataclass(frozen=True)
class Simplified:
    text: str
    located_text: str
    nameless_text: str
    op_count: int


@dataclass(frozen=True)
class Recorded:
    """`digest` covers the ops and the contents of constants, and no name or location."""

    located_text: str
    digest: str
    op_count: int
    does_nothing: bool

    @staticmethod
    def of(recorder: Recorder) -> "Recorded":
        function = recorder.function
        with _nameless(function):
            digest = digest_of(recorder.module.operation.get_asm(assume_verified=True))
        acting = {name for name, primitive in PRIMITIVES.items() if primitive.effect in (Effect.WRITES, Effect.STOPS)}
        computes = any(producer(value) is not None for value in terminator_of(body_of(function)).operands)
        does_nothing = not computes and not find(function, acting | _MAY_LOOP_OR_CALL_OUT)
        return Recorded(_located(recorder.module), digest, _op_count(function), does_nothing)

    @interruptible
    def simplified(self, transforms: Iterable[str], own: Sequence["Pass"] = ()) -> Simplified:
        """`own` are the user's passes on `sw`."""
        from ....passes.reproducer import replayable
        from ....passes.runner import observed, run_passes
        from ....passes.sw.resolve_transforms import ResolveTransforms, resolve_transforms
        from .outlining import outline_calls

        with replayable(self.located_text), new_context(), ir.Location.unknown():
            module = ir.Module.parse(self.located_text)
            [function] = functions(module)
            try:
                with observed(ResolveTransforms(), module):
                    resolve_transforms(module, transforms)
            except IRError as error:
                raise _at_users_line(error) from None
            run_passes(module, simplifying(own))
            with _nameless(function):
                nameless_text = _located(module)
            outline_calls(module)
            return Simplified(str(module), _located(module), nameless_text, _op_count(function))


def simplifying(own: Sequence["Pass"]) -> list["Pass"]:
    from ....passes.importing import Normalize
    from ....passes.sw.simplify import Simplify

    return [Simplify(), *own, Normalize()] if own else [Simplify()]


@contextlib.contextmanager
def _nameless(function: ir.Operation) -> Iterator[None]:
    name, function.attributes["sym_name"] = function.attributes["sym_name"], ir.StringAttr.get(COMMON_NAME)
    yield
    function.attributes["sym_name"] = name


def _located(module: ir.Module) -> str:
    text: str = module.operation.get_asm(enable_debug_info=True)
    return text


def _op_count(function: ir.Operation) -> int:
    return len(find(function, {*PRIMITIVES, "func.call"} - _UNCOUNTED))


def _at_users_line(error: IRError) -> TransformError:
    location, reason = error.faults[0]
    while location.is_a_name():
        location = location.child_loc
    source = linecache.getline(location.filename, location.start_line).strip()
    return TransformError(f"{reason}\n  at {location.filename}:{location.start_line}\n    {source}".rstrip())
