"""The simulator finds the faults that are planted in real kernels."""

import numpy as np
import pytest
from devices import both_orders, numbers
from mlir import ir

import stepwell as sw
from stepwell.passes import emit
from stepwell.passes.emit import Val
from stepwell.passes.gpu.mapping import MapToGpu
from stepwell.passes.walk import find


def running(function, plant, monkeypatch, tmp_path):
    """Compiled with `plant(module)` right after its kernels are made."""
    make_kernels = MapToGpu.run
    monkeypatch.setattr(MapToGpu, "run", lambda self, module: (make_kernels(self, module), plant(module)))
    monkeypatch.setenv("STEPWELL_CACHE_DIR", str(tmp_path))
    return sw.compile(function, backend="cuda-sim", fullgraph=True)


def without_barrier(number):
    return lambda module: find(module.operation, ["gpu.barrier"])[number].erase()


def with_barrier_for_half(module):
    barrier = find(module.operation, ["gpu.barrier"])[0]
    thread = Val(find(module.operation, ["gpu.thread_id"])[0].result)
    with ir.InsertionPoint(barrier):
        emit.if_else(thread < 64, lambda: emit.create("gpu.barrier") and None)
    barrier.erase()


def shifted(name, is_shared, elements):
    def plant(module):
        ops = find(module.operation, [name])
        op = next(op for op in ops if (op.operands[1].type.memory_space is not None) == is_shared)
        with ir.InsertionPoint(op):
            op.operands[2] = (Val(op.operands[2]) + elements).value

    return plant


def row_sums(x):
    return x.sum(axis=1)


def product(x):
    return x[:, :40] @ x[:, 40:80].T


@pytest.mark.parametrize(
    ("function", "plant", "complaint"),
    [
        (row_sums, without_barrier(0), "no write and barrier before it"),
        (product, without_barrier(1), "a race on byte .* with no barrier"),
        (row_sums, with_barrier_for_half, "thread 64: a divergent barrier"),
        (row_sums, shifted("memref.store", False, 1), "out of bounds, at byte 36 of a buffer of 36 bytes"),
        (row_sums, shifted("memref.store", False, -1), "out of bounds, at byte -4"),
        (row_sums, shifted("memref.store", True, 1), "out of bounds, at byte 1024 of a shared array of 1024"),
        (np.negative, shifted("vector.store", False, 1), "misaligned"),
    ],
)
def test_it_catches(function, plant, complaint, monkeypatch, tmp_path):
    with pytest.raises(sw.DeviceError, match=complaint):
        running(function, plant, monkeypatch, tmp_path)(numbers(9, 4096))


def test_it_goes_on_working_after_a_fault(monkeypatch, tmp_path):
    with pytest.raises(sw.DeviceError):
        running(row_sums, without_barrier(0), monkeypatch, tmp_path)(numbers(9, 4096))
    monkeypatch.undo()
    assert np.array_equal(sw.compile(row_sums, backend="cuda-sim")(np.ones((9, 4096))), np.full(9, 4096))


def test_a_race_in_global_memory_shows_between_the_two_orders(monkeypatch, tmp_path):
    def to_one_place(module):
        for store in find(module.operation, ["vector.store"]):
            with ir.InsertionPoint(store):
                store.operands[2] = emit.as_index(0).value

    compiled, x = running(np.negative, to_one_place, monkeypatch, tmp_path), np.arange(4096, dtype=np.float32)
    assert [compiled(x)[0] for _ in both_orders()] == [-4092, 0]
