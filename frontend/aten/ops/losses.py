"""The checks that eager mode's losses make on their elements. torch's decompositions compute the losses themselves."""

from ....dialects.types import INT64
from ...numpy_ops.ufunc.kernels import anywhere
from ...tracing import checks
from ...tracing.value import Value, select
from .operands import as_value, checked
from .table import Call, precondition


@precondition("binary_cross_entropy")
def _probabilities(call: Call, x: Value, target: Value, *_: object) -> None:
    for name, operand in (("input", x), ("target", target)):
        message = f"all elements of {name} should be between 0 and 1"
        checks.require(~anywhere(~((operand >= 0) & (operand <= 1))), lambda text=message: RuntimeError(text))


@precondition("nll_loss_forward nll_loss2d_forward")
def _classes(call: Call, x: Value, target: Value, weight: Value | None, reduction: int, ignored: int) -> None:
    target = target.cast(INT64)
    checked(select(target.eq(as_value(ignored, INT64)), 0, target), x.shape[min(x.ndim - 1, 1)])
