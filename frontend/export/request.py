"""Turns the arguments of `export` into a `Request` to capture."""

import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ...runtime.plan import Constant
from ...runtime.signature import Checker, Signature
from ..module import Module
from ..tracing import Site
from .capturing import Request
from .dims import declared_inputs
from .snapshots import require_child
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
