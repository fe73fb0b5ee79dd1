"""A fractional scale that keeps or doubles a short axis, where ATen's kernels and torch's decompositions disagree."""

import pytest
import torch
import torch.nn.functional as F
from eager import agrees, native

import stepwell as sw
from stepwell.frontend.aten.backend import stats


@pytest.mark.parametrize(("mode", "factor"), [("nearest", 1.25), ("nearest", 2.3), ("bilinear", 1.25)])
def test_only_the_short_axis_falls_back(mode, factor):
    def function(x):
        return F.interpolate(x, scale_factor=factor, mode=mode) + 1

    compiled = native(function, fallback=True, dynamic=True)
    for rows, fallbacks in [(9, 0), (3, 1)]:
        before = stats.fallbacks
        agrees(function, torch.randn(2, 4, rows, 7, requires_grad=True), compiled=compiled)
        assert stats.fallbacks - before == fallbacks


def test_a_shipped_program_refuses_it():
    model, short, tall = torch.nn.Upsample(scale_factor=1.25), torch.randn(1, 2, 3, 8), torch.randn(1, 2, 9, 8)
    with pytest.raises(sw.GraphBreakError, match="give the size"):
        sw.from_torch(torch.export.export(model, (short,)))
    program = sw.from_torch(torch.export.export(model, (tall,), dynamic_shapes=[{2: torch.export.Dim.DYNAMIC}]))
    assert (program(tall.numpy()) == model(tall).numpy()).all()
    with pytest.raises(ValueError, match="give the size"):
        program(short.numpy())
