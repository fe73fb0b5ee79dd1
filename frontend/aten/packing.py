"""Prepacks the weights of linear layers and convolutions into the panels that the matmul kernel reads."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from ...passes.nests.matmul_tiles import MIN_PACKED_COLUMNS, register_tile
from ...passes.target import Target
from ..tracing.layout import inverse
from ..tracing.value import Value
from .ops.operands import InPanels

aten = torch.ops.aten

# For each matmul operator, the position of its weight among the arguments.
MATMULS = {aten.mm.default: 1, aten.addmm.default: 2}
_MIN_PACKED_MATMUL_ELEMENTS = 4096
# Positions among the arguments of `aten.convolution`.
_TRANSPOSED, _GROUPS = 6, 8


class Panels(NamedTuple):
    """The packed layout of a weight of `shape`.

    Permuted by `axes`, the weight's last axis is a matmul's columns, and the others are its depth (the reduction axis).
    It is stored as (panel, depth, column in the panel), with `width` columns in a panel. With a `span` of 2, elements
    that are adjacent along the depth are interleaved in pairs.
    """

    shape: tuple[int, ...]
    axes: tuple[int, ...]
    width: int
    span: int

    @property
    def _sizes(self) -> tuple[int, int, int]:
        """The depth, the number of columns and the number of panels."""
        columns = self.shape[self.axes[-1]]
        return math.prod(self.shape) // columns, columns, -(-columns // self.width)

    @property
    def stored_shape(self) -> tuple[int, ...]:
        depth, _, count = self._sizes
        return count, depth // self.span, self.width * self.span

    def packed(self, weight: torch.Tensor) -> torch.Tensor:
        depth, columns, count = self._sizes
        matrix = weight.permute(self.axes).reshape(depth, columns)
        if columns % self.width:
            matrix = torch.nn.functional.pad(matrix, (0, -columns % self.width))
        panels = matrix.reshape(depth // self.span, self.span, count, self.width).permute(2, 0, 3, 1)
        return panels.clone(memory_format=torch.contiguous_format).view(self.stored_shape)

    def unpacked(self, stored: torch.Tensor) -> torch.Tensor:
        depth, columns, count = self._sizes
        pairs = stored.view(count, depth // self.span, self.width, self.span)
        matrix = pairs.permute(1, 3, 0, 2).reshape(depth, count * self.width)[:, :columns]
        return matrix.reshape([self.shape[axis] for axis in self.axes]).permute(inverse(self.axes))

    def viewed(self, stored: Value) -> Value:
        """Like `unpacked`, but as pure index arithmetic, in which the matmul lowering recognises the panels."""
        depth, columns, count = self._sizes
        pairs = stored.reshape([count, depth // self.span, self.width, self.span])
        matrix = (
            pairs.transpose([1, 3, 0, 2]).reshape([depth, count * self.width]).slice([depth, columns], [0, 0], [1, 1])
        )
        weight = matrix.reshape([self.shape[axis] for axis in self.axes]).transpose(inverse(self.axes))
        return InPanels(weight, stored, self.axes[-1]) if (weight.ndim, self.span) == (2, 1) else weight


def into_panels(weight: torch.Tensor, *panels: Any) -> torch.Tensor:
    return Panels(*panels).packed(weight)


def from_panels(stored: torch.Tensor, *panels: Any) -> torch.Tensor:
    """In an FX graph, this runs only for an operator that falls back to ATen."""
    return Panels(*panels).unpacked(stored)


def panels_of_inputs(graph: fx.Graph, target: Target) -> dict[fx.Node, Panels]:
    """The layouts of the inputs whose only use, directly or through a transpose, is as one operator's weight."""
    found = {}
    for (user, number), panels in panels_of_weights(graph, target).items():
        weight = user.args[number]
        is_swapped = weight.target is aten.permute.default and weight.args[1] == [1, 0]
        if len(weight.users) == 1 and (is_swapped or weight.target is aten.t.default):
            weight, panels = weight.args[0], panels._replace(shape=panels.shape[::-1], axes=panels.axes[::-1])
        if weight.op == "placeholder" and len(weight.users) == 1:
            found[weight] = panels
    return found


def panels_of_weights(graph: fx.Graph, target: Target) -> dict[tuple[fx.Node, int], Panels]:
    """The fastest layout for each weight, if it were constant, keyed by its operator and argument position."""
    convolutions = graph.find_nodes(op="call_function", target=aten.convolution.default)
    # Packed convolutions produce channels-last results. Mixed with unpacked ones, they would transpose back and forth.
    if any(node.args[_TRANSPOSED] or (node.args[_GROUPS] != 1 and not _is_depthwise(node)) for node in convolutions):
        convolutions = []
    uses = {(node, 1): (*range(2, _example(node).ndim), 1, 0) for node in convolutions if node.args[_GROUPS] == 1}
    uses |= {(node, MATMULS[node.target]): (0, 1) for node in graph.nodes if node.target in MATMULS}
    found = {
        (node, number): _panels(node, _example(node.args[number]), axes, target)
        for (node, number), axes in uses.items()
    }
    return {use: panels for use, panels in found.items() if panels is not None}


def _example(node: fx.Node) -> torch.Tensor:
    example: torch.Tensor = node.meta["val"]
    return example


def _is_depthwise(convolution: fx.Node) -> bool:
    outputs, inputs = _example(convolution.args[1]).shape[:2]
    return all(isinstance(n, int) for n in (outputs, inputs)) and (outputs, inputs) == (convolution.args[_GROUPS], 1)


def _panels(user: fx.Node, weight: torch.Tensor, axes: Sequence[int], target: Target) -> Panels | None:
    if weight._has_symbolic_sizes_strides or not weight.is_cpu or weight.layout != torch.strided:
        return None
    columns, result = weight.shape[axes[-1]], _example(user)
    # A single row is not tiled: it is a dot product with each column.
    is_one_row = not result._has_symbolic_sizes_strides and result.numel() == columns
    if (
        columns < MIN_PACKED_COLUMNS
        or is_one_row
        or (user.target in MATMULS and weight.numel() < _MIN_PACKED_MATMUL_ELEMENTS)
    ):
        return None
    has_pairs = weight.dtype == torch.bfloat16 and target.has_dot_products and weight.numel() // columns % 2 == 0
    if not weight.numel() or (weight.dtype not in (torch.float32, torch.float64) and not has_pairs):
        return None
    span = 2 if has_pairs else 1
    tile = register_tile(8 * weight.itemsize * span, columns, target)
    return Panels(tuple(weight.shape), tuple(axes), tile.columns, span)
