"""The real CuPy and the real CUDA build of PyTorch, which only `make test-gpu` has."""

import copy
import threading

import numpy as np
import pytest
import torch
from devices import DEVICE, numbers
from promise import assert_equal
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import stepwell as sw
from stepwell.frontend.aten import backend

pytestmark = pytest.mark.skipif(DEVICE != "cuda", reason="it needs a GPU")


@pytest.fixture(autouse=True)
def _float32_is_exact(monkeypatch):
    torch._dynamo.reset()
    torch.manual_seed(0)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def whole(function, *args):
    compiled = sw.compile(function, fullgraph=True)
    result = compiled(*args)
    assert compiled.stats.launches
    return result


def update(x, y):
    x[1:] += y
    e = np.exp(x - x.max())
    return x.T[1], e / e.sum(axis=-1, keepdims=True), x.sum()


def test_cupy_arrays(cupy):
    base, y = numbers(9, 14), numbers(5)
    there = cupy.asarray(base)
    got, want = whole(update, there[2::2, 3:13:2], cupy.asarray(y)), update(base[2::2, 3:13:2], y)
    assert {type(each) for each in got} == {cupy.ndarray}
    assert_equal([each.get() for each in (there, *got)], [base, *map(np.asarray, want)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.int32])
def test_tensors(dtype):
    def f(x, y):
        x[1:] += y
        return x.T[1], x * y - 2, x.sum(0), x > 0

    x, y = (torch.randint(-5, 5, shape, device="cuda").to(dtype) for shape in [(9, 14), (14,)])
    ours, theirs = x.clone(), x.clone()
    assert_close((whole(f, ours, y), ours), (f(theirs, y), theirs), rtol=0, atol=0)


def test_work_is_ordered_on_each_librarys_own_stream(cupy):
    compiled, total = sw.compile(lambda a, b: a * 2 + b, fullgraph=True), sw.compile(lambda a: a.sum(), fullgraph=True)
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
        for step in range(20):
            torch.cuda._sleep(2_000_000)
            a, b = torch.full((1 << 22,), step, device="cuda"), cupy.full(1 << 22, 3 * step)
            assert int(total(compiled(b, b)).get()) == 9 * step << 22
            assert int(total(compiled(a, a))) == 3 * step << 22
            assert int(total(sw.Tensor(a) + sw.Tensor(b)).numpy()) == 4 * step << 22


def test_threads_call_at_once():
    compiled, results = sw.compile(lambda x: (x - x.mean()).max(), fullgraph=True), {}

    def run(scale):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.arange(1 << 20, device="cuda", dtype=torch.float64) * scale
            results[scale] = {float(compiled(x)) for _ in range(200)}

    threads = [threading.Thread(target=run, args=[scale]) for scale in range(1, 5)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert results == {scale: {(2**20 - 1) / 2 * scale} for scale in range(1, 5)}


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_products_by_cublas(dtype, dynamic):
    def f(a, b):
        return a @ b, b.T @ a[0].T, a @ a.mT, a[:, ::2, 1::2] @ b[:150], (a[1] @ b - b[0]) * 2

    a, b = (torch.randint(-1, 2, shape, device="cuda").to(dtype) for shape in [(3, 258, 300), (300, 515)])
    assert_close(sw.compile(f, fullgraph=True, dynamic=dynamic)(a, b), f(a, b), rtol=0, atol=0)


def test_float32_is_not_rounded_to_tf32():
    a = torch.full((512, 512), 1 + 2**-14, device="cuda")
    assert (whole(lambda a, b: a @ b, a, torch.eye(512, device="cuda")) == a).all()


def test_a_call_is_captured_in_a_cuda_graph():
    compiled = torch.compile(lambda x: (x - x.mean()).softmax(0), backend="stepwell", fullgraph=True)
    x, graph = torch.randn(300, 500, device="cuda"), torch.cuda.CUDAGraph()
    compiled(x)
    with torch.cuda.graph(graph):
        result = compiled(x)
    x.normal_()
    graph.replay()
    assert_close(result, (x - x.mean()).softmax(0))


class Attention(nn.Module):
    def forward(self, x):
        return functional.scaled_dot_product_attention(x, x.flip(2), x * 2, is_causal=True)


def _residual():
    return nn.Sequential(nn.Conv2d(8, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten())


LAYERS = {
    "mlp": (lambda: nn.Sequential(nn.Linear(512, 1024), nn.GELU(), nn.Linear(1024, 300)), (700, 512)),
    "norms": (lambda: nn.Sequential(nn.LayerNorm(777), nn.RMSNorm(777), nn.GroupNorm(2, 6)), (5, 6, 777)),
    "softmax": (lambda: nn.LogSoftmax(-1), (33, 5000)),
    "convolution": (_residual, (4, 8, 19, 21)),
    "attention": (Attention, (2, 3, 130, 64)),
    "transformer": (lambda: nn.TransformerEncoderLayer(128, 4, 256, 0.0, batch_first=True), (3, 70, 128)),
}


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_and_its_gradients_are_as_close_to_float64_as_eagers(name, dtype, dynamic):
    make, shape = LAYERS[name]
    layer, x, launches = (
        make().to("cuda", dtype),
        torch.randn(shape, device="cuda", dtype=dtype),
        backend.stats.launches,
    )

    def outcome(model, precision, wrap=lambda model: model):
        model, given = copy.deepcopy(model).to(precision), x.to(precision, copy=True).requires_grad_()
        result = wrap(model)(given)
        result.backward(torch.arange(result.numel(), device="cuda").cos().to(dtype).to(precision).view_as(result))
        gradients = torch.cat([each.grad.flatten() for each in (given, *model.parameters())])
        return result.double(), gradients.double()

    ours = outcome(layer, dtype, lambda model: torch.compile(model, backend="stepwell", dynamic=dynamic))
    for got, eager, exact in zip(ours, outcome(layer, dtype), outcome(layer, torch.float64), strict=True):
        assert (got - exact).norm() <= 3 * (eager - exact).norm() + torch.finfo(dtype).eps * exact.norm()
    assert backend.stats.launches > launches
