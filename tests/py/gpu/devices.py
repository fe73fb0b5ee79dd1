"""Runs functions on the simulator, or under `make test-gpu` on a GPU."""

import copy
import os
import re
from unittest import mock

import numpy as np

import stepwell as sw
from benchmarks.catalog import assert_agrees
from stepwell.runtime.cuda.simulator import Simulator

DEVICE = os.environ.get("STEPWELL_TEST_DEVICE", "cuda-sim")


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def on_device(function, **options):
    return sw.compile(function, backend=DEVICE, fullgraph=True, **options)


def both_orders():
    """Yields twice: while the simulator runs its threads forwards, and while it runs them backwards."""
    yield
    with mock.patch.object(Simulator, "is_reversed", True):
        yield


def assert_on_device(function, *args, dynamic=None, agree=assert_agrees):
    """Kernels ran, and gave NumPy's results and writes. Returns the compiled function."""
    compiled, theirs = on_device(function, dynamic=dynamic), copy.deepcopy(args)
    want = function(*theirs)
    for _ in both_orders():
        compiled.stats.launches, ours = 0, copy.deepcopy(args)
        got = compiled(*ours)
        agree((got, ours) if want is not None else ours, (want, theirs) if want is not None else theirs)
    assert compiled.stats.launches
    return compiled


def families(compiled, *args):
    """Of the kernels, in the order of their launches in the program's text."""
    return re.findall(r"gpu.launch_func +@kernels::@(\w+)_\d+", compiled.lower(*args).ir("gpu"))
