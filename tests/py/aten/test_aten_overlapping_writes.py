"""A write whose operands overlap is refused where eager refuses it, and compiled elsewhere."""

import pytest
import torch

from stepwell.frontend.aten.backend import stats


def shifted(x):
    x[1:] = x[:-1]


def added(x):
    x[1:] += x[:-1]


REFUSED = [
    shifted,
    added,
    lambda x: x[1:].copy_(x[:-1]),
    lambda x: x[:1].expand(4).add_(1),
    lambda x: torch.mul(x[:-1], 2, out=x[1:]),
]
ALLOWED = [lambda x: x[1:].copy_(x[:-1].clone()), lambda x: x[:3].add_(x[3:]), lambda x: x.mul_(x)]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", REFUSED)
def test_what_eager_refuses_is_refused(function, dynamic):
    for each in (function, torch.compile(function, backend="stepwell", dynamic=dynamic)):
        with pytest.raises(RuntimeError, match="single memory location"):
            each(torch.arange(6.0))


@pytest.mark.parametrize("function", ALLOWED)
def test_other_writes_are_compiled(function):
    ours, theirs, before = torch.arange(6.0), torch.arange(6.0), stats.graphs
    torch.compile(function, backend="stepwell")(ours)
    function(theirs)
    assert torch.equal(ours, theirs) and stats.graphs == before + 1
