"""Times PyTorch layers on a GPU: Stepwell as the backend of `torch.compile`, beside eager PyTorch and Inductor.

Run it as `python -m benchmarks.gpu_layers` on a machine with a GPU.
"""

import argparse
import copy
import os

import torch
from torch import nn
from torch.nn import functional

from .gpu_checks import milliseconds
from .gpu_report import CHECKED, OURS, Report

BACKENDS = {OURS: "stepwell", "eager": None, "torch.compile": "inductor"}
HALF = torch.bfloat16


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


class Block(nn.Module):
    def __init__(self, width=768):
        super().__init__()
        self.norm, self.qkv, self.mix = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = mlp(width)

    def forward(self, x):
        heads = self.qkv(self.norm(x)).unflatten(2, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        x = x + self.mix(functional.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def mlp(width=768):
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))


def convolutions():
    return nn.Sequential(*(each for _ in range(2) for each in (nn.Conv2d(128, 128, 3, padding=1), nn.ReLU())))


def attention(x):
    return functional.scaled_dot_product_attention(*x)


def gated(x):
    return functional.silu(x[0]) * x[1]


# For each: what makes the layer, its input's shape and dtype, and whether the backward pass is timed too.
LAYERS = {
    "gated bf16": (lambda: Function(gated), (2, 8192, 4096), HALF, False),
    "gelu bf16": (nn.GELU, (16384, 4096), HALF, False),
    "softmax bf16": (lambda: nn.Softmax(-1), (32768, 2048), HALF, False),
    "log_softmax": (lambda: nn.LogSoftmax(-1), (2048, 50257), torch.float32, False),
    "rms_norm bf16": (lambda: nn.RMSNorm(4096), (16384, 4096), HALF, False),
    "layer_norm step": (lambda: nn.LayerNorm(768), (65536, 768), torch.float32, True),
    "batch_norm step": (lambda: nn.BatchNorm2d(64), (128, 64, 56, 56), torch.float32, True),
    "transpose": (lambda: Function(lambda x: x.T.contiguous()), (8192, 8192), torch.float32, False),
    "column sums bf16": (lambda: Function(lambda x: x.sum(0)), (32768, 3072), HALF, False),
    "attention": (lambda: Function(attention), (3, 8, 12, 1024, 64), torch.float32, False),
    "attention bf16": (lambda: Function(attention), (3, 8, 12, 1024, 64), HALF, False),
    "mlp bf16": (mlp, (8192, 768), HALF, False),
    "mlp bf16, one row": (mlp, (1, 768), HALF, False),
    "block": (Block, (8, 512, 768), torch.float32, False),
    "block bf16": (Block, (8, 1024, 768), HALF, False),
    "block bf16 step": (Block, (8, 1024, 768), HALF, True),
    "convolutions": (convolutions, (32, 128, 28, 28), torch.float32, False),
}


def step(layer, x, gradient):
    with torch.set_grad_enabled(gradient is not None):
        result = layer(x)
    return result if gradient is None else torch.autograd.grad(result, [x, *layer.parameters()], gradient)[0]


def measure(name, columns):
    make, shape, dtype, is_trained = LAYERS[name]
    torch.backends.cudnn.allow_tf32 = False
    layer, x = make().to("cuda", dtype), torch.randn(shape, device="cuda", dtype=dtype, requires_grad=is_trained)
    gradient = torch.randn_like(layer(x)) if is_trained else None
    layers = {each: torch.compile(layer, backend=BACKENDS[each]) if BACKENDS[each] else layer for each in columns}
    results = {column: step(each, x, gradient) for column, each in layers.items()}
    exact = step(copy.deepcopy(layer).float(), x.float(), gradient.float() if is_trained else None)
    assert (results[OURS] - exact).norm() <= (1e-2 if dtype == HALF else 1e-5) * exact.norm()
    yield CHECKED
    for column, each in layers.items():
        yield column, milliseconds(step, (each, x, gradient), torch.cuda.synchronize)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=LAYERS, default=LAYERS, metavar="NAME", help="these layers alone")
    parser.add_argument("--jobs", type=int, default=4, help="layers to compile at once (default: 4)")
    options = parser.parse_args()
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    report = Report()
    report.row("milliseconds", BACKENDS)
    for name, cells in report.results([(name, measure, name, BACKENDS) for name in options.only], options.jobs):
        report.row(name, [cells.get(column, "-") for column in BACKENDS])
    report.compare(list(BACKENDS)[1:])
    return report.conclude()


if __name__ == "__main__":
    raise SystemExit(main())
