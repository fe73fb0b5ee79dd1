"""A program's arrays as a caller outside Python sees them: flat lists, with names and sizes."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ...runtime.artifact import Manifest
from ...runtime.expressions import translate
from ...runtime.plan import Constant, Integer, Named, Output, Scalar, View
from ...runtime.signature import Axis
from ...runtime.structure import Leaf, Node, child_paths


def leaf_paths(node: Node, path: str) -> list[tuple[str, int]]:
    if isinstance(node, Leaf | Constant):
        return [(path, node.number)] if isinstance(node, Leaf) else []
    pairs = zip(node.children, child_paths(node, path), strict=True)
    return [found for child, child_path in pairs for found in leaf_paths(child, child_path)]


def distinct(names: Iterable[str]) -> list[str]:
    taken: list[str] = []
    for name in names:
        while name in taken:
            name += "_"
        taken.append(name)
    return taken


def dotted(paths: Iterable[str]) -> list[str]:
    """`batch.x.0` for `batch['x'][0]`."""
    return distinct(re.sub(r"\['(.*?)'\]|\[(.*?)\]", lambda key: f".{key[1] or key[2] or ''}", path) for path in paths)


def _whole(name: str, dtype: np.dtype, shape: Sequence[str], order: Iterable[int]) -> View:
    steps, step = [""] * len(shape), "2" if dtype.kind == "c" else "1"
    for axis in reversed([*order]):
        steps[axis], step = step, f"({step})*({shape[axis]})"
    return View(Named(name), dtype, tuple(shape), tuple(steps), "0", writeable=True, may_be_whole=True)


def whole_view(manifest: Manifest, name: str) -> View:
    """A view of the whole of the input, weight or allocation that the plan calls `name`."""
    number, inputs = int(name[1:]), manifest.signature.inputs
    if name.startswith("o"):
        allocation = manifest.plan.allocations[number]
        return _whole(name, allocation.dtype, allocation.shape, allocation.order)
    if number < len(inputs):
        axes = range(len(inputs[number].shape or ()))
        return _whole(name, inputs[number].dtype, [f"{name}.shape[{axis}]" for axis in axes], axes)
    weight = manifest.weights[number - len(inputs)]
    return _whole(name, weight.dtype, [*map(str, weight.shape)], weight.order or ())


def results_of(manifest: Manifest) -> list[tuple[str, Output]]:
    """Each leaf of the result, with its path. `Named` outputs are resolved, so none is returned."""

    def resolved(output: Output) -> Output:
        while isinstance(output, Named) and output.name.startswith("v"):
            output = manifest.plan.outputs[int(output.name[1:])]
        return whole_view(manifest, output.name) if isinstance(output, Named) else output

    paths = leaf_paths(manifest.signature.result, "result")
    return [(path, resolved(manifest.plan.outputs[number])) for path, number in paths]


def axis_of(manifest: Manifest, variable: str) -> int | Axis:
    """The declared size that a plan variable such as `x0.shape[1]` refers to."""
    number, position = map(int, re.findall("[0-9]+", variable))
    return (manifest.signature.inputs[number].shape or ())[position]


def spelled_size(manifest: Manifest, size: str) -> str:
    """A size as text, in terms of the dimensions' names, or `?` if it depends on the data."""

    def atom(value: int | str) -> str:
        if isinstance(value, str) and value.startswith("r"):
            return "?"
        axis = axis_of(manifest, value) if isinstance(value, str) else value
        if isinstance(axis, int):
            return str(axis)
        text = axis.spelled(axis.dimension.name)
        return text if axis == replace(axis, scale=1, offset=0) else f"({text})"

    text = translate(size, atom, lambda name, a, b: f"{name}({a}, {b})" if name.isalpha() else f"({a} {name} {b})")
    return "?" if "?" in text else text[1:-1] if text.startswith("(") else text


def spelled_type(manifest: Manifest, output: Output) -> str:
    if isinstance(output, View):
        return f"{output.dtype}[{', '.join(spelled_size(manifest, size) for size in output.shape)}]"
    return str(output.dtype) if isinstance(output, Scalar) else "int64" if isinstance(output, Integer) else "any type"
