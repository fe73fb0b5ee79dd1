"""The base class of passes that read linalg ops as nests and replace them."""

from collections.abc import Callable

from mlir import ir

from ..analysis.aliasing import Aliases
from ..base import Pass
from ..walk import functions, remove_unused
from . import expr as ex


class NestPass(Pass):
    """Calls `rewrite` on each function, then erases the ops that it discarded or left unused."""

    def run(self, module: ir.Module) -> None:
        for function in functions(module):
            with ex.rewriting():
                finish = self.rewrite(function, Aliases(function))
            remove_unused(function)
            if finish is not None:
                finish()

    def rewrite(self, function: ir.Operation, aliases: Aliases) -> Callable[[], None] | None:
        """May return a last step, which runs once those ops have been erased."""
        raise NotImplementedError
