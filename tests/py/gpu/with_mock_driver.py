"""The checks that need a driver in the process, which can never be unloaded. test_gpu_driver.py runs this file."""

import gc
import sys
import threading

import mock_driver
import numpy as np
import pytest
from promise import assert_equal, assert_same_call
from simulated import numbers

import stepwell as sw
from benchmarks.catalog import all_benchmarks, assert_agrees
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
    with pytest.raises(sw.DeviceError, match="number 1 is missing: this machine has 1"):
        sw.Tensor(numbers(3)).to("cuda:1")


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
    assert 7 in driver.launch_streams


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
    with find_device("cuda").using():
        find_device("cuda").wait(for_all_streams=True)
    assert driver.simulator.allocations == 0
    assert driver.calls["cuModuleUnload"]


if __name__ == "__main__":
    mock = mock_driver.Driver(sys.argv[1])
    for check in [value for name, value in globals().items() if name.startswith("check_")]:
        try:
            check(mock)
        finally:
            assert not mock.mistakes, "\n".join(mock.mistakes)
