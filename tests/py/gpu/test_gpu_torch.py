"""PyTorch programs on the simulator, and CUDA tensors as far as a machine without a GPU has them."""

import contextlib
import copy
import types

import numpy as np
import pytest
import torch
from ptxas import assembled
from simulated import numbers
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import stepwell as sw
from stepwell.frontend.aten import backend, device_launcher, segment
from stepwell.frontend.options import Options
from stepwell.runtime.cuda.device import find_device
from stepwell.runtime.cuda.memory import ghost_of


@pytest.fixture(autouse=True)
def graphs(monkeypatch):
    """Those that are compiled for a device."""
    torch._dynamo.reset()
    torch.manual_seed(0)
    seen = []
    monkeypatch.setattr(segment, "device_launcher", lambda g: seen.append(g) or device_launcher.device_launcher(g))
    return seen


def simulated(function):
    return torch.compile(
        function, backend="stepwell", fullgraph=True, options={"backend": "cuda-sim", "fallback": False}
    )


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
    got, want = simulated(model)(tokens), twin(tokens)
    got.square().mean().backward()
    want.square().mean().backward()
    assert_close((got, [p.grad for p in model.parameters()]), (want, [p.grad for p in twin.parameters()]))
    assert backend.stats.launches > launches
    assert "attention_" in (ptx := graphs[0].ir("ptx"))
    assert not assembled(ptx)


def test_bfloat16_products_run_on_tensor_cores(graphs):
    x, weights, bias = (torch.randint(-3, 4, shape).bfloat16() for shape in [(2, 35, 72), (67, 72), (67,)])
    assert_close(simulated(nn.functional.linear)(x, weights, bias), nn.functional.linear(x, weights, bias))
    assert "f32.bf16.bf16.f32" in (ptx := graphs[0].ir("ptx"))
    assert not assembled(ptx)


def test_a_bad_index_is_raised():
    with pytest.raises(IndexError):
        simulated(lambda x, at: x[at] * 2)(torch.ones(5), torch.tensor([1, 5]))


def test_cuda_tensors_are_passed_by_address_on_the_current_stream(graphs, monkeypatch):
    """This build of torch has only fake CUDA tensors. Their stand-ins here lie in the simulator's memory."""
    with FakeTensorMode():
        module = make_fx(lambda x: x.mul(2).sum(0))(torch.empty(9, 40, device="cuda:0"))
    simulator, streams, gpu = find_device("cuda-sim"), [], torch.device("cuda:0")

    def on_gpu(array):
        tensor = sw.Tensor(array).to("cuda-sim")
        address = ghost_of(tensor.data).ctypes.data
        return types.SimpleNamespace(tensor=tensor, is_cuda=True, device=gpu, data_ptr=lambda: address)

    backend._compile_aten("forward", Options(fullgraph=True), module, [])
    assert [graph.backend for graph in graphs] == ["cuda"]
    monkeypatch.setattr(backend, "CUDA", "cuda-sim")
    monkeypatch.setattr(device_launcher, "find_device", {"cuda:0": simulator}.get)
    monkeypatch.setattr(simulator, "using", lambda stream=0: contextlib.nullcontext(streams.append(stream)))
    monkeypatch.setattr(torch.cuda, "current_stream", {gpu: types.SimpleNamespace(cuda_stream=7)}.get)
    monkeypatch.setattr(torch, "empty_strided", lambda shape, _, dtype, device: on_gpu(np.empty(shape, np.float32)))
    result = backend._compile_aten("forward", Options(fullgraph=True), module, [])([on_gpu(numbers(9, 40))])
    np.testing.assert_allclose(result.tensor.numpy(), numbers(9, 40).sum(0) * 2, atol=1e-5)
    assert 7 in streams
