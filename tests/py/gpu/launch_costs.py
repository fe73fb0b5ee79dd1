"""Prints what a call and a launch cost on the host, over a driver that does nothing. It needs gcc, and no GPU."""

import os
import tempfile
import timeit

import mock_driver
import numpy as np

import stepwell as sw

IDLE = ("cuCtxPushCurrent", "cuCtxPopCurrent", "cuMemFreeAsync", "cuLaunchKernel", "cuMemcpyHtoDAsync")
IDLE += ("cuStreamSynchronize", "cuCtxSynchronize", "cuMemcpyDtoDAsync")
STEPS = 10_000


class IdleDriver(mock_driver.Driver):
    def _resolve(self, name):
        self._contexts.default_factory = lambda: [0]
        stub = "succeed" if name.decode() in IDLE else "allocate" if name == b"cuMemAllocAsync" else None
        return self.stub(stub) if stub else super()._resolve(name)


def add(a, b):
    return a + b


def loop(x, steps):
    for _ in range(steps):
        x = np.roll(x, 1) + 1
    return x


def microseconds(function, *arguments, number=5000):
    return min(timeit.repeat(lambda: function(*arguments), number=number, repeat=7)) / number * 1e6


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        # The mock knows only the PTX that it has seen being made.
        os.environ["STEPWELL_CACHE_DIR"] = folder
        driver = IdleDriver(mock_driver.built_in(folder))
        a, b = (sw.Tensor(np.ones(1000)).to("cuda") for _ in range(2))
        saved = sw.export(add, (np.ones(1000), np.ones(1000)), backend="cuda")
        print(f"a compiled function of tensors: {microseconds(sw.compile(add, fullgraph=True), a, b):.1f} µs")
        print(f"an exported program: {microseconds(saved, a.data, b.data):.1f} µs")
        print(f"a launch in a loop: {microseconds(sw.compile(loop, dynamic=True), a, STEPS, number=5) / STEPS:.3f} µs")
