"""The checks that need a driver in the process, which can never be unloaded. test_gpu_driver.py runs this file."""

import contextlib
import gc
import itertools
import operator
import signal
import sys
import threading
from unittest import mock

import ml_dtypes
import mock_driver
import numpy as np
import pytest
from devices import numbers
from promise import assert_equal, assert_same_call
from standins import cuda_torch, cupy

import stepwell as sw
from benchmarks.catalog import all_benchmarks, assert_agrees
from stepwell.runtime.cuda.abi import Field
from stepwell.runtime.cuda.call import Call
from stepwell.runtime.cuda.device import find_device


def on_gpu(function):
    return sw.compile(function, backend="cuda", fullgraph=True)


def check_what_is_missing(driver):
    driver.failures = {"cuInit": mock_driver.NO_DEVICE}
    with pytest.raises(sw.DeviceError, match="driver is installed, but a CUDA device is missing"):
        on_gpu(np.exp)(numbers(3))
    driver.failures, driver.attributes[mock_driver.CAPABILITY_MAJOR] = {}, 7
    with pytest.raises(sw.DeviceError, match="compute capability 7"):
        sw.Tensor(numbers(3)).to("cuda")
    driver.attributes[mock_driver.CAPABILITY_MAJOR] = 9
    with pytest.raises(sw.DeviceError, match="number 2 is missing: this machine has 2"):
        sw.Tensor(numbers(3)).to("cuda:2")


def check_programs(driver):
    for name in ("layer_norm", "diffusion", "dijkstra"):
        benchmark = all_benchmarks()[name]
        ours, theirs = (benchmark.arguments(benchmark.test_size) for _ in range(2))
        assert_agrees((on_gpu(benchmark.function)(*ours), ours), (benchmark.function(*theirs), theirs))


def check_scalars_of_each_width(driver):
    def f(x, half, single, double, byte, flag):
        return np.where(x > half, x * single, x * double) + byte * (flag > 0)

    args = numbers(50), np.float16(0.5), np.float32(2), np.float64(3), np.int8(-3), np.float32(1)
    assert_same_call(sw.compile(f, backend="cuda", fullgraph=True, dynamic=True), f, *args)


def check_tensors_stay_and_calls_do_not_wait(driver):
    compiled, tensor = sw.compile(lambda x: x * 2 + 1), sw.Tensor(numbers(300)).to("cuda")
    compiled(tensor)
    driver.calls.clear()
    result = compiled(compiled(tensor))
    assert (result.device, result.__dlpack_device__(), driver.calls["cuLaunchKernel"]) == ("cuda", (2, 0), 2)
    assert not [name for name in driver.calls if "Memcpy" in name or "Synchronize" in name or "Module" in name]
    assert_equal(result.numpy(), (numbers(300) * 2 + 1) * 2 + 1)


def check_the_callers_stream(driver):
    graph = on_gpu(np.cumsum).lower(np.arange(99))
    assert_equal(graph.compiled()(np.arange(99), stream=7), (np.cumsum(np.arange(99)),))
    assert (0, 7) in driver.launch_streams


@contextlib.contextmanager
def on_stream(library, stream, device=0):
    library.streams[device] = stream
    yield
    library.streams[device] = 0


def waits_of(driver):
    return [name for name in driver.calls if "Synchronize" in name or "Memcpy" in name]


def check_a_librarys_current_stream_is_used_and_the_host_does_not_wait(driver):
    compiled, x = sw.compile(lambda x: (x * 2, x.sum()), fullgraph=True), cupy.array(np.ones(300), "cuda")
    compiled(x)
    driver.calls.clear()
    driver.launch_streams.clear()
    with on_stream(cupy, 7):
        doubled, total = compiled(compiled(x)[0])
    assert (driver.launch_streams, waits_of(driver)) == ({(0, 7)}, [])
    with on_stream(cupy, 7):
        assert_equal([doubled.get(), total.get()], [np.full(300, 4.0), np.array(600.0)])


def increment(x):
    x += 1


def check_two_libraries_streams_wait_for_each_other(driver):
    def f(x, y):
        x *= 2
        y *= 2

    x, y = cupy.array(np.ones(9), "cuda"), cuda_torch.array(np.ones(9), "cuda")
    with on_stream(cupy, 7), on_stream(cuda_torch, 8):
        sw.compile(increment, fullgraph=True)(y)
        sw.compile(f, fullgraph=True)(x, y)
        assert_equal([y.get(), x.get()], [np.full(9, 4.0), np.full(9, 2.0)])


def check_a_tensor_is_ordered_across_streams_and_freed_after_its_last_use(driver):
    x, add = cupy.array(np.ones(9), "cuda"), sw.compile(lambda a, b: a + b, fullgraph=True)
    pending = sw.Tensor(np.ones(9)).to("cuda") * 3
    with on_stream(cupy, 7):
        wrapped = sw.Tensor(x)
        result = add(wrapped, pending)
    del pending
    with find_device("cuda").using():
        find_device("cuda").wait()
    assert_equal(result.numpy(), np.full(9, 4.0))


def check_a_consumers_stream_waits_and_its_memory_outlasts_its_work(driver):
    compiled, out = sw.compile(np.copyto, fullgraph=True), cupy.array(np.zeros(9), "cuda")
    pending = sw.Tensor(np.ones(9)).to("cuda") * 3
    with on_stream(cupy, 7):
        compiled(out, cupy.from_dlpack(pending.data))
        del pending
        gc.collect()
        with find_device("cuda").using():
            find_device("cuda").wait()
        assert_equal(out.get(), np.full(9, 3.0))


def check_lent_memory_is_freed_in_batches(driver):
    compiled, x = sw.compile(lambda x: x + 1, fullgraph=True), cupy.array(np.zeros(3), "cuda")
    compiled(x)
    driver.calls.clear()
    for _ in range(300):
        x = compiled(x)
    assert driver.calls["cuCtxSynchronize"] == 1 and driver.calls["cuMemFreeAsync"] >= 256
    assert_equal(x.get(), np.full(3, 300.0))


def check_two_devices(driver):
    compiled = sw.compile(lambda x, y: (x * 2, y * 3))
    first, second = (cuda_torch.array(numbers(5), name) for name in ("cuda:0", "cuda:1"))
    driver.launch_streams.clear()
    with on_stream(cuda_torch, 9, device=1):
        results = compiled(first, second)
        assert [each.__dlpack_device__() for each in results] == [(2, 0), (2, 1)]
        assert_equal([each.get() for each in results], [numbers(5) * 2, numbers(5) * 3])
    assert (0, 1) in driver.launch_streams and compiled.stats.breaks == 1
    with on_stream(cuda_torch, 9, device=1):
        assert_equal(sw.compile(np.exp, fullgraph=True)(second).get(), np.exp(numbers(5)))
    assert (1, 9) in driver.launch_streams
    with pytest.raises(sw.GraphBreakError, match="y is on cuda:1, but the graph runs on cuda"):
        sw.compile(lambda x, y: x + y, fullgraph=True)(first, second)
    with pytest.raises(sw.DeviceError, match="an array is on cuda"):
        sw.Tensor(first) + sw.Tensor(second)


def check_only_the_first_call_asks_python(driver):
    table = np.arange(300.0)

    def f(x, steps):
        for _ in range(steps):
            x = np.roll(x, 1) + np.array([1.0, 5.0, 2.0] * 100)
        return x - float(x[3])

    compiled, x = sw.compile(f, fullgraph=True, dynamic=True), sw.Tensor(table).to("cuda")
    compiled(x, 30)
    compiled.stats.launches = 0
    with mock.patch.object(Call, "__getitem__", None):
        result = compiled(x, 50)
    assert compiled.stats.launches > 50
    assert_equal(result.numpy(), f(table, 50))


def check_ctrl_c_ends_a_loop_of_launches(driver):
    def f(x, steps):
        for _ in range(steps):
            x = np.roll(x, 1) + 1
        return x

    compiled, x = sw.compile(f, fullgraph=True, dynamic=True), sw.Tensor(np.ones(9)).to("cuda")
    with mock.patch.dict(find_device("cuda").functions, {Field.launch: driver.stub("succeed")}):
        compiled(x, 30)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
        compiled(x, 2**31 - 1)


def small_integers(*shape, dtype=np.float32):
    return np.round(numbers(*shape)).astype(dtype)


PRODUCTS = [
    (lambda a, b: a @ b, (170, 130), (130, 200)),
    (lambda a, b: a.T @ b.T, (130, 170), (200, 130)),
    (lambda a, b: np.maximum(a[3:, 5:] @ b[:, :190] + b[0, :190], 0), (183, 135), (130, 200)),
    (lambda a, b: a @ b, (3, 70, 130), (130, 200)),
    (lambda a, b: a @ b.mT, (2, 3, 70, 100), (2, 3, 120, 100)),
    (lambda a, b: a.T @ b, (9000, 20), (9000, 30)),
    (lambda a, b: a[::-1, ::2] @ b, (170, 260), (130, 200)),
    (lambda a, b: a.swapaxes(0, 1).reshape(170, 130) @ b, (2, 170, 65), (130, 200)),
]


def check_large_products_go_to_cublas(driver):
    cases = itertools.product(PRODUCTS, [(np.float32, False), (np.float64, True), (np.float16, False)])
    for (function, *shapes), (dtype, dynamic) in cases:
        args, driver.blas.products = [small_integers(*shape, dtype=dtype) for shape in shapes], 0
        compiled = sw.compile(function, backend="cuda", fullgraph=True, dynamic=dynamic)
        for _ in range(2):
            assert np.array_equal(compiled(*args), function(*args))
        assert driver.blas.products == 2, (shapes, dtype)


def check_bfloat16_goes_to_cublas_on_the_librarys_stream(driver):
    a, b = (small_integers(170, 170, dtype=ml_dtypes.bfloat16) for _ in range(2))
    with on_stream(cuda_torch, 8):
        result = sw.compile(operator.matmul, fullgraph=True)(cuda_torch.array(a, "cuda"), cuda_torch.array(b, "cuda"))
        assert np.array_equal(result.get(), (a.astype(float) @ b.astype(float)).astype(a.dtype))
    assert driver.blas.stream == 8


def check_small_products_and_failures_of_cublas(driver):
    compiled, driver.blas.products = sw.compile(operator.matmul, backend="cuda", fullgraph=True, dynamic=True), 0
    x = small_integers(170, 170)
    assert np.array_equal(compiled(x[:20, :30].copy(), x[:30].copy()), x[:20, :30] @ x[:30])
    assert not driver.blas.products
    with mock.patch.object(driver.blas, "status", 13), pytest.raises(sw.DeviceError, match="failed with status 13"):
        compiled(x, x.copy())


def check_another_thread(driver):
    results = []
    thread = threading.Thread(target=lambda: results.append(on_gpu(np.square)(np.arange(5.0))))
    thread.start()
    thread.join()
    assert_equal(results, [np.arange(5.0) ** 2])


def check_every_status(driver):
    compiled = on_gpu(np.square)
    for name in ("cuModuleGetFunction", "cuMemAllocAsync", "cuMemcpyHtoDAsync", "cuLaunchKernel", "cuMemcpyDtoHAsync"):
        driver.failures = {name: mock_driver.ILLEGAL_ADDRESS}
        with pytest.raises(sw.DeviceError, match=f"{name} failed on cuda: CUDA_ERROR_ILLEGAL_ADDRESS"):
            compiled(numbers(7))
    driver.failures = {}
    with pytest.raises(MemoryError):
        on_gpu(lambda x: np.sort(x[:, None] + x).sum())(numbers(1 << 15))
    with find_device("cuda").using(), pytest.raises(sw.DeviceError, match="INVALID_PTX\nptxas fatal: unknown PTX"):
        find_device("cuda").load(b"nonsense", [])


def check_nothing_is_left(driver):
    sw.reset()
    gc.collect()
    for device in map(find_device, ("cuda", "cuda:1")):
        with device.using():
            # It frees spare blocks of another size, and what is retired before it gives up.
            device.free(device.allocate(12345))
            with pytest.raises(MemoryError):
                device.allocate(2 * mock_driver.MEMORY)
            device.wait(for_all_streams=True)
    assert driver.simulator.allocations == 0
    assert driver.calls["cuModuleUnload"]


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    driver = mock_driver.Driver(mock_driver.built_in(sys.argv[1]))
    for check in [value for name, value in globals().items() if name.startswith("check_")]:
        try:
            check(driver)
        finally:
            assert not driver.mistakes, "\n".join(driver.mistakes)
