"""What scripts/check-install runs in a new environment."""

import importlib.metadata
import importlib.util
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np


def has_mlir():
    return "mlir" in sys.modules or "libLLVM" in Path("/proc/self/maps").read_text()


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def main():
    assert not any(map(shutil.which, ("cc", "gcc", "clang", "as", "ld"))) and not importlib.util.find_spec("torch")
    start = time.thread_time()
    import stepwell as sw

    seconds, compiled = time.thread_time() - start, sw.compile(softmax, fullgraph=True)
    assert seconds < 0.3 and not has_mlir() and "threadpoolctl" not in sys.modules, seconds
    assert Path(sw.__file__).is_relative_to(sys.prefix)
    files = importlib.metadata.files("stepwell")
    assert {"py.typed", "LICENSE"} <= {file.name for file in files}
    assert all(file.parts[0].startswith(("stepwell", "..")) for file in files)

    x = np.random.default_rng(0).random((300, 500))
    np.testing.assert_allclose(compiled(x), softmax(x))
    np.testing.assert_allclose(sw.grad(lambda x: (x * x).sum())(x), 2 * x)
    assert has_mlir()
    sw.export(softmax, (x,)).save("softmax.swp")
    np.testing.assert_allclose(sw.load("softmax.swp")(x), softmax(x))
    assert "llvm.func" in subprocess.check_output(
        ["stepwell-opt", "--sw-to-cpu"], input=compiled.lower(x).ir("sw"), text=True
    )
    Path("script.py").write_text("import numpy, stepwell\nstepwell.compile(lambda x: x + 1)(numpy.ones(3))\n")
    subprocess.run(["stepwell", "explain", "script.py", "--html", "report.html"], check=True, capture_output=True)
    print(f"works; the import takes {seconds:.3f} s of CPU beyond NumPy")


if __name__ == "__main__":
    main()
