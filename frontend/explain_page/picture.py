"""Lays a graph out from top to bottom, with a frame around the ops of each kernel."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from .dataflow import ABSORBED, Node
from .lowering import PACKING, Kernel

MAX_NODES = 400
# Sizes in pixels.
_LETTER_WIDTH = 7.4
_NODE_HEIGHT = 38
_MIN_WIDTH = 64
_MARGIN = 12
_TITLE_HEIGHT = 26
_TITLE_WIDTH = 260
_GAP_ACROSS = 16
_GAP_DOWN = 22


@dataclass(eq=False)
class _Box:
    """An op, or a frame with `members`. Its position is relative to the corner of its container."""

    width: float = 0
    height: float = _NODE_HEIGHT
    x: float = 0
    y: float = 0
    node: Node | None = None
    frame: "_Box | None" = None
    members: "list[_Box]" = field(default_factory=list)
    sources: "list[_Box]" = field(default_factory=list)


B = TypeVar("B", bound=Hashable)


def picture(nodes: Sequence[Node], kernels: Sequence[Kernel]) -> dict[str, Any]:
    """An op that several kernels recompute is shown in each of them."""
    frames = defaultdict[int, _Box](_Box)
    boxes = _boxes(nodes[:MAX_NODES], _kernels_of_ops(nodes, kernels), frames)
    for frame in (frame for number, frame in frames.items() if kernels[number].kind == PACKING):
        _show_packing(frame, boxes)
    for frame in frames.values():
        width, height = _arrange(frame.members, {box: box.sources for box in frame.members})
        frame.width, frame.height = max(width + 2 * _MARGIN, _TITLE_WIDTH), height + _TITLE_HEIGHT + _MARGIN
        frame.sources = [source for box in frame.members for source in box.sources]
        _move(frame.members, (frame.width - width) / 2, _TITLE_HEIGHT)
    outer = list(dict.fromkeys(box.frame or box for box in boxes))
    width, height = _arrange(outer, {box: [each.frame or each for each in box.sources] for box in outer})
    _move(outer, _MARGIN, _MARGIN)
    for frame in frames.values():
        _move(frame.members, frame.x, frame.y)
    positions = {box: position for position, box in enumerate(boxes)}
    return {
        "width": width + 2 * _MARGIN,
        "height": height + 2 * _MARGIN,
        "omitted": len(nodes[MAX_NODES:]),
        "frames": [{**_outline(frame), "kernel": number} for number, frame in frames.items()],
        "nodes": [
            {**_outline(box), **vars(box.node), "operands": [positions[s] for s in box.sources]} for box in boxes
        ],
    }


def _kernels_of_ops(nodes: Sequence[Node], kernels: Sequence[Kernel]) -> dict[int, set[int]]:
    """For each op, the kernels that compute it."""
    owners, users = defaultdict[int, set[int]](set), defaultdict[int, list[int]](list)
    for position, kernel in enumerate(kernels):
        for number in kernel.numbers:
            owners[number].add(position)
    for node in reversed(nodes):
        if node.name in ABSORBED and not owners[node.number] and all(owners[user] for user in users[node.number]):
            owners[node.number] = {owner for user in users[node.number] for owner in owners[user]}
        for operand in node.operands:
            users[operand].append(node.number)
    return owners


def _boxes(nodes: Sequence[Node], owners: Mapping[int, set[int]], frames: Mapping[int, _Box]) -> list[_Box]:
    copies: dict[int, list[_Box]] = {}
    for node in nodes:
        width = max(_MIN_WIDTH, max(len(node.label), len(node.type)) * _LETTER_WIDTH + 16)
        holders = [frames[owner] for owner in sorted(owners[node.number])]
        copies[node.number] = [_Box(width, node=node, frame=frame) for frame in holders] or [_Box(width, node=node)]
        for box in copies[node.number]:
            for made in (copies[operand] for operand in node.operands if operand in copies):
                box.sources.append(next((each for each in made if each.frame is box.frame), made[-1]))
            if box.frame:
                box.frame.members.append(box)
    return [box for made in copies.values() for box in made]


def _show_packing(frame: _Box, boxes: Sequence[_Box]) -> None:
    """Relabel the matmul in a packing kernel as "pack", and draw an edge from it to the real matmul."""
    for pack in frame.members:
        if pack.node and pack.node.name == "sw.matmul":
            for matmul in (box for box in boxes if box.node is pack.node and box is not pack):
                matmul.sources.append(pack)
            pack.node = replace(pack.node, label="pack", type="")


def _arrange(boxes: Sequence[_Box], sources: Mapping[_Box, Sequence[_Box]]) -> tuple[float, float]:
    """Put each box in a row below its sources, and near them. Returns the total width and height."""
    depths, bottom = _depths(sources), 0.0
    for depth in sorted(set(depths.values())):
        row = [box for box in boxes if depths[box] == depth]
        above = {box: [each for each in sources[box] if depths.get(each, depth) < depth] for box in row}
        wanted = {box: sum(s.x + s.width / 2 for s in above[box]) / (len(above[box]) or 1) for box in row}
        edge = -float("inf")
        for box in sorted(row, key=wanted.__getitem__):
            box.x, box.y = max(edge, wanted[box] - box.width / 2), bottom
            edge = box.x + box.width + _GAP_ACROSS
        _move(row, sum(wanted[box] - box.x - box.width / 2 for box in row) / len(row), 0)
        bottom += max(box.height for box in row) + _GAP_DOWN
    _move(boxes, -min((box.x for box in boxes), default=0), 0)
    return max((box.x + box.width for box in boxes), default=0), max(0, bottom - _GAP_DOWN)


def _depths(sources: Mapping[B, Sequence[B]]) -> dict[B, int]:
    """The row of each box. A user loop can make frames feed each other; the edge that closes the cycle is ignored."""
    depths: dict[B, int] = {}

    def depth_of(box: B) -> int:
        if box not in depths:
            depths[box] = -1
            depths[box] = 1 + max([depth_of(each) for each in sources[box] if each in sources], default=-1)
        return depths[box]

    for box in sources:
        depth_of(box)
    return depths


def _move(boxes: Sequence[_Box], across: float, down: float) -> None:
    for box in boxes:
        box.x, box.y = box.x + across, box.y + down


def _outline(box: _Box) -> dict[str, float]:
    return {name: round(getattr(box, name), 1) for name in ("x", "y", "width", "height")}
