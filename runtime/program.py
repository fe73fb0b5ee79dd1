"""Calls an exported program: checks the arguments, gives the code the layout that it needs, and builds the result."""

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

# With more written arrays, sorting them all by address is faster.
_MAX_WRITTEN_TESTED_BY_PAIRS = 3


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
        self._roles = [overlap.role_of(number in written) for number in range(len(self._names))]
        self._arrays = [number for number, each in enumerate(signature.inputs) if each.shape is not None]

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

    def _require_writable(self, inputs: Sequence[Any]) -> None:
        arrays = {number: each for number, each in enumerate(inputs) if isinstance(each, np.ndarray | Resident)}
        is_apart = len(self.written) > _MAX_WRITTEN_TESTED_BY_PAIRS and overlap.are_apart(
            [self._roles[number] for number in arrays], [*arrays.values()]
        )
        for number in self.written:
            array, name = inputs[number], self._names[number]
            if not array.flags.writeable:
                raise ValueError(f"the program writes to {name}, which is read-only")
            if overlaps_itself(array):
                raise ValueError(f"the program writes to {name}, whose elements share memory")
            for position, other in () if is_apart else arrays.items():
                if position != number and np.shares_memory(array, other):
                    raise ValueError(f"the program writes to {name}, so {self._names[position]} must not overlap it")
