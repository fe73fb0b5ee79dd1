"""Races `stepwell build` against `iree-compile`, on models that torch-mlir lowers to linalg.

    python -m benchmarks.imported [--only NAME...]

Each step has a process of its own, since each of these packages brings its own MLIR. Both programs must match eager
PyTorch.
"""

import argparse
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

# What IREE's guide to CPUs recommends for the host. The faster of the two counts.
_FOR_HOST = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]
_FOR_HOST += ["--iree-llvmcpu-target-cpu=host", "--iree-opt-level=O2"]
IREE_FLAGS = {"iree": _FOR_HOST, "iree-data-tiling": [*_FOR_HOST, "--iree-opt-data-tiling"]}
MODELS = ("transformer", "resnet")
_SECONDS = 3.0


def lower(name: str, folder: Path) -> None:
    import torch
    from torch import nn
    from torch_mlir import fx

    class Residual(nn.Module):
        def __init__(self, inputs: int, outputs: int) -> None:
            super().__init__()
            stride = outputs // inputs
            self.main = nn.Sequential(*unit(inputs, outputs, 3, stride), nn.ReLU(), *unit(outputs, outputs, 3, 1))
            self.shortcut = nn.Sequential(*unit(inputs, outputs, 1, stride)) if stride > 1 else nn.Identity()

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return (self.main(x) + self.shortcut(x)).relu()

    def unit(inputs: int, outputs: int, size: int, stride: int) -> list[nn.Module]:
        norm = nn.BatchNorm2d(outputs)
        for statistic in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            nn.init.uniform_(statistic, 0.5, 1.5)
        return [nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), norm]

    torch.manual_seed(0)
    if name == "resnet":
        widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
        stem, head = [*unit(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
        model = nn.Sequential(*stem, *map(Residual, widths, widths[1:]), *head, nn.Linear(512, 1000))
        x = torch.randn(1, 3, 224, 224)
    else:
        layers = (nn.TransformerEncoderLayer(256, 4, 1024, 0.0, "gelu", batch_first=True) for _ in range(4))
        model, x = nn.Sequential(nn.Embedding(8000, 256), *layers), torch.randint(0, 8000, (1, 128))
    (folder / "model.mlir").write_text(str(fx.export_and_import(model.eval(), x, output_type="linalg-on-tensors")))
    np.savez(folder / "example.npz", x=x.numpy(), y=model(x).detach().numpy())


def load(contender: str, folder: Path) -> Callable[[np.ndarray], Any]:
    if contender == "stepwell":
        import stepwell as sw

        return sw.load(folder / contender)
    import iree.runtime

    return iree.runtime.load_vm_flatbuffer_file(str(folder / contender), driver="local-task").main


def measure(contender: str, folder: Path) -> None:
    run, example = load(contender, folder), dict(np.load(folder / "example.npz"))
    np.testing.assert_allclose(np.asarray(run(example["x"])), example["y"], rtol=1e-4, atol=1e-4)
    times, stop = [], time.perf_counter() + _SECONDS
    while (start := time.perf_counter()) < stop:
        run(example["x"])
        times.append(time.perf_counter() - start)
    print(statistics.median(times))


def apart(*step: object) -> str:
    command = [sys.executable, "-m", "benchmarks.imported", "--step", *map(str, step)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def race(name: str, folder: Path) -> float:
    apart("lower", name, folder)
    tools, seconds = Path(sysconfig.get_path("scripts")), {}
    commands = {key: [tools / "iree-compile", *flags] for key, flags in IREE_FLAGS.items()}
    for contender, command in {"stepwell": [tools / "stepwell", "build"], **commands}.items():
        start = time.perf_counter()
        subprocess.run([*command, folder / "model.mlir", "-o", folder / contender], check=True)
        building, seconds[contender] = time.perf_counter() - start, float(apart("measure", contender, folder))
        print(f"{name:12} {contender:17} {seconds[contender] * 1e3:8.2f} ms, built in {building:.1f} s", flush=True)
    return min(seconds[key] for key in IREE_FLAGS) / seconds["stepwell"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--step", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.step:
        step, name, path = options.step
        {"lower": lower, "measure": measure}[step](name, Path(path))
        return
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder:
            print(f"{name}: {race(name, Path(folder)):.2f} times IREE's speed")


if __name__ == "__main__":
    main()
