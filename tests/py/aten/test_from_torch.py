"""Programs from `torch.export`."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim, export

import stepwell as sw
from stepwell.tools import cli


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm = nn.Embedding(11, 8), nn.LayerNorm(8)
        self.head = nn.Linear(8, 11).bfloat16()

    def forward(self, tokens, *, gain):
        x = self.norm(self.embedding(tokens))[:, None]
        x = F.scaled_dot_product_attention(x, x, x, is_causal=True)[:, 0] * gain / tokens.shape[1] ** 0.5
        return {"states": x, "scores": self.head(x[:, -1].bfloat16()).float()}


@pytest.fixture(scope="module")
def encoder():
    torch.manual_seed(0)
    model, axes = Encoder().eval(), {"tokens": {0: Dim("batch"), 1: Dim("length", max=20)}, "gain": None}
    return model, export(model, (torch.randint(11, (3, 5)),), {"gain": torch.ones(8)}, dynamic_shapes=axes)


def test_dynamic_dimensions_are_kept(encoder):
    model, program = encoder[0], sw.from_torch(encoder[1])
    for shape in ((3, 5), (1, 1), (2, 20)):
        tokens, gain = torch.randint(11, shape), torch.rand(8)
        got, want = program(tokens.numpy(), gain=gain.numpy()), model(tokens, gain=gain)
        torch.testing.assert_close(torch.from_numpy(got["states"]), want["states"])
        torch.testing.assert_close(torch.from_numpy(got["scores"]).bfloat16(), want["scores"].bfloat16())
    with pytest.raises(sw.ShapeError, match="size 21"):
        program(np.zeros((1, 21), int), gain=gain.numpy())
    with pytest.raises(IndexError, match="index 11 is out of bounds"):
        program(np.full((1, 2), 11), gain=gain.numpy())


def test_a_pt2_file_builds_into_a_program_that_needs_no_torch(encoder, tmp_path):
    model, tokens = encoder[0], torch.arange(7)[None]
    torch.export.save(encoder[1], tmp_path / "modèle.pt2")
    assert cli.main(["build", str(tmp_path / "modèle.pt2"), "-o", str(tmp_path / "model.swp")]) == 0
    script = """if True:
        import sys
        sys.modules["torch"] = None
        import numpy as np, stepwell as sw
        np.save("states", sw.load("model.swp")(np.arange(7)[None], gain=np.ones(8, "f4"))["states"])"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    want = model(tokens, gain=torch.ones(8))["states"]
    torch.testing.assert_close(torch.from_numpy(np.load(tmp_path / "states.npy")), want)


def test_a_file_that_is_no_program_is_refused(tmp_path, capsys):
    (tmp_path / "model.pt2").write_text("weights")
    assert cli.main(["build", str(tmp_path / "model.pt2"), "-o", str(tmp_path / "model.swp")]) == 1
    assert "torch.export.save" in capsys.readouterr().err


def test_what_torch_assumed_of_the_sizes_is_checked():
    model = Calling(lambda x: x + 1 if x.shape[0] % 3 == 0 else x - 1)
    program = sw.from_torch(export(model, (torch.ones(6),), dynamic_shapes=[{0: Dim.AUTO}]))
    assert program(np.zeros(9, "f4")).tolist() == [1] * 9
    with pytest.raises(sw.ShapeError):
        program(np.zeros(7, "f4"))


def test_derived_dimensions_and_constant_arguments():
    n = Dim("n")
    model = Calling(lambda x, y, step: (x[1::2] + y * step, y.shape[0] + 1, x * y.sum().item()))
    axes = [{0: 2 * n}, {0: n}, None]
    program = sw.from_torch(export(model, (torch.ones(8), torch.ones(4), 3), dynamic_shapes=axes))
    total, size, scaled = program(np.arange(6, dtype="f4"), np.ones(3, "f4"), 3)
    assert (total.tolist(), size, scaled.tolist()) == ([4, 6, 8], 4, [0, 3, 6, 9, 12, 15])
    with pytest.raises(ValueError, match="step must be 3"):
        program(np.ones(6, "f4"), np.ones(3, "f4"), 4)


def test_writes_go_to_the_arguments_and_to_the_programs_own_buffers():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.total = nn.Buffer(torch.zeros(2))

        def forward(self, x):
            self.total += x
            x.mul_(2)
            return self.total + 0

    model, x = Counter(), np.ones(2, "f4")
    program = sw.from_torch(export(model, (torch.ones(2),)))
    model.total.zero_()
    assert [program(x).tolist() for _ in range(2)] == [[1, 1], [3, 3]]
    assert (x.tolist(), model.total.tolist()) == ([4, 4], [0, 0])
    with pytest.raises(ValueError, match="must not overlap it"):
        program(program.weights["total"])


def test_repeated_layers_read_their_bfloat16_weights_in_place():
    layers = nn.Sequential(*(each for _ in range(4) for each in (nn.Linear(96, 96), nn.GELU()))).bfloat16()
    model, x = Calling(lambda x: layers(x.bfloat16()).float()), torch.randn(1, 96)
    model.layers = layers.requires_grad_(False)
    program = sw.from_torch(export(model, (x,)))
    np.testing.assert_allclose(program(x.numpy()), model(x), atol=1e-2)
    command = [Path(sys.executable).with_name("stepwell-opt"), "--sw-outline-repeats"]
    outlined = subprocess.run(command, input=str(program), capture_output=True, text=True, check=True).stdout
    assert "call @stepwell_repeated" in outlined
    assert not re.search(r"sw\.write.*96x96", outlined)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_cache_is_written_in_place_unless_its_old_value_is_read(dtype):
    class Cached(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("cache", torch.zeros(4096, 8, dtype=dtype))
            self.register_buffer("counts", torch.zeros(5))

        def forward(self, row, position):
            before = self.counts * 1
            self.counts.index_add_(0, position, row[0, :1])
            self.cache.index_copy_(0, position, row.to(dtype))
            return self.cache[:5].float().sum(0), before + self.counts

    model = Cached()
    program = sw.from_torch(export(model, (torch.ones(1, 8), torch.tensor([0]))))
    for position in (0, 3, 3, 1):
        args = torch.randint(9, (1, 8)).float(), torch.tensor([position])
        torch.testing.assert_close(tuple(map(torch.from_numpy, program(*(x.numpy() for x in args)))), model(*args))
    assert f"size = {4096 * 8}" not in program.ir("sw")


def test_branches_and_loops_are_shipped():
    def function(x):
        doubled = torch.while_loop(lambda y: y.abs().sum() < 50, lambda y: (y * 2,), (x,))[0]
        return torch.cond(x.sum() > 0, lambda y: y / y.shape[0] ** 0.5, lambda y: y * y.shape[0] ** 0.5, (doubled,))

    program = sw.from_torch(export(Calling(function), (torch.ones(4),), dynamic_shapes=[{0: Dim("n")}]))
    for x in (torch.rand(3), -torch.rand(9), torch.full((2,), 99.0)):
        torch.testing.assert_close(torch.from_numpy(program(x.numpy())), function(x))


def test_selections_by_a_mask_are_shipped():
    def function(boxes, scores):
        kept = scores > 0.5
        scaled = boxes[kept] * scores[kept][:, None]
        return scaled, scaled.sum(0), boxes.mT[:, kept], boxes.masked_select(kept[:, None]), (boxes > 0).nonzero()

    rows = {0: Dim("n")}
    program = sw.from_torch(export(Calling(function), (torch.ones(5, 4), torch.ones(5)), dynamic_shapes=[rows, rows]))
    for scores in (torch.rand(80), torch.zeros(3), torch.tensor([0.0, 1.0])):
        boxes = torch.randn(len(scores), 4)
        got = program(boxes.numpy(), scores.numpy())
        torch.testing.assert_close(tuple(map(torch.from_numpy, got)), function(boxes, scores))


def test_an_antialiased_resize_is_shipped():
    def function(x):
        return F.interpolate(x, (3, 4), mode="bilinear", antialias=True)

    x = torch.rand(1, 2, 9, 11)
    program = sw.from_torch(export(Calling(function), (x,)))
    torch.testing.assert_close(torch.from_numpy(program(x.numpy())), function(x))


def test_what_needs_aten_is_refused_at_its_line():
    class Special(nn.Module):
        def forward(self, x):
            return x.lgamma()

    with pytest.raises(sw.GraphBreakError, match=r"aten.lgamma(.|\n)*test_from_torch.py"):
        sw.from_torch(export(Special(), (torch.ones(2),)))
    with pytest.raises(TypeError, match="not a Linear"):
        sw.from_torch(nn.Linear(1, 1))


class Step(nn.Module):
    def __init__(self, dtype):
        super().__init__()
        self.up, self.down = nn.Linear(300, 1000).to(dtype), nn.Linear(1000, 300).to(dtype)
        self.register_buffer("cache", torch.zeros(9, 300))

    def forward(self, x, places, past):
        y = self.down(self.up(x.to(self.up.weight.dtype)).relu()).float()
        self.cache.index_copy_(0, places, y[0])
        past += 1
        return y, torch.cat([past, y[0]]) + self.cache.sum(0), x.shape[1] * 2


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
def test_one_row_has_a_version_of_its_own(dtype, error):
    def arguments(batch, length, seen):
        return torch.randn(batch, length, 300), torch.randperm(9)[:length], torch.randn(seen, 300)

    model, length = Step(dtype).eval().requires_grad_(False), Dim("length", max=9)
    axes = [{0: Dim("batch"), 1: length}, {0: length}, {0: Dim("seen")}]
    program = sw.from_torch(export(model, arguments(2, 3, 4), dynamic_shapes=axes))
    assert "tensor<1x1000xf32>" in str(program) and "tensor<?x1000xf32>" in str(program)
    for sizes in [(1, 1, 5), (1, 4, 1), (1, 1, 1), (3, 1, 2)]:
        given = arguments(*sizes)
        arrays = [x.numpy().copy() for x in given]
        (*got, count), (*want, expected) = program(*arrays), model(*given)
        torch.testing.assert_close([*map(torch.from_numpy, (*got, *arrays))], [*want, *given], atol=error, rtol=error)
        assert count == expected
    with pytest.raises(IndexError):
        program(np.zeros((1, 1, 300), "f4"), np.array([9]), np.zeros((2, 300), "f4"))


def test_a_solver_is_shipped_with_its_check():
    program = sw.from_torch(export(Calling(lambda a: torch.linalg.inv(a)), (torch.eye(3),)))
    np.testing.assert_array_equal(program(np.eye(3, dtype="f4") * 4), np.eye(3) / 4)
    with pytest.raises(RuntimeError, match="singular"):
        program(np.ones((3, 3), "f4"))


def test_both_versions_may_have_sizes_that_depend_on_the_data():
    class Model(nn.Linear):
        def forward(self, x, count):
            y, length = super().forward(x), count.item()
            torch._check(length >= 1)
            torch._check(length <= 600)
            return y[:, :length].sum(1) + y[y > 0].sum(), torch.cond(y.sum() > 0, torch.sin, torch.cos, [y])

    model, count = Model(500, 600).requires_grad_(False), torch.tensor(7)
    program = sw.from_torch(export(model, (torch.randn(3, 500), count), dynamic_shapes=[{0: Dim("rows")}, None]))
    assert "tensor<1x600xf32>" in str(program)
    for x in (torch.randn(1, 500), torch.randn(4, 500)):
        got = program(x.numpy(), count.numpy())
        torch.testing.assert_close([*map(torch.from_numpy, got)], [*model(x, count)], atol=1e-4, rtol=1e-5)
