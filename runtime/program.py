"""Calls an exported program: checks the arguments, gives the code the layout that it needs, and builds the result."""

import functools
import itertools
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from . import context, overlap
from .arrays import overlaps_itself
from .cuda.abi import CPU
from .cuda.memory import Resident
from .errors import GraphBreakError, Site, StepwellError, raise_at
from .launch import Launcher, end_failed_call
from .plan import Constant
from .signature import Checker, Signature
from .structure import Types, build

# With more arrays, sorting them all by address is faster.
_MAX_TESTED_BY_PAIRS = 4


@dataclass(frozen=True)
class Message:
    """A message template. Each integer part is an index into the failed check's details."""

    parts: tuple[str | int, ...]


@dataclass(frozen=True)
class Failure:
    """The error that one check raises.

    `classes` are the error's class and its bases, as `module:name`, and the first that this process has imported is
    used. It is empty for a case that only plain Python can run.
    """

    site: Site
    classes: tuple[str, ...]
    arguments: tuple[Message | Constant, ...]

    def error(self, details: Sequence[int]) -> BaseException:
        arguments = [
            "".join(part if isinstance(part, str) else str(details[part]) for part in argument.parts)
            if isinstance(argument, Message)
            else argument.value
            for argument in self.arguments
        ]
        for module, _, name in (each.partition(":") for each in self.classes):
            cls = getattr(sys.modules.get(module), "__dict__", {}).get(name)
            if isinstance(cls, type) and issubclass(cls, BaseException):
                return cls(*arguments)
        return StepwellError(*arguments)


def raise_needs_python(site: Site) -> NoReturn:
    message = "these arguments meet a case that only Python can run, which an exported program cannot do"
    raise_at(site, GraphBreakError(f"{message}\n  at {site.filename}:{site.line}, in {site.function_name}"))


def fail_by(failures: Sequence[Failure], status: int, call: context.Context) -> NoReturn:
    details, failure = end_failed_call(status, call), failures[status - 1]
    if failure.classes:
        raise_at(failure.site, failure.error(details))
    raise_needs_python(failure.site)


class Program:
    """A callable with the exported function's signature. `written` are the positions of the inputs that it mutates.

    It pickles as `recipe`: a function that rebuilds it, and that function's arguments.
    """

    def __init__(
        self,
        signature: Signature,
        weights: Mapping[str, Any],
        written: Sequence[int],
        launch: Launcher,
        types: Types,
        backend: str,
        recipe: tuple[Any, ...],
    ) -> None:
        self._recipe = recipe
        self.signature, self._weights, self.written, self._launch = signature, [*weights.values()], written, launch
        self._checker, self._types = Checker(signature, types, takes_residents=backend != CPU), types
        self._names = [*(each.path for each in signature.inputs), *weights]
        self._arrays = [number for number, each in enumerate(signature.inputs) if each.shape is not None]
        self._roles = [overlap.role_of(number in written) for number in self._arrays]

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        inputs = self._checker.inputs_of(args, kwargs)
        inputs += self._weights
        if self.written:
            self._require_writable(inputs)
        originals = {}
        for number in self._arrays:
            array = inputs[number]
            flags = array.flags
            if not (flags.c_contiguous and flags.aligned and array.dtype.isnative):
                if isinstance(array, Resident):
                    raise ValueError(f"{self._names[number]} is on a device, where it must be in C order")
                originals[number] = array
                inputs[number] = np.array(array, self.signature.inputs[number].dtype, order="C")
        outputs = self._launch_on_copies(inputs, originals) if originals else self._launch(*inputs)
        return build(self.signature.result, outputs, self._types)

    def _launch_on_copies(self, inputs: list[Any], originals: Mapping[int, np.ndarray]) -> Sequence[Any]:
        try:
            outputs = self._launch(*inputs)
        finally:
            for number in originals.keys() & self.written:
                originals[number][...] = inputs[number]
        given = {id(inputs[number]): original for number, original in originals.items()}
        return [given.get(id(output), output) for output in outputs]

    @functools.cached_property
    def _weight_index(self) -> tuple[overlap.Index[int], list[tuple[int, int]]]:
        """Where the weights lie, and the pairs of them whose bounds overlap. Neither changes between calls."""
        index, first = overlap.Index[int](), len(self.signature.inputs)
        numbered = [(k, weight) for k, weight in enumerate(self._weights, first) if isinstance(weight, np.ndarray)]
        return index, [(number, other) for number, weight in numbered for other in index.add(weight, number)]

    def _require_writable(self, inputs: Sequence[Any]) -> None:
        for number in self.written:
            if not inputs[number].flags.writeable:
                raise ValueError(f"the program writes to {self._names[number]}, which is read-only")
            if overlaps_itself(inputs[number]):
                raise ValueError(f"the program writes to {self._names[number]}, whose elements share memory")
        weights, pairs = self._weight_index
        arrays = [inputs[number] for number in self._arrays]
        if len(arrays) <= _MAX_TESTED_BY_PAIRS or not overlap.are_apart(self._roles, arrays):
            pairs = [*pairs, *itertools.combinations(self._arrays, 2)]
        for number in self._arrays if self._weights else ():
            pairs = [*pairs, *((number, k) for k in weights.overlapping(*overlap.byte_bounds(inputs[number])))]
        for pair in pairs:
            number, other = pair if pair[0] in self.written else pair[::-1]
            if number in self.written and np.shares_memory(inputs[number], inputs[other]):
                names = self._names
                raise ValueError(f"the program writes to {names[number]}, so {names[other]} must not overlap it")
