"""`options={"freeze": True}`."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from stepwell.frontend.aten import freezing


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.gain = nn.Parameter(torch.randn(6, 5)), nn.Parameter(torch.randn(5))

    def forward(self, x):
        scale = self.gain.exp()
        return x @ (self.weight / self.weight.norm(dim=0)) * scale + torch.arange(5), scale[1:] * 2


def frozen(module):
    return torch.compile(module, backend="stepwell", fullgraph=True, options={"freeze": True, "fallback": False})


@pytest.fixture
def packings(monkeypatch):
    """The strides of each real weight that has been prepacked."""
    seen, pack = [], freezing._by_columns

    def noting(matrix):
        seen.extend([pack(matrix).stride()] * (type(matrix) is torch.Tensor))
        return pack(matrix)

    monkeypatch.setattr(freezing, "_by_columns", noting)
    return seen


@torch.no_grad()
def test_weights_are_folded_and_packed_once(packings):
    layer = Layer()
    fast = frozen(layer)
    for x in torch.randn(3, 4, 6):
        results = fast(x)
        assert_close(results, layer(x))
        results[1].zero_()
    assert packings == [(1, 6)]


@torch.no_grad()
def test_other_weights_are_folded_again():
    first, second, x = Layer(), Layer(), torch.randn(4, 6)
    for layer in (first, second, first):
        assert_close(frozen(layer)(x), layer(x))
    first.load_state_dict(second.state_dict())
    assert_close(frozen(first)(x), second(x))


def test_training_still_trains():
    layer, x = Layer(), torch.randn(4, 6)
    optimiser = torch.optim.SGD(layer.parameters(), lr=0.01)
    for _ in range(2):
        got, want = (torch.autograd.grad(f(x)[0].sum(), layer.weight)[0] for f in (frozen(layer), layer))
        assert_close(got, want)
        layer.weight.grad = got
        optimiser.step()


def test_quantised_weights_are_not_widened(packings):
    class Quantised(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("weight", torch.randint(-9, 9, (512, 256), dtype=torch.int8))

        def forward(self, x):
            return x @ self.weight.to(x.dtype).T

    layer, x = Quantised(), torch.randint(-9, 9, (4, 256)).float()
    assert torch.equal(frozen(layer)(x), layer(x)) and packings == []
