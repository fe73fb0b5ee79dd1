"""Products of bfloat16, and weights in panels. All elements are small integers, so that results are exact."""

import numpy as np
import pytest
import torch
from eager import EXACT, agrees, native
from torch import nn

import stepwell as sw
from stepwell.frontend.aten import packing, subgraph
from stepwell.passes.target import find_target


def whole_numbers(*shape, dtype=torch.float32):
    return torch.randint(-2, 3, shape).to(dtype)


def with_whole_weights(*layers, dtype=torch.float32):
    model = nn.Sequential(*layers).to(dtype).requires_grad_(False)
    for weight in model.parameters():
        weight.copy_(whole_numbers(*weight.shape))
    return model


def frozen(model, fallback=False, **options):
    return torch.compile(model, backend="stepwell", options={"freeze": True, "fallback": fallback}, **options)


@pytest.fixture
def graphs(monkeypatch):
    seen, launcher = [], subgraph.launcher
    monkeypatch.setattr(subgraph, "launcher", lambda graph: seen.append(graph) or launcher(graph))
    return seen


@pytest.fixture
def packed(monkeypatch):
    """The shapes of the real weights that have been put in panels."""
    seen, pack = [], packing.Panels.packed

    def noting(panels, weight):
        seen.extend([panels.shape] * (type(weight) in (torch.Tensor, nn.Parameter)))
        return pack(panels, weight)

    monkeypatch.setattr(packing.Panels, "packed", noting)
    return seen


def test_bfloat16_products_in_every_layout(graphs):
    def products(a, b, a_turned, b_turned):
        return (a @ b).relu(), a @ b_turned.T, a_turned.T @ b, a[:3] @ b, a[:3] @ b_turned.T, a[:, 1::2] @ b[1::2, :19]

    shapes = [(50, 835), (835, 83), (835, 50), (83, 835)]
    agrees(products, *(whole_numbers(*shape, dtype=torch.bfloat16) for shape in shapes), **EXACT)
    assert ("dpbf16ps" in graphs[0].ir("vector")) == find_target().has_dot_products


def test_int8_products_in_every_layout_over_the_whole_range(graphs):
    def products(a, b, b_turned):
        wide = a.int()
        return wide @ b.int(), wide @ b_turned.int().T, wide[:3] @ b_turned.int().T, wide[:, :6] @ b[:6, :19].int()

    a, b, b_turned = (
        torch.randint(-128, 128, shape, dtype=torch.int8) for shape in [(37, 1603), (1603, 70), (41, 1603)]
    )
    a[0] = b[:, 0] = b_turned[0] = -128
    agrees(products, a, b, b_turned, **EXACT)
    assert ("dpbusd" in graphs[0].ir("vector")) == find_target().has_dot_products


def test_quantised_operators():
    def products(a, weight, x, scales):
        return torch._int_mm(a, weight.T), torch._weight_int8pack_mm(x, weight, scales)

    a, weight = (torch.randint(-128, 128, (n, 64), dtype=torch.int8) for n in (24, 32))
    compiled = native(products, fallback=not find_target().has_dot_products, dynamic=True)
    agrees(products, a, weight, whole_numbers(3, 64), whole_numbers(32), compiled=compiled, **EXACT)


def test_bfloat16_products_of_any_size_read_nothing_past_an_odd_depth():
    fast = native(lambda a, b: a[:, :-1] @ b[:-1], dynamic=True)
    for rows, depth, columns in [(5, 8, 7), (30, 1001, 70), (19, 4, 129)]:
        a, b = whole_numbers(rows, depth, dtype=torch.bfloat16), whole_numbers(depth, columns, dtype=torch.bfloat16)
        a[:, -1] = b[-1] = torch.inf
        assert torch.equal(fast(a, b), a[:, :-1] @ b[:-1])


@pytest.mark.parametrize(("dtype", "dynamic"), [(torch.float32, False), (torch.float64, True), (torch.bfloat16, False)])
def test_frozen_linear_layers(packed, dtype, dynamic):
    model = with_whole_weights(nn.Linear(402, 576), nn.Hardtanh(-2, 2), nn.Linear(576, 70), dtype=dtype)
    agrees(model, whole_numbers(2, 25, 402, dtype=dtype), compiled=frozen(model, dynamic=dynamic), **EXACT)
    assert len(packed) == 2 * (dtype != torch.bfloat16 or find_target().has_dot_products)


def test_frozen_convolutions_keep_channels_last(packed):
    def block():
        return nn.Conv2d(24, 24, 7, padding=3, groups=24), nn.Hardtanh(), nn.Conv2d(24, 24, 3, padding=1), nn.Hardtanh()

    stem = nn.Conv2d(3, 24, 5, 2, 2, dilation=2), nn.MaxPool2d(3, 2, 1)
    model = with_whole_weights(*stem, *block(), *block(), *block(), nn.Conv2d(24, 70, 1, 2))
    agrees(model, whole_numbers(2, 3, 61, 50), compiled=frozen(model), **EXACT)
    assert len(packed) == 5


def test_bfloat16_convolutions(graphs):
    model = with_whole_weights(nn.Conv2d(5, 20, 3, padding=1), dtype=torch.bfloat16)
    agrees(model, whole_numbers(1, 5, 9, 11, dtype=torch.bfloat16), **EXACT)
    assert ("dpbf16ps" in graphs[0].ir("vector")) == find_target().has_dot_products


def test_an_operator_that_falls_back_gets_its_weight_unpacked(packed):
    class Scaled(nn.Linear):
        def forward(self, x):
            return torch.addmm(self.bias, x, self.weight.T, beta=2 + 0j)

    model = with_whole_weights(Scaled(80, 70))
    agrees(model, whole_numbers(9, 80), compiled=frozen(model, fallback=True), **EXACT)
    assert packed == [(80, 70)]


def test_an_exported_program_holds_its_weights_in_panels(tmp_path):
    model = with_whole_weights(nn.Conv2d(3, 20, 3), nn.Hardtanh(), nn.Flatten(), nn.Linear(320, 100))
    batch = [{0: torch.export.Dim("batch")}]
    program = sw.from_torch(torch.export.export(model, (whole_numbers(4, 3, 6, 6),), dynamic_shapes=batch))
    assert program.weights["3.weight"].shape == (2, 320, 64)
    # The panels are wider than this target's register tile.
    program.save(tmp_path / "model.swp", targets=find_target().level.replace("v4", "v3"))
    for x in (whole_numbers(1, 3, 6, 6), whole_numbers(37, 3, 6, 6)):
        np.testing.assert_array_equal(sw.load(tmp_path / "model.swp")(x.numpy()), model(x).numpy())


def test_a_saved_program_has_dot_products_only_for_a_target_that_names_it(tmp_path):
    if not find_target().has_dot_products:
        pytest.skip("needs AVX-512 BF16")

    class Narrow(nn.Module):
        def forward(self, x):
            return (x.bfloat16() @ x.bfloat16()).float()

    # Its square is a normal number only if the subnormal element is not flushed.
    x = np.eye(8, dtype=np.float32) * 2.0**60
    x[0, 1] = 2.0**-130
    program = sw.from_torch(torch.export.export(Narrow(), (torch.from_numpy(x),)))
    for targets, element in [((), 2.0**-69), ("x86-64-v4-bf16", 0)]:
        program.save(tmp_path / "model.swp", targets=targets)
        assert sw.load(tmp_path / "model.swp")(x)[0, 1] == element
