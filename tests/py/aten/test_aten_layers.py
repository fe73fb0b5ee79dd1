"""The layers that have rules of their own, forward and backward, and whole models in training."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from eager import EXACT, agrees, native
from torch import nn
from torch.testing import assert_close


def variable(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def test_convolutions():
    def function(x, w, b, line):
        return (
            F.conv2d(x, w, b, stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2),
            F.conv_transpose2d(x, w[:4], stride=2, padding=(3, 0), output_padding=1, groups=2),
            F.conv1d(line, w[:, :, 0, :1], stride=3),
        )

    agrees(function, variable(2, 4, 7, 6), variable(6, 2, 3, 2), variable(6), variable(3, 2, 8))


def test_convolution_and_pooling_on_symbolic_sizes():
    def function(x, w):
        return F.max_pool2d(F.conv2d(x, w, stride=2, padding=1), 2)

    compiled, w = native(function), variable(4, 3, 3, 3)
    for x in (variable(2, 3, 9, 11), variable(5, 3, 14, 12)):
        torch._dynamo.mark_dynamic(x, [0, 2, 3])
        agrees(function, x, w, compiled=compiled)


def test_attention_with_masked_rows_and_grouped_heads():
    def function(q, k, v, mask):
        attend = F.scaled_dot_product_attention
        return attend(q, k, v, mask, enable_gqa=True), attend(q[:, :2], k, v, is_causal=True, scale=0.3)

    mask = torch.rand(5, 7) > 0.4
    mask[2] = False
    agrees(function, variable(2, 4, 5, 8), variable(2, 2, 7, 8), variable(2, 2, 7, 8), mask)


def test_pooling():
    def function(x):
        return (
            *F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
            F.adaptive_avg_pool2d(x, (3, 4)),
            F.adaptive_max_pool2d(x, (4, 3)),
        )

    agrees(function, variable(2, 3, 8, 6))


def test_max_pooling_picks_eagers_element_among_ties_and_nan():
    x = torch.tensor([-math.inf, 1.0, 1.0, math.nan, -math.inf, -math.inf, -math.inf]).repeat(8).view(1, 8, 7)
    agrees(lambda x: F.max_pool2d(x, 2, 1, 1, return_indices=True), x, **EXACT)


def test_normalisations():
    def function(x, w, b, mean, variance):
        fixed = F.batch_norm(x, mean.clone(), variance.clone(), w, b)
        tracked = F.batch_norm(x, mean, variance, w, b, training=True)
        return fixed, tracked, F.group_norm(x, 2, w, b), F.layer_norm(x.mT, (4,), w, b), F.rms_norm(x, (5,))

    agrees(function, variable(3, 4, 5), variable(4), variable(4), torch.randn(4).double(), torch.rand(4).double())


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(11, 16, padding_idx=0), nn.Linear(16, 11)
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, activation="gelu", batch_first=True)

    def forward(self, tokens):
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1])
        return self.head(self.layer(self.embedding(tokens), mask, is_causal=True)).mT


def convolutional_network():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 8, 3, groups=8), nn.SiLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 11)),
    )


@pytest.mark.parametrize(
    ("build", "batch", "optimiser"),
    [
        (Transformer, lambda: [torch.randint(11, (4, 6))] * 2, lambda weights: torch.optim.AdamW(weights, 0.01)),
        (
            convolutional_network,
            lambda: (torch.randn(6, 3, 10, 10), torch.arange(6)),
            lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.9),
        ),
    ],
    ids=["transformer", "convolutional"],
)
def test_twenty_steps_give_eagers_losses(build, batch, optimiser):
    def losses(model, wrap):
        loss_of, steps, found = wrap(lambda x, y: F.cross_entropy(model(x), y)), optimiser(model.parameters()), []
        for x, y in batches:
            steps.zero_grad()
            (loss := loss_of(x, y)).backward()
            steps.step()
            found.append(loss.detach())
        return torch.stack(found), list(model.buffers())

    model, batches = build(), [batch() for _ in range(20)]
    got, want = losses(copy.deepcopy(model), native), losses(model, lambda function: function)
    assert_close(got, want)
    assert want[0][-1] < 0.8 * want[0][0]


@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "extra", "groups"),
    [(4, 2, 1, 0, 1), (3, 2, 1, 1, 2), (1, 2, 0, 1, 1), ((2, 5), (3, 2), (0, 4), (2, 0), 1), (3, (1, 4), 2, (0, 3), 4)],
)
def test_transposed_convolutions_by_phase(kernel, stride, padding, extra, groups):
    layer = torch.nn.ConvTranspose2d(4, 8, kernel, stride, padding, extra, groups).double()
    agrees(layer, torch.randn(2, 4, 6, 7, dtype=torch.float64, requires_grad=True))
    strided = torch.nn.Conv2d(4, 8, kernel, stride, padding, groups=groups).double()
    agrees(strided, torch.randn(2, 4, 9, 11, dtype=torch.float64, requires_grad=True))


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW])
def test_an_optimiser_step_needs_no_fallback(kind):
    weights = [torch.nn.Parameter(torch.linspace(-1, 1, 70)) for _ in range(2)]
    optimisers = [kind([weight]) for weight in weights]
    step = torch.compile(lambda: optimisers[0].step(), backend="stepwell", options={"fallback": False})
    for _ in range(3):
        weights[0].grad = weights[1].grad = torch.randn(70)
        step()
        optimisers[1].step()
    torch.testing.assert_close(*weights)


@pytest.mark.parametrize(("activation", "norm_first"), [("relu", False), ("gelu", True)])
def test_the_encoder_layers_fast_path(activation, norm_first):
    layer = torch.nn.TransformerEncoderLayer(16, 4, 24, activation=activation, norm_first=norm_first, batch_first=True)
    x, padding = torch.randn(2, 9, 16), torch.arange(9).expand(2, 9) > 6
    with torch.no_grad():
        agrees(layer.eval(), x)
        masked = torch.compile(layer, backend="stepwell")(x, src_key_padding_mask=padding)
        torch.testing.assert_close(masked, layer(x, src_key_padding_mask=padding))
