"""Upstream's conversions, which leave fewer ops to translate."""

from mlir import ir

from ..base import run_upstream
from ..walk import is_script, nested_ops, ops_in

_FROM_TOSA = (
    "tosa-to-scf,func.func(tosa-optional-decompositions,canonicalize,tosa-infer-shapes,tosa-make-broadcastable,"
    "tosa-to-linalg-named,tosa-to-linalg,tosa-to-arith{include-apply-rescale=true}),tosa-to-tensor,canonicalize"
)
# In order: each pipeline, and the prefixes of the ops that call for it.
_CONVERSIONS = {
    _FROM_TOSA: ("tosa.",),
    "lift-cf-to-scf": ("cf.br", "cf.cond_br", "cf.switch"),
    "affine-expand-index-ops,lower-affine": ("affine.",),
    "linalg-generalize-named-ops": ("linalg.",),
}


def converted(module: ir.Module) -> ir.Module:
    """A converted copy. The functions that need no translation must stay as they are."""
    copy = ir.Module.create()
    for op in ops_in(module.body):
        if not is_script(op):
            op.clone(ip=ir.InsertionPoint(copy.body))
    for pipeline, prefixes in _CONVERSIONS.items():
        if any(op.name.startswith(prefixes) for op in nested_ops(copy.operation)):
            run_upstream(copy, pipeline)
    return copy
