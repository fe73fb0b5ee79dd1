"""Has NVIDIA's assembler judge PTX. It needs no GPU."""

import functools
import importlib.metadata
import re
import shutil
import subprocess
import tempfile
from pathlib import Path


@functools.cache
def _ptxas():
    return shutil.which("ptxas") or next(
        path.locate() for path in importlib.metadata.files("nvidia-cuda-nvcc") if path.name == "ptxas"
    )


def assembled(ptx, architectures=("sm_80", "sm_90")):
    """The functions that spill registers, on any of the architectures."""
    assert ".extern" not in ptx
    # The simulator takes this for granted.
    assert set(re.findall(r"\.shared \.align (\d+)", ptx)) <= {"16"}
    # ptxas converts the float in an untyped register that is wider than the store.
    for bits, registers in ((8, "%r[sd]?"), (16, "%rd?"), (32, "%rd")):
        assert not re.search(rf"st\.\S*\.[bus]{bits}\s+\[.*\], .*{registers}\d", ptx)
    spilling = set()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.ptx").write_text(ptx)
        for architecture in architectures:
            command = [_ptxas(), f"-arch={architecture}", "-v", "kernels.ptx"]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
            assert done.returncode == 0, done.stderr
            spills = re.findall(r"properties for (\S+)\n.* (\d+) bytes spill stores", done.stderr)
            assert len(spills) >= ptx.count(".entry")
            spilling |= {name for name, size in spills if int(size)}
    return spilling
