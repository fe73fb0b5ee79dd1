"""The pass that chooses a schedule for each nest, and replaces the nest with a kernel launch."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from ..analysis.aliasing import Aliases
from ..base import Pass
from ..nests import cost
from ..nests import expr as ex
from ..nests.expr import Rewriter
from ..nests.nest import Nest
from ..nests.reader import GENERIC, blocks_outside_nests, read_nest_on_buffers
from ..walk import body_of, find, functions, ops_in, remove_unused, users
from .device_scalars import DeviceScalars, remove_unused_reads
from .kernels import Kernels
from .schedules.attention import find_attention
from .schedules.attention_kernel import launch_attention
from .schedules.cublas import find_gemm, launch_gemm
from .schedules.elementwise import launch_elementwise, launch_store
from .schedules.matmul import find_epilogue, launch_matmul, result_stores
from .schedules.matmul_matching import Matmul, find_matmul, find_matmuls
from .schedules.reductions import launch_reduction
from .schedules.rows import find_rows
from .schedules.scalar_loops import launch_scalar_loops
from .schedules.scans import launch_scan, scanned_axis
from .schedules.scatter import launch_scatter


@dataclass(frozen=True)
class MapToGpu(Pass):
    """Replace linalg ops on buffers, and scalar loops over buffers, by launches of `gpu.func` kernels."""

    name = "sw-gpu-map"

    def run(self, module: ir.Module) -> None:
        kernels = Kernels(module)
        for function in functions(module):
            _hoist_tables(function)
            remove_unused(function)
            launch_scalar_loops(kernels, function, Aliases(function))
            with ex.rewriting():
                aliases, scalars = Aliases(function), DeviceScalars(function)
                for block in list(blocks_outside_nests(function)):
                    _map_block(kernels, ops_in(block), aliases, scalars)
            remove_unused_reads(function)
            remove_unused(function)


def _hoist_tables(function: ir.Operation) -> None:
    """Move constant tables to the function's entry, so the host looks up their device addresses once per call."""
    for table in find(function, ["memref.get_global"]):
        for op in (*(user for user in users(table.result) if user.name == "memref.cast"), table):
            if op != (first := body_of(function).operations[0].operation):
                op.move_before(first)


def _map_block(kernels: Kernels, ops: list[ir.Operation], aliases: Aliases, scalars: DeviceScalars) -> None:
    with_device_scalars = Rewriter(scalars.on_device)
    nests = {
        op: read_nest_on_buffers(op).flattened().rewritten(with_device_scalars) for op in ops if op.name == GENERIC
    }
    for op in (op for op in ops if op.name == "memref.store"):
        with ir.InsertionPoint(op), op.location:
            launch_store(kernels, scalars.stored_by(op), op)
        ex.discard(op)
    ex.discard(*(op for nest in nests.values() for op in nest.ops))
    while nests:
        op = next(iter(nests))
        nest, later = nests.pop(op), ops[ops.index(op) + 1 :]
        matmul = None if (found := find_matmul(nest)) is None or found.is_deep else found
        # A kernel for several nests runs where the last of them stood.
        if matmul is not None and (attention := find_attention(matmul, later, nests, aliases)) is not None:
            with ir.InsertionPoint(attention.ops[-1]), op.location:
                launch_attention(kernels, attention)
            for member in attention.ops:
                nests.pop(member, None)
        elif matmul is not None and (epilogue := find_epilogue(matmul, later, nests, aliases)) is not None:
            with ir.InsertionPoint(epilogue.ops[-1]), op.location:
                _launch_matmul(kernels, matmul, epilogue, [nests.pop(epilogue.ops[-1])], aliases)
        elif matmul is None and (rows := find_rows(nest, later, nests, aliases)):
            members = [nest, *(nests.pop(stage.ops[-1]) for stage in rows.stages[1:])]
            with ir.InsertionPoint(rows.ops[-1]), op.location:
                rows.launch(kernels, functools.partial(_launch_each, kernels, members, aliases))
        else:
            with ir.InsertionPoint(op), op.location:
                _launch(kernels, nest, aliases)


def _launch_matmul(
    kernels: Kernels, matmul: Matmul, epilogue: Nest | None, after: Sequence[Nest], aliases: Aliases
) -> None:
    """`after` holds the epilogue as a nest of its own, to run after cuBLAS."""
    stores = result_stores(matmul, epilogue)

    def own() -> None:
        _launch_plain(kernels, matmul.nest) if matmul.is_deep else launch_matmul(kernels, matmul, stores)

    if (gemm := find_gemm(matmul, stores)) is None:
        own()
    else:
        launch_gemm(kernels, gemm, after, functools.partial(_launch_each, kernels, aliases=aliases), own)


def _launch_each(kernels: Kernels, nests: Sequence[Nest], aliases: Aliases) -> None:
    for nest in nests:
        _launch(kernels, nest, aliases)


def _launch(kernels: Kernels, nest: Nest, aliases: Aliases) -> None:
    matmuls = find_matmuls(nest)
    if nest.ordered and (axis := scanned_axis(nest, aliases)) is not None:
        launch_scan(kernels, nest, axis, aliases)
    elif nest.ordered:
        launch_scatter(kernels, nest, aliases)
    elif all(matmuls):
        for matmul in filter(None, matmuls):
            _launch_matmul(kernels, matmul, None, [], aliases)
    else:
        _launch_plain(kernels, nest)


def _launch_plain(kernels: Kernels, nest: Nest) -> None:
    nest = nest.permuted(cost.loop_order(nest)).collapsed()
    (launch_reduction if any(store.combine for store in nest.stores) else launch_elementwise)(kernels, nest)
