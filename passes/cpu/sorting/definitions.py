"""Gives a body to each function that `sw-expand-sort` declares."""

from typing import Any

import numpy as np
from mlir import ir

from ....dialects.attributes import LONGEST, ROUTINE, TIED
from ... import emit
from ...analysis.aliasing import is_buffer
from ...emit import Val
from ...lowlevel import word
from ...target import Target
from ..routines import Pointer, Routines
from .compaction import Compaction
from .lines import Lines
from .quicksort import Quicksort


def define(module: ir.Module, declaration: ir.Operation, target: Target) -> None:
    attributes, routines = declaration.attributes, Routines(module, target)
    routine = attributes[ROUTINE].value
    del attributes[ROUTINE]
    with declaration.location:
        block = emit.new_block(declaration, 0, attributes["function_type"].value.inputs)
        with ir.InsertionPoint(block):
            arguments: list[Any] = [Pointer.to(Val(each)) if is_buffer(each) else Val(each) for each in block.arguments]
            if routine == "pick":
                Compaction(routines, *arguments).run()
            else:
                buffer, offset, *arguments = arguments
                keys, longest, has_ties = buffer + offset, attributes[LONGEST].value, routine == "argsort"
                quicksort = Quicksort(
                    routines, keys.bits, longest, np.dtype(attributes[TIED].value) if has_ties else None
                )
                Lines(quicksort, keys, *arguments, *([] if has_ties else [keys, word(0)])).sort(longest)
            emit.create("func.return")
