"""Writes a folder that checks and times the benchmarks on a GPU, and needs no MLIR there."""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import stepwell as sw
from benchmarks.catalog import Benchmark, all_benchmarks
from benchmarks.gpu_cases import FROM_TORCH, gpu_benchmarks, torch_versions

ROOT = Path(__file__).parent.parent
INDEX = "bundle.json"
# Host code only launches kernels, so the baseline target of each architecture is enough.
HOSTS = ("x86-64-v2", "aarch64")
CPUS = ("x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64")
# What a saved program needs beyond NumPy and cuda-bindings.
NEEDED = ("cuda-pathfinder", "ml_dtypes", "optree", "safetensors", "typing-extensions")
# The benchmarks whose work threads can share.
THREADED = ["damped_wave", "distances", "softmax", "layer_norm", "standardize_columns", "matmul", "feed_forward"]
THREADED += ["attention", "diffusion", "harris_corners", "lennard_jones", "gaussian_mixture"]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("build/gpu-bundle"), help="(default: %(default)s)")
    parser.add_argument("--backend", choices=["cuda", "cuda-sim"], default="cuda", help="(default: %(default)s)")
    parser.add_argument("--only", nargs="+", choices=gpu_benchmarks(), metavar="NAME", help="these programs alone")
    parser.add_argument("--python", default="3.12", help="that machine's version, or none (default: %(default)s)")
    options = parser.parse_args()
    if options.output.exists() and any(options.output.iterdir()) and not (options.output / INDEX).exists():
        parser.error(f"{options.output} is neither empty nor an earlier bundle")
    return options


def exported(name: str, benchmark: Benchmark, size: int, backend: str) -> Any:
    if name not in FROM_TORCH:
        return sw.export(benchmark.function, benchmark.arguments(size), backend=backend)
    import torch

    module = torch.nn.Module()
    module.forward = torch_versions()[name]
    tensors = tuple(map(torch.from_numpy, benchmark.arguments(size)))
    return sw.from_torch(torch.export.export(module, tensors), backend=backend)


def write_program(folder: Path, name: str, benchmark: Benchmark, backend: str) -> list[int]:
    """Returns the sizes that it is exported at. All are checked, and the last is timed."""
    sizes = [benchmark.test_size, *[benchmark.race_size] * (backend == "cuda")]
    for size in sizes:
        program = exported(name, benchmark, size, backend)
        program.save(folder / f"{name}-{size}.swp", targets=HOSTS if backend == "cuda" else ())
    return sizes


def write_bundle(folder: Path, backend: str, names: list[str], python: str) -> None:
    (folder / "programs").mkdir(parents=True, exist_ok=True)
    (folder / INDEX).write_text("{}")
    for package in ("stepwell", "benchmarks"):
        shutil.copytree(
            ROOT / package, folder / package, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True
        )
    shutil.copy(ROOT / "benchmarks" / "gpu_runner.py", folder / "run.py")
    if python != "none":
        options = [
            "--quiet",
            "--upgrade",
            "--no-deps",
            "--no-compile",
            "--only-binary=:all:",
            "--python-version",
            python,
        ]
        subprocess.run(
            [sys.executable, "-m", "pip", "install", *options, "--target", folder / "lib", *NEEDED], check=True
        )
    sizes = {name: write_program(folder / "programs", name, gpu_benchmarks()[name], backend) for name in names}
    for name in (threaded := [name for name in names if name in THREADED]):
        benchmark = all_benchmarks()[name]
        program = sw.export(benchmark.function, benchmark.arguments(benchmark.race_size))
        program.save(folder / "programs" / f"{name}-cpu.swp", targets=CPUS if backend == "cuda" else ())
    (folder / INDEX).write_text(json.dumps({"device": backend, "sizes": sizes, "for the CPU": threaded}, indent=1))


if __name__ == "__main__":
    chosen = parse_options()
    write_bundle(chosen.output, chosen.backend, chosen.only or list(gpu_benchmarks()), chosen.python)
    size = sum(path.stat().st_size for path in chosen.output.rglob("*") if path.is_file())
    print(f"Wrote {size / 2**20:.1f} MiB. In {chosen.output}, run: python run.py")
