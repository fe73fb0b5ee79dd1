"""Raises a dot product in a user's loop to a matrix-vector product, and one of those to a matmul.

The products of a strip of iterations are computed ahead of it, and the loop only reads them. So the rest of its body
keeps its order, and need not be independent. `products.py` recognises a product, `strips.py` moves it, and
`footprints.py` tests that the loop does not write what is now read early. `jamming.py` is for loops that
accumulate elementwise, and `body.py` serves both.
"""

from dataclasses import dataclass

from mlir import ir

from ...analysis.aliasing import Aliases
from ...base import Pass
from ...nests import expr as ex
from ...nests.reader import GENERIC
from ...walk import body_of, constant_int, find, functions, ops_in, remove_unused


@dataclass(frozen=True)
class RaiseLoops(Pass):
    """Compute the dot and matrix-vector products of many iterations of a loop at once, ahead of them."""

    name = "sw-raise-loops"

    def run(self, module: ir.Module) -> None:
        for function in functions(module):
            # Inner loops come first, so that what is raised from one may be raised again.
            for loop in filter(_has_array_code, find(function, ["scf.for"])):
                # Importing these would slow the first call of other programs.
                from .jamming import jam_updates
                from .strips import raise_products

                with ex.rewriting():
                    is_changed = raise_products(loop, aliases := Aliases(function)) or jam_updates(loop, aliases)
                if is_changed:
                    remove_unused(function)


def _has_array_code(loop: ir.Operation) -> bool:
    is_plain = constant_int(loop.operands[2]) == 1 and str(loop.operands[0].type) == "i64"
    return is_plain and any(op.name == GENERIC for op in ops_in(body_of(loop)))
