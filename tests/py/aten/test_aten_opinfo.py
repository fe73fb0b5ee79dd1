"""A slice of PyTorch's operator samples, one or two from each family. `make opinfo` runs them all."""

import re
from pathlib import Path

import pytest
import torch

from scripts import opinfo
from stepwell.frontend.aten.ops import RULES

SLICE = """
    addbmm arange argmax cdist constant_pad_nd cummax diagonal_scatter div.floor_rounding index_put index_reduce.mean
    logsumexp masked_scatter median nn.functional.embedding_bag nn.functional.pad.reflect nn.functional.pdist
    nn.functional.interpolate.bilinear nn.functional.nll_loss pow repeat scatter_reduce.amax searchsorted sort
    unfold var_mean
"""


@pytest.mark.parametrize("name", SLICE.split())
def test_operator_is_compiled_and_right(name):
    assert opinfo.judge(opinfo.operators(torch.float32)[name], opinfo.Trial(samples=3)) == ("compiled", "")


@pytest.mark.parametrize("name", ["remainder", "pow", "cumsum", "bitwise_right_shift"])
def test_operator_on_integers(name):
    trial = opinfo.Trial(torch.int8, samples=2)
    assert opinfo.judge(opinfo.operators(torch.int8)[name], trial) == ("compiled", "")


def test_a_wrong_rule_is_caught(monkeypatch):
    monkeypatch.setitem(RULES, "aten::sin", RULES["aten::cos"])
    assert opinfo.judge(opinfo.operators(torch.float32)["sin"], opinfo.Trial(samples=1))[0] == "wrong"


def test_the_page_lists_core_aten_as_it_is_treated():
    page = (Path(__file__).parents[3] / "docs" / "aten-operators.md").read_text()
    core_rows = re.compile(r"^\|.*", re.MULTILINE)
    assert core_rows.findall(page) == core_rows.findall(opinfo.table({}, opinfo.Trial())), "run `make opinfo`"
