"""Runs functions on the simulator, and has NVIDIA's assembler judge their PTX."""

import copy
import functools
import importlib.metadata
import re
import subprocess

import numpy as np

import stepwell as sw
from benchmarks.catalog import assert_agrees

ARCHITECTURES = ("sm_80", "sm_90")


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def on_simulator(function, **options):
    return sw.compile(function, backend="cuda-sim", fullgraph=True, **options)


def assert_simulated(function, *args, dynamic=None, agree=assert_agrees):
    """Kernels ran, and gave NumPy's results and writes. Returns the compiled function."""
    compiled, ours, theirs = on_simulator(function, dynamic=dynamic), copy.deepcopy(args), copy.deepcopy(args)
    got, want = compiled(*ours), function(*theirs)
    agree((got, ours) if want is not None else ours, (want, theirs) if want is not None else theirs)
    assert compiled.stats.launches
    return compiled


def families(compiled, *args):
    """Of the kernels, in the order of their launches in the program's text."""
    return re.findall(r"gpu.launch_func +@kernels::@(\w+)_\d+", compiled.lower(*args).ir("gpu"))


@functools.cache
def _ptxas():
    return next(path.locate() for path in importlib.metadata.files("nvidia-cuda-nvcc") if path.name == "ptxas")


def assembled(ptx, folder, architecture):
    """The bytes that each function spills."""
    (source := folder / "kernels.ptx").write_text(ptx)
    command = [_ptxas(), f"-arch={architecture}", "-v", source, "-o", folder / "kernels.cubin"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert ".extern" not in ptx
    return {name: int(n) for name, n in re.findall(r"properties for (\S+)\n.* (\d+) bytes spill stores", done.stderr)}
