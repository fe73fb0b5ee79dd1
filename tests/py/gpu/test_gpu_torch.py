"""PyTorch programs on the simulator, and CUDA tensors as far as a machine without a GPU has them."""

import copy
import types

import numpy as np
import pytest
import torch
from devices import DEVICE, numbers
from ptxas import assembled
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.testing import assert_close

import stepwell as sw
from stepwell.frontend.aten import backend, device_launcher, subgraph
from stepwell.frontend.options import Options
from stepwell.runtime.cuda.device import find_device
from stepwell.runtime.cuda.memory import ghost_of


@pytest.fixture(autouse=True)
def graphs(monkeypatch):
    """Those that are compiled for a device."""
    torch._dynamo.reset()
    torch.manual_seed(0)
    seen = []
    monkeypatch.setattr(subgraph, "device_launcher", lambda g: seen.append(g) or device_launcher.device_launcher(g))
    return seen


def on_device(function, dynamic=None):
    options = {"backend": DEVICE, "fallback": False}
    return torch.compile(function, backend="stepwell", fullgraph=True, dynamic=dynamic, options=options)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(11, 32), nn.Linear(32, 11)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(32, 2, 48, dropout=0.0, activation="gelu", batch_first=True) for _ in range(2)
        )

    def forward(self, tokens):
        x, mask = self.embedding(tokens), nn.Transformer.generate_square_subsequent_mask(tokens.shape[1])
        for layer in self.layers:
            x = layer(x, mask, is_causal=True)
        return self.head(x)


def test_a_transformer_of_two_layers_and_its_gradients(graphs):
    model, tokens, launches = Transformer(), torch.randint(11, (2, 19)), backend.stats.launches
    twin = copy.deepcopy(model)
    got, want = on_device(model)(tokens), twin(tokens)
    got.square().mean().backward()
    want.square().mean().backward()
    assert_close((got, [p.grad for p in model.parameters()]), (want, [p.grad for p in twin.parameters()]))
    assert backend.stats.launches > launches
    assert "attention_" in (ptx := graphs[0].ir("ptx"))
    assert not assembled(ptx)


def test_bfloat16_products_run_on_tensor_cores(graphs):
    x, weights, bias = (torch.randint(-3, 4, shape).bfloat16() for shape in [(2, 35, 72), (67, 72), (67,)])
    assert_close(on_device(nn.functional.linear)(x, weights, bias), nn.functional.linear(x, weights, bias))
    assert "f32.bf16.bf16.f32" in (ptx := graphs[0].ir("ptx"))
    assert not assembled(ptx)


def test_a_bad_index_is_raised():
    with pytest.raises(IndexError):
        on_device(lambda x, at: x[at] * 2)(torch.ones(5), torch.tensor([1, 5]))


def test_cuda_tensors_are_passed_by_address_on_the_current_stream(graphs, monkeypatch):
    """This build of torch has only fake CUDA tensors. Their stand-ins here lie in the simulator's memory."""
    with FakeTensorMode():
        module = make_fx(lambda x: x.mul(2).sum(0))(torch.empty(9, 40, device="cuda:0"))
    simulator, streams = find_device("cuda-sim"), []

    def on_gpu(array):
        tensor = sw.Tensor(array).to("cuda-sim")
        address = ghost_of(tensor.data).ctypes.data
        return types.SimpleNamespace(tensor=tensor, get_device=lambda: 0, data_ptr=lambda: address)

    backend._compile_aten("forward", Options(fullgraph=True), {}, module, [])
    assert [graph.backend for graph in graphs] == ["cuda"]
    monkeypatch.setattr(backend, "CUDA", "cuda-sim")
    monkeypatch.setattr(device_launcher, "find_device", {"cuda:0": simulator}.get)
    monkeypatch.setattr(simulator, "enter", lambda stream=1: streams.append(stream) or 1)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", {0: 7}.get, raising=False)
    monkeypatch.setattr(torch, "empty_strided", lambda shape, _, dtype, device: on_gpu(np.empty(shape, np.float32)))
    result = backend._compile_aten("forward", Options(fullgraph=True), {}, module, []).function(on_gpu(numbers(9, 40)))
    np.testing.assert_allclose(result.tensor.numpy(), numbers(9, 40).sum(0) * 2, atol=1e-5)
    assert 7 in streams


# Only CUDA tensors reach the operators below. Torch can trace them on CPU tensors too, for the simulator to run.
aten = torch.ops.aten

VARIANTS = {
    "efficient": lambda q, k, v, bias: aten._scaled_dot_product_efficient_attention(q, k, v, bias, True, 0.0, True),
    "flash": lambda q, k, v, bias: aten._scaled_dot_product_flash_attention(q, k, v, 0.0, True),
    "cudnn": lambda q, k, v, bias: aten._scaled_dot_product_cudnn_attention(q, k, v, bias, True, 0.0, True),
}


def by_definition(name, q, k, v, bias):
    seen = torch.ones(q.shape[2], k.shape[2]).tril(k.shape[2] - q.shape[2] if name == "flash" else 0) > 0
    scores = (q @ k.mT / q.shape[3] ** 0.5 + (0 if name == "flash" else bias)).masked_fill(~seen, -torch.inf)
    return scores.softmax(-1) @ v, scores.logsumexp(-1)


@pytest.mark.parametrize(("name", "dynamic"), [("efficient", False), ("flash", True), ("cudnn", False)])
def test_attention_and_its_gradients(name, dynamic):
    ours = [torch.randn(shape) for shape in [(2, 3, 19, 8), (2, 3, 21, 8), (2, 3, 21, 8), (2, 1, 19, 21)]]
    learned = [each.requires_grad_() for each in ours[: 4 if name == "efficient" else 3]]
    got = on_device(lambda *args: VARIANTS[name](*args)[:2], dynamic=dynamic)(*ours)
    want = by_definition(name, *ours)
    assert_close((got[0], got[1].flatten(2)[..., :19]), want)
    gradient = torch.randn_like(want[0])
    assert_close(torch.autograd.grad(got[0], learned, gradient), torch.autograd.grad(want[0], learned, gradient))


def test_attention_on_cuda_tensors_is_one_kernel_on_tensor_cores(graphs):
    with FakeTensorMode():
        q, bias = (torch.empty(2, 4, 256, n, device="cuda:0", dtype=torch.bfloat16) for n in (64, 256))
        module = make_fx(lambda q, k, v, bias: VARIANTS["efficient"](q, k, v, bias)[0])(q, q.clone(), q.clone(), bias)
    backend._compile_aten("forward", Options(fullgraph=True), {}, module, [])
    (graph,) = graphs
    ptx = graph.ir("ptx")
    assert (graph.backend, ptx.count(".entry"), ptx.count(".entry attention")) == ("cuda", 1, 1)
    assert "bf16.bf16" in ptx and not assembled(ptx, ["sm_80"])


@pytest.mark.parametrize(
    ("dtype", "keys", "depth"), [(torch.bfloat16, 128, 64), (torch.float16, 75, 24), (torch.bfloat16, 41, 128)], ids=str
)
def test_attention_keeps_its_weights_in_registers(dtype, keys, depth, graphs):
    def f(packed):
        q, k, v = packed.permute(2, 0, 3, 1, 4)
        return VARIANTS["flash"](q, k, v, None)[0]

    packed = torch.randn(2, keys, 3, 2, depth).to(dtype)
    want = by_definition("flash", *packed.double().permute(2, 0, 3, 1, 4), None)[0]
    assert_close(on_device(f)(packed).double(), want, rtol=0, atol=3 * torch.finfo(dtype).eps)
    assert "ex2.approx" in (ptx := graphs[0].ir("ptx")) and not assembled(ptx)


def test_bfloat16_rounds_to_even_and_keeps_subnormals():
    bits = torch.arange(0, 1 << 32, 1 << 14).to(torch.int32)
    x = bits.view(torch.float32)
    assert_close(on_device(lambda x: x.bfloat16())(x), x.bfloat16(), rtol=0, atol=0, equal_nan=True)


class Residual(nn.Module):
    """Its batch norm is the operator that CUDA tensors get."""

    def __init__(self):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4)

    def forward(self, x, batch_norm):
        norm = self.norm
        moments = norm.running_mean, norm.running_var
        y = batch_norm(self.convolution(x), norm.weight, norm.bias, *moments, self.training, 0.1, 1e-5)[0]
        return functional.max_pool2d((x + y).relu(), 2).mean((2, 3))


def test_a_residual_block_trains_with_cudnns_batch_norm():
    model, x = Residual(), torch.randn(3, 4, 6, 6)
    twin = copy.deepcopy(model)
    got, want = on_device(model)(x, aten.cudnn_batch_norm.default), twin(x, aten.native_batch_norm)
    got.square().sum().backward()
    want.square().sum().backward()
    assert_close(
        (got, model.state_dict(), [p.grad for p in model.parameters()]),
        (want, twin.state_dict(), [p.grad for p in twin.parameters()]),
    )


def test_cudnns_batch_norm_where_autograd_has_not_replaced_it():
    def f(x, weight, bias, mean, variance, norm, norm_backward):
        fixed = norm(x, weight, bias, mean, variance, False, 0.1, 1e-5)[0]
        result, *saved = norm(x, weight, bias, None, None, True, 0.1, 1e-5)
        return fixed, result, *norm_backward(x, fixed, weight, None, None, *saved[:2], 1e-5, saved[-1])

    def native_backward(x, gradient, *rest):
        return aten.native_batch_norm_backward(gradient, x, *rest[:5], True, 1e-5, [True] * 3)

    args = [torch.randn(3, 4, 5, 5), *torch.rand(4, 4).unbind()]
    with FakeTensorMode() as mode:
        cudnn = aten.cudnn_batch_norm, aten.cudnn_batch_norm_backward
        module = make_fx(lambda *args: f(*args, *cudnn))(*map(mode.from_tensor, args))
    assert "cudnn_batch_norm.default" in module.code
    got = backend._compile_aten("forward", Options(fullgraph=True, backend="cuda-sim"), {}, module, []).function(*args)
    assert_close(list(got), list(f(*args, aten.native_batch_norm, native_backward)))


def test_attention_that_is_written_out_over_batch_and_heads_is_fused(graphs):
    def attention(q, k, v, hidden):
        return (q @ k.transpose(2, 3) / 3).masked_fill(hidden, -torch.inf).softmax(-1) @ v

    args = *torch.randn(3, 2, 3, 19, 9).unbind(), torch.rand(2, 1, 19, 19) < 0.3
    assert_close(on_device(attention)(*args), attention(*args))
    assert "@attention_0" in graphs[0].ir("gpu")
