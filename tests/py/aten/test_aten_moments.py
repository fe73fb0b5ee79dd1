"""Normalisations, moments and norms are as accurate and as wide in range as eager mode's, forward and backward."""

import pytest
import torch
import torch.nn.functional as F
from eager import agrees, native

WIDTH = 200
LAYERS = {
    "layer": lambda x: F.layer_norm(x, x.shape[1:], eps=1e-12),
    "group": lambda x: F.group_norm(x.view(len(x), 4, -1), 1, eps=1e-12),
    "batch": lambda x: F.batch_norm(x.T.contiguous(), None, None, training=True, eps=1e-12),
    "strided batch": lambda x: F.batch_norm(x[None, :, ::2], None, None, training=True, eps=1e-12),
    "std": lambda x: x.std(1),
    "var": lambda x: x.var(),
    "mean of var_mean": lambda x: torch.var_mean(x, 1)[1],
    "norm of one": lambda x: x[:, :1].norm(dim=1),
}


def rows():
    noise, flat = torch.randn(6, WIDTH), torch.linspace(0.1, 3.3, 6)[:, None].repeat(1, WIDTH)
    yield from {"flat": flat, "huge and flat": flat * 1e38, "far from zero": noise + 1e5}.items()
    yield "outlier first", (noise * 1e-3).index_fill(1, torch.tensor(0), 1e4)
    yield from ((f"times {scale}", noise * scale) for scale in (1, 1e19, 1e30, 1e-30))


def every_layer(inputs):
    return [layer(x) for layer, x in zip(LAYERS.values(), inputs, strict=True)]


def with_gradients(run, x):
    inputs = [x.clone().requires_grad_() for _ in LAYERS]
    results = run(inputs)
    seeds = [torch.arange(y.numel()).cos().to(y.dtype).view(y.shape) for y in results]
    return *results, *torch.autograd.grad(results, inputs, seeds)


def test_errors_against_float64_are_no_larger_than_eagers():
    compiled, names = native(every_layer), [*LAYERS, *(f"gradient of {name}" for name in LAYERS)]
    for kind, x in rows():
        outcomes = with_gradients(compiled, x), with_gradients(every_layer, x), with_gradients(every_layer, x.double())
        for name, ours, eager, exact in zip(names, *outcomes, strict=True):
            if (usable := eager.isfinite() & exact.isfinite()).any():
                error, allowed = ((y - exact)[usable].abs().max() for y in (ours, eager))
                assert error <= 2 * allowed + 4e-7 * exact[usable].abs().max(), (name, kind)


@pytest.mark.parametrize(("dtype", "dynamic"), [(torch.float32, True), (torch.float64, False)])
def test_equal_elements_have_no_spread(dtype, dynamic):
    def function(x):
        return F.layer_norm(x, x.shape[1:], eps=1e-12), *torch.var_mean(x, 1)

    column = torch.tensor([0.1, -3.3, 1e-30, torch.finfo(dtype).min], dtype=dtype)
    normalised, variance, mean = native(function, dynamic=dynamic)(column[:, None].repeat(1, 771))
    assert not normalised.any() and not variance.any() and mean.equal(column)


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
def test_moments_of_too_few_elements_and_of_infinities():
    def function(x):
        return torch.var_mean(x[:, :0], 1), x[:, :1].std(1), x.var(1), x.var(1, correction=5)

    agrees(function, torch.tensor([[1, torch.inf, 2], [torch.inf, 0, 1], [torch.nan, 1, 2], [1, 2, 4]]))


def test_ldexp_has_the_range_of_its_result():
    agrees(torch.ldexp, torch.tensor([1e-30, 1e30, 0, 3]), torch.tensor([200, -200, 300, -2]), rtol=0, atol=0)


def test_std_of_bfloat16_has_the_range_of_its_result():
    agrees(lambda x: x.std(1), (torch.randn(2, 40) * torch.tensor([[1e30], [1e-30]])).bfloat16(), rtol=1e-2, atol=0)
