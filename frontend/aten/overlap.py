"""Guards how a written argument overlaps the other arguments.

AOTAutograd compiles for the overlaps and storage offsets of the first call, and Dynamo checks neither.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

import torch
from torch import fx
from torch._dynamo.guards import GuardBuilder, _get_closure_vars, install_guard
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._guards import Guard

_storage_of = torch._C._storage_address


def _overlaps(tensors: Sequence[torch.Tensor], written: Collection[int]) -> list[tuple[int, int]]:
    """The position and offset of each tensor that may overlap another in a storage that is written."""
    storages = list(map(_storage_of, tensors))
    if len(set(storages)) == len(storages):
        return []
    spans, changed = defaultdict(list), {storages[position] for position in written}
    for position, (x, storage) in enumerate(zip(tensors, storages, strict=True)):
        if storage in changed and x.numel():
            length = sum((n - 1) * stride for n, stride in zip(x.shape, x.stride(), strict=True)) + 1
            spans[storage].append((x.data_ptr(), x.data_ptr() + length * x.element_size(), position))
    found = set()
    for group in spans.values():
        reach, reaching = 0, 0
        for start, end, position in sorted(group):
            if start < reach:
                found |= {position, reaching}
            reach, reaching = max((reach, reaching), (end, position))
    return [(position, int(tensors[position].storage_offset())) for position in sorted(found)]


def _names_an_offset(node: fx.Node) -> bool:
    return "as_strided" in str(node.target) and (len(node.args) > 3 or "storage_offset" in node.kwargs)


def guard_overlaps(written: Collection[int | None], static: Collection[int | None]) -> None:
    """Make Dynamo compile again if the overlaps change, or if an offset does that `as_strided` relies on.

    `written` holds positions among the arguments of Dynamo's graph, and `static` those whose offset was traced as a
    constant.
    """
    captured = InstructionTranslator.current_tx().output
    addressed = static if any(map(_names_an_offset, captured.graph.nodes)) else ()
    arguments = [
        (position, each.source)
        for position, each in enumerate(captured.graphargs)
        if each.is_tensor and not each.pass_arg_as_tensor and each.example.layout == torch.strided
        if type(each.example) in (torch.Tensor, torch.nn.Parameter)
    ]
    changed, pinned = ([k for k, each in enumerate(arguments) if each[0] in chosen] for chosen in (written, addressed))
    if not changed or (len(arguments) == 1 and not pinned):
        return

    def layout(*tensors: torch.Tensor) -> object:
        return _overlaps(tensors, changed), [tensors[k].storage_offset() for k in pinned]

    def create(builder: GuardBuilder, guard: Guard) -> None:
        expected = layout(*(builder.get(source) for _, source in arguments))
        code = f"___layout({', '.join(builder.arg_ref(source.name) for _, source in arguments)}) == {expected}"
        reason = "the written arguments overlap the others as they did, at the same offsets"
        builder.add_python_lambda_leaf_guard_to_root([code], [reason], {**_get_closure_vars(), "___layout": layout})

    install_guard(arguments[changed[0]][1].make_guard(create))
