"""Writes a folder that checks and times the benchmarks on a GPU, and needs no MLIR there."""

import argparse
import importlib.metadata
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np

import stepwell as sw
from benchmarks.catalog import Benchmark
from benchmarks.gpu_cases import gpu_benchmarks, leaves, torch_versions

ROOT = Path(__file__).parent.parent
INDEX = "bundle.json"
# Host code only launches kernels, so the baseline target of each architecture is enough.
HOSTS = ("x86-64-v2", "aarch64")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("build/gpu-bundle"), help="(default: %(default)s)")
    parser.add_argument("--backend", choices=["cuda", "cuda-sim"], default="cuda", help="(default: %(default)s)")
    parser.add_argument("--only", nargs="+", choices=gpu_benchmarks(), metavar="NAME", help="these programs alone")
    options = parser.parse_args()
    if options.output.exists() and any(options.output.iterdir()) and not (options.output / INDEX).exists():
        parser.error(f"{options.output} is neither empty nor an earlier bundle")
    return options


def exported(name: str, benchmark: Benchmark, size: int, backend: str) -> Any:
    if name != "bfloat16_matmul":
        return sw.export(benchmark.function, benchmark.arguments(size), backend=backend)
    # NumPy has no such type.
    import torch

    module = torch.nn.Module()
    module.forward = torch_versions()[name]
    tensors = tuple(map(torch.from_numpy, benchmark.arguments(size)))
    return sw.from_torch(torch.export.export(module, tensors), backend=backend)


def write_program(folder: Path, name: str, benchmark: Benchmark, backend: str) -> list[int]:
    """Returns the sizes that it is exported at. The first has expected results, and the last is timed."""
    sizes = [benchmark.test_size, *[benchmark.race_size] * (backend == "cuda")]
    for size in sizes:
        program = exported(name, benchmark, size, backend)
        program.save(folder / f"{name}-{size}.swp", targets=HOSTS if backend == "cuda" else ())
    arguments = benchmark.arguments(sizes[0])
    np.savez(folder / f"{name}.npz", *leaves((benchmark.function(*arguments), arguments)))
    return sizes


def write_bundle(folder: Path, backend: str, names: list[str]) -> None:
    (folder / "programs").mkdir(parents=True, exist_ok=True)
    (folder / INDEX).write_text("{}")
    for package in ("stepwell", "benchmarks"):
        shutil.copytree(
            ROOT / package, folder / package, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True
        )
    shutil.copy(ROOT / "benchmarks" / "gpu_runner.py", folder / "run.py")
    needs = [each for each in importlib.metadata.requires("stepwell") or () if ";" not in each and "xtc-" not in each]
    (folder / "requirements.txt").write_text("\n".join([*needs, "cuda-bindings", "torch", ""]))
    sizes = {name: write_program(folder / "programs", name, gpu_benchmarks()[name], backend) for name in names}
    (folder / INDEX).write_text(json.dumps({"device": backend, "sizes": sizes}, indent=1))


if __name__ == "__main__":
    chosen = parse_options()
    write_bundle(chosen.output, chosen.backend, chosen.only or list(gpu_benchmarks()))
    size = sum(path.stat().st_size for path in chosen.output.rglob("*") if path.is_file())
    print(f"Wrote {size / 2**20:.1f} MiB. In {chosen.output}, run: pip install -r requirements.txt && python run.py")
