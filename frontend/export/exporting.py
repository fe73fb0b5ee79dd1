"""Turns the arguments of `export` into a request to capture, and the capture into a program."""

import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ...runtime.plan import Constant
from ...runtime.signature import Checker, Signature
from ..errors import ExportError
from ..module import Module
from ..tracing import Site
from .boundaries import with_functions
from .capturing import Capture, Request, capture
from .dims import declared_inputs
from .programs import ExportedProgram
from .snapshots import Snapshot, require_child
from .swapping import Origin
from .trees import Describer


def request_for(
    function: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    dynamic_shapes: Any,
    preserved: Iterable[str],
    is_strict: bool,
) -> Request:
    called = function.forward if isinstance(function, Module) else function
    names, values = [*_positional_names(called, args, kwargs), *kwargs], [*args, *kwargs.values()]
    describer = Describer(
        lambda value: type(value) in (np.ndarray, np.memmap) or isinstance(value, np.number | np.bool_)
    )
    arguments = tuple(map(describer.describe, values, names))
    inputs = declared_inputs(names, arguments, describer.leaves, describer.paths, dynamic_shapes)
    signature = Signature(tuple(names), len(args), arguments, inputs, (), False, Constant(None))
    Checker(signature, describer.types).inputs_of(args, kwargs)
    example = {
        axis.dimension.name: (describer.leaves[number].shape[position] - axis.offset) // axis.scale
        for number, position, axis in signature.dynamic_axes()
    }
    paths = tuple(dict.fromkeys([preserved] if isinstance(preserved, str) else preserved))
    for path in paths:
        require_child(function, path)
    name = type(function).__name__ if isinstance(function, Module) else getattr(function, "__name__", "")
    name = re.sub(r"\W", "", name, flags=re.ASCII) or "program"
    code = getattr(inspect.unwrap(called), "__code__", None)
    site = Site(code.co_filename, code.co_firstlineno, code.co_name) if code else Site("<unknown>", 1, name)
    return Request(name, function, site, signature, describer.codecs, example, paths, is_strict)


def _positional_names(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[str]:
    try:
        signature = inspect.signature(function)
    except ValueError:
        return [f"args[{position}]" for position in range(len(args))]
    signature.bind(*args, **kwargs)
    names = []
    for parameter in signature.parameters.values():
        is_rest = parameter.kind is parameter.VAR_POSITIONAL
        names += [f"{parameter.name}[{position}]" for position in range(len(args))] if is_rest else [parameter.name]
    return names[: len(args)]


def exported(request: Request, snapshot: Snapshot) -> ExportedProgram:
    """`request` is for the snapshot's module."""
    captured = capture(request)
    _require_apart(captured, snapshot)
    weights = {
        name: np.array(value, order="K") if type(value) is np.ndarray and id(value) not in snapshot.originals else value
        for name, value in captured.weights.items()
    }
    snapshot.originals.clear()
    text, origin = with_functions(str(captured.graph)), Origin(captured, weights)
    return ExportedProgram(
        request.name, captured.signature, weights, text, captured.graph.launch, request.codecs, origin
    )


def _require_apart(captured: Capture, snapshot: Snapshot) -> None:
    """Each weight is copied by itself, so a write to one would no longer show in another."""
    weights = [(name, snapshot.originals.get(id(value), value)) for name, value in captured.weights.items()]
    for number in captured.graph.launch.plan.written:
        if (position := number - len(captured.signature.inputs)) >= 0:
            name, written = weights[position]
            for other, array in weights:
                if other != name and type(array) is np.ndarray and np.shares_memory(written, array):
                    raise ExportError(f"the code writes to {name}, which shares memory with {other}")
