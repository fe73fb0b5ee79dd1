"""The programs of the GPU bundle, and those of them that are also written for PyTorch."""

from dataclasses import replace

import ml_dtypes
import numpy as np

from .catalog import Benchmark, all_benchmarks
from .kernels import floats, layer_norm, softmax

# The race's sizes suit a CPU's caches, and would leave a GPU idle.
_GPU_SIZES = {"damped_wave": 1 << 25, "distances": 4096, "softmax": 4096, "layer_norm": 4096, "matmul": 4096}
_GPU_SIZES |= {"standardize_columns": 512, "feed_forward": 2048, "attention": 2048, "diffusion": 2048}

# These need to read their arguments and write their results only once, so they are bound by memory bandwidth.
STREAMING = ("copy", "saturated_sum", "squared_error", "damped_wave", "softmax", "layer_norm")
# Eager PyTorch runs these as one call of cuBLAS.
MATMULS = ("matmul", "half_matmul", "bfloat16_matmul")
# These are exported from their PyTorch versions.
FROM_TORCH = ("bfloat16_matmul", "transformer")
_HEADS = 8


def copy(x):
    return x.copy()


def saturated_sum(a, b):
    return np.clip(2 * a + b, 0, 2)


def squared_error(a, b):
    return ((a - b) ** 2).sum(keepdims=True)


def half_matmul(a, b):
    return (a.astype(np.float32) @ b.astype(np.float32)).astype(np.float16)


def bfloat16_matmul(a, b):
    """A program's arrays cannot be of bfloat16, so these are its bits."""
    a, b = (bits.view(ml_dtypes.bfloat16).astype(np.float32) for bits in (a, b))
    return (a @ b).astype(ml_dtypes.bfloat16).view(np.int16)


def small_call(a, b):
    return a + b


def many_launches(x, steps):
    for _ in range(steps):
        x = np.roll(x, 1) + 1
    return x


def transformer(x, *weights):
    """Encoder layers that normalise first, with four matrices each."""

    def normalised(x):
        return layer_norm(x, np.float32(1), np.float32(0))

    for qkv, mix, up, down in zip(*[iter(weights)] * 4, strict=True):
        heads = (normalised(x) @ qkv).reshape(*x.shape[:2], 3, _HEADS, -1).transpose(2, 0, 3, 1, 4)
        weighted = softmax(heads[0] @ heads[1].mT / heads.shape[-1] ** 0.5) @ heads[2]
        x = x + weighted.swapaxes(1, 2).reshape(x.shape) @ mix
        x = x + np.maximum(normalised(x) @ up, 0) @ down
    return x


def _transformer_arguments(rng, n):
    shapes = [(n, 3 * n), (n, n), (n, 4 * n), (4 * n, n)] * 2
    return *floats(rng, (max(n // 64, 2), n, n)), *(each / len(each) ** 0.5 for each in floats(rng, *shapes))


def _vectors(rng, n):
    return rng.random(n, np.float32), rng.random(n, np.float32)


def _bfloat16_bits(rng, n):
    return tuple(each.astype(ml_dtypes.bfloat16).view(np.int16) for each in _small_integers(rng, n))


def _small_integers(rng, n):
    """Matrices of small integers, whose matmul is exact in any order of summation."""
    return tuple(rng.integers(-2, 3, (n, n)).astype(np.float16) for _ in range(2))


def gpu_benchmarks():
    found = {
        name: replace(each, race_size=_GPU_SIZES.get(name, each.race_size)) for name, each in all_benchmarks().items()
    }
    return found | {
        "copy": Benchmark(copy, lambda rng, n: (rng.random(n, np.float32),), 1 << 27, 1001),
        "saturated_sum": Benchmark(saturated_sum, _vectors, 1 << 26, 1001),
        "squared_error": Benchmark(squared_error, _vectors, 1 << 26, 1001),
        "half_matmul": Benchmark(half_matmul, _small_integers, 4096, 75),
        "bfloat16_matmul": Benchmark(bfloat16_matmul, _bfloat16_bits, 4096, 136),
        "transformer": Benchmark(transformer, _transformer_arguments, 512, 64),
        "small_call": Benchmark(small_call, _vectors, 1000, 7),
        "many_launches": Benchmark(many_launches, lambda rng, n: (rng.random(1000), n), 1000, 20),
    }


def leaves(tree):
    return tuple(leaf for item in tree for leaf in leaves(item)) if isinstance(tree, tuple) else (tree,)


def _diffusion(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] += 0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
    return u


def _transformer(x, *weights):
    from torch.nn import functional

    for qkv, mix, up, down in zip(*(weights[k::4] for k in range(4)), strict=True):
        heads = (functional.layer_norm(x, x.shape[-1:]) @ qkv).unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        x = x + functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2) @ mix
        x = x + (functional.layer_norm(x, x.shape[-1:]) @ up).relu() @ down
    return x


def torch_versions():
    """As a user of PyTorch would write them, with its fused operators."""
    import torch
    from torch.nn import functional

    return {
        "copy": torch.clone,
        "saturated_sum": lambda a, b: (2 * a + b).clip(0, 2),
        "squared_error": lambda a, b: ((a - b) ** 2).sum(0, keepdim=True),
        "damped_wave": lambda t, omega: (-0.1 * t).exp() * (omega * t).sin() + (1 + t).log() * (omega - 1).tanh(),
        "distances": lambda a, b: ((a[:, None] - b) ** 2).sum(-1).sqrt(),
        "softmax": lambda x: x.softmax(-1),
        "layer_norm": lambda x, scale, shift: functional.layer_norm(x, scale.shape, scale, shift),
        "standardize_columns": lambda x: (x - x.mean(0)) / x.std(0, correction=0),
        "matmul": torch.matmul,
        "half_matmul": torch.matmul,
        "bfloat16_matmul": lambda a, b: (a.view(torch.bfloat16) @ b.view(torch.bfloat16)).view(torch.int16),
        "feed_forward": lambda x, up, bias, down: (
            x + functional.silu(x @ up / len(up) ** 0.5 + bias) @ down / len(down) ** 0.5
        ),
        "attention": lambda q, k, v: functional.scaled_dot_product_attention(q[None], k[None], v[None])[0],
        "diffusion": _diffusion,
        "transformer": _transformer,
        "small_call": torch.add,
    }
