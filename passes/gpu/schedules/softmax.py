"""Recognises a plain softmax in attention's chain: `exp(score - peak)`, divided by its total before or after."""

from dataclasses import dataclass

from ...nests import expr as ex
from ...nests.expr import Expr
from ...nests.nest import Store
from ...nests.scalar_ops import narrow_source, narrowed_to
from .attention import Attention


@dataclass(frozen=True)
class Softmax:
    """`total` sums `exp(peak.value - shift)`. `weight` is that exponential, over `divisor` if there is one.

    `shift` and `divisor` are the peak and the total, or a constant in their place in rows that the program chooses.
    """

    peak: Store
    total: Store
    shift: Expr
    weight: Expr
    divisor: Expr | None


def find_softmax(attention: Attention) -> Softmax | None:
    reducing = [each for stage in attention.stages if stage.reduced for each in stage.stores]
    if [each.combine for each in reducing] != ["arith.maximumf", "arith.addf"]:
        return None
    peak, total = reducing
    exponential, left = total.value, attention.mix.left
    if exponential.name != "math.exp" or exponential.args[0].name != "arith.subf" or exponential.type != left.type:
        return None
    score, shift = exponential.args[0].args
    if score is not peak.value or not _stands_for(attention, shift, peak):
        return None
    quotients = [node for node in ex.nodes([left]) if node.name == "arith.divf" and node.args[0] is exponential]
    for weight in (exponential, *(node for node in quotients if _stands_for(attention, node.args[1], total))):
        if left is weight or _is_rounded_like_the_result(attention, weight):
            return Softmax(peak, total, shift, weight, None if weight is exponential else weight.args[1])
    return None


def _stands_for(attention: Attention, value: Expr, reduction: Store) -> bool:
    definitions = {each.place: each.value for stage in attention.stages if not stage.reduced for each in stage.stores}
    value = definitions.get(value, value)
    if value.name != "arith.select" or value.dims >> attention.scores.column & 1:
        return value is reduction.place
    return reduction.place in value.args[1:] and any(arm.name == "const" for arm in value.args[1:])


def _is_rounded_like_the_result(attention: Attention, weight: Expr) -> bool:
    """Whether the weights are rounded to the result's half type.

    Online softmax rounds weights for the tensor cores at a different scale, which would show in a wider result.
    """
    source = narrow_source(attention.mix.left)
    if source is None or weight.type != "f32" or any(each.value.type != source.type for each in attention.outputs):
        return False
    return source is narrowed_to(weight, source.type)
