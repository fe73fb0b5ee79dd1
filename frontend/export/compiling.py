"""From a program's `sw` IR to its object code."""

from collections.abc import Sequence

from mlir import ir

from ...dialects import new_context, verify
from ...passes import pipelines
from ...passes.abi import entry_name
from ...passes.base import Pass
from ...passes.interrupts import interruptible
from ...passes.sw.inline_calls import InlineCalls
from ...passes.sw.resolve_transforms import ResolveTransforms
from ...passes.sw.simplify import Simplify
from ...passes.target import find_target
from ...passes.walk import functions, is_public
from ...runtime.artifact import Compiled
from .. import caching
from ..tracing.finished.ir_text import COMMON_NAME


def flatten(module: ir.Module) -> None:
    for step in (InlineCalls(), ResolveTransforms(), Simplify()):
        step.run(module)


@interruptible
def flattened(text: str) -> str:
    """The one public function in `text`, as `COMMON_NAME`, with its calls inlined and simplified."""
    with new_context(), ir.Location.unknown():
        module = ir.Module.parse(text)
        verify(module)
        [function] = filter(is_public, functions(module))
        flatten(module)
        function.attributes["sym_name"] = ir.StringAttr.get(COMMON_NAME)
        return str(module)


def compiled_for(cpu: str, name: str, text: str, backend: str, passes: Sequence[Pass] = ()) -> Compiled:
    """With a user's `passes`, the cache key is of their output. That covers their source, and all that they read."""
    target = find_target(cpu)
    keyed = pipelines.text_at("llvm", flattened(text), cpu, passes, backend) if passes else text
    key = caching.Key(target, {"program": caching.digest_of(keyed), "backend": backend})
    code = caching.cached(name, key, lambda: pipelines.compile_to_object(flattened(text), cpu, passes, backend))
    return Compiled(entry_name(COMMON_NAME), code.contents, caching.support_code(target))
