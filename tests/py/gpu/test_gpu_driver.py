"""The runtime for a real GPU, against a mock of the driver and against none."""

import ctypes.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import stepwell as sw

HERE = Path(__file__).parent
WITHOUT_A_DRIVER = pytest.mark.skipif(ctypes.util.find_library("cuda") is not None, reason="this machine has a driver")


def test_the_runtime_on_a_mock_driver(tmp_path):
    paths = os.pathsep.join(map(str, [HERE.parent, HERE.parents[2]]))
    environment = {**os.environ, "PYTHONPATH": paths, "STEPWELL_CACHE_DIR": str(tmp_path / "cache")}
    subprocess.run([sys.executable, HERE / "with_mock_driver.py", tmp_path], env=environment, check=True, timeout=300)


@WITHOUT_A_DRIVER
def test_a_missing_driver_is_named():
    with pytest.raises(sw.DeviceError, match="the NVIDIA driver is missing"):
        sw.compile(np.exp, backend="cuda")(np.ones(3))


@WITHOUT_A_DRIVER
def test_missing_bindings_are_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(sw.DeviceError, match=r"cuda-bindings is missing: pip install cuda-bindings"):
        sw.Tensor(np.ones(3)).to("cuda")
