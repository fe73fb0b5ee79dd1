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


def test_convolutions_of_many_pixels():
    def function(x, small, w, up, each):
        return (
            *(F.conv2d(images, w, padding=1) for images in (x, small)),
            F.conv_transpose2d(x, up, stride=(2, 3), padding=1),
            F.conv2d(x, each, stride=2, padding=2, groups=3),
        )

    weights = variable(16, 3, 3, 3), variable(3, 14, 4, 5), variable(3, 1, 5, 3)
    agrees(function, variable(2, 3, 19, 18), variable(24, 3, 5, 6), *weights)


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


@pytest.mark.parametrize("keys", [90, 300])
def test_long_causal_attention_skips_its_masked_keys(keys):
    def function(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)

    q, k, v = variable(1, 2, 300, 4), variable(1, 1, keys, 4), variable(1, 1, keys, 4)
    compiled = native(function)
    agrees(function, q, k, v, compiled=compiled)
    if keys == 300:
        v = torch.cat([v[:, :, :-1], v[:, :, -1:] * math.nan], 2).detach().requires_grad_()
        assert compiled(q, k, v)[:, :, :256].isfinite().all()


@pytest.mark.parametrize(("queries", "keys"), [(1100, 1030), (1024, 1300)])
def test_very_long_causal_attention_is_a_loop_over_bands(queries, keys):
    def function(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    agrees(function, variable(1, 2, queries, 4), variable(1, 2, keys, 4), variable(1, 2, keys, 4))


def test_embedding_bags_that_are_empty_padded_or_weighted():
    def function(table, indices, offsets, weights):
        return (
            F.embedding_bag(indices, table, offsets, mode="sum", per_sample_weights=weights),
            F.embedding_bag(indices, table, offsets, mode="mean", padding_idx=2, include_last_offset=True),
            F.embedding_bag(indices, table, offsets, mode="max"),
        )

    compiled, table = native(function), torch.randn(7, 19)
    indices, weights = torch.randint(7, (40,)), torch.randn(40)
    agrees(function, table, indices, torch.tensor([0, 0, 3, 3, 4, 39, 40]), weights, compiled=compiled)
    with pytest.raises(RuntimeError, match="must not decrease"):
        compiled(table, indices, torch.tensor([0, 5, 3, 3, 4, 39, 40]), weights)


def test_many_embedding_bags_on_threads_and_an_embeddings_gradient():
    def function(table, indices, offsets):
        return F.embedding_bag(indices, table.detach(), offsets, mode="sum"), F.embedding(indices[:50], table, 3)

    offsets = torch.cat([torch.zeros(1).long(), torch.randint(9000, (700,)).sort().values])
    agrees(function, variable(500, 32), torch.randint(500, (9000,)), offsets)


def test_grid_sampling_in_and_around_the_image():
    def function(image, grid, volume, points):
        return (
            F.grid_sample(image, grid, align_corners=False),
            F.grid_sample(image[:, :3], grid, padding_mode="border", align_corners=True),
            F.grid_sample(image, grid * 3, padding_mode="reflection", align_corners=False),
            F.grid_sample(volume, points, mode="nearest", align_corners=False),
            F.grid_sample(volume, points, align_corners=True),
        )

    image, grid = torch.randn(2, 9, 5, 7), torch.randn(2, 6, 4, 2)
    # An element outside the image counts as zero, whatever the nearest one holds.
    image[0, :, 0, 0] = math.inf
    grid[0, 0] = torch.tensor([[-9.0, -9.0], [1e30, 0.0], [math.nan, 0.0], [0.5, -math.inf]])
    agrees(function, image, grid, torch.randn(1, 2, 3, 4, 5), torch.randn(1, 2, 3, 2, 3))


def test_antialiased_resizing():
    def function(x):
        return (
            F.interpolate(x, (4, 30), mode="bilinear", antialias=True),
            F.interpolate(x, scale_factor=(0.37, 1.0), mode="bicubic", antialias=True),
            F.interpolate(x, (1, 7), mode="bicubic", antialias=True, align_corners=True),
        )

    agrees(function, torch.randn(2, 3, 13, 17))


def test_routed_experts_some_of_which_get_no_rows():
    def function(x, expert, weights):
        ends = torch.histc(expert.float(), 5, 0, 4).cumsum(0).int()
        return torch._grouped_mm(x[expert.argsort(stable=True)], weights.mT, offs=ends)

    compiled, (x, weights) = native(function), (torch.randint(-3, 4, n).bfloat16() for n in ((9, 32), (5, 16, 32)))
    for expert in (torch.tensor([4, 1, 1, 1, 3, 1, 4, 1, 1]), torch.zeros(9).long()):
        agrees(function, x, expert, weights, compiled=compiled, **EXACT)


def test_a_fixed_number_of_nonzero_positions():
    agrees(lambda x: [torch.nonzero_static(x > 0, size=size) for size in (2, 20)], torch.randn(3, 4))


def test_a_histogram_has_eagers_bins():
    x = torch.cat([torch.linspace(-1, 3, 401), torch.tensor([math.nan, math.inf, 0.1, 2.3])])
    agrees(lambda x: (torch.histc(x, 22, 0.1, 2.3), torch.histc(x.double(), 10, 0, 1)), x, **EXACT)


def test_packed_int4_weights():
    weight = torch.ops.aten._convert_weight_to_int4pack_for_cpu(torch.randint(16, (128, 64), dtype=torch.int32), 1)

    def function(x, weight, scales):
        return [torch.ops.aten._weight_int4pack_mm_for_cpu(rows, weight, 32, scales) for rows in (x, x[:1], x[:3])]

    agrees(function, torch.randint(-9, 9, (5, 64)).float(), weight, torch.randint(-8, 8, (2, 128, 2)) / 4, **EXACT)


def test_results_that_are_built_in_memory_keep_their_own_storage():
    def function(x, indices):
        once = torch.zeros(5, 3).index_add(0, indices, x)
        return once, once.clone(), once.index_fill(0, indices[:1], 7) + once, torch.cat([x, once]).mT.contiguous()

    agrees(function, torch.randn(4, 3), torch.tensor([4, 0, 4, 1]))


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
def test_transposed_convolutions(kernel, stride, padding, extra, groups):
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
    causal = torch.ones(9, 9, dtype=torch.bool).triu(1)
    with torch.no_grad():
        agrees(layer.eval(), x)
        for masks in ((None, padding), (causal, None), (causal, padding.flip(1))):
            agrees(lambda x, mask, padding: layer(x, mask, padding), x, *masks)
