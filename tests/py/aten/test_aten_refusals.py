"""What eager mode refuses, the backend refuses with the same type of error."""

import pytest
import torch
import torch.nn.functional as F
from eager import agrees, native

import stepwell as sw

X = torch.linspace(0, 1, 12).view(3, 4)
AT = torch.tensor([1, 0, 2])


def raises_alike(function, compiled, *args):
    with pytest.raises(Exception) as wanted:
        function(*args)
    with pytest.raises(Exception) as found:
        compiled(*args)
    assert found.type is wanted.type
    return str(found.value), str(wanted.value)


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda x, p: F.binary_cross_entropy(p, x), X, [X - 0.1, X * torch.nan]),
        (lambda x, target: F.binary_cross_entropy(x, target), X, [X * 2]),
        (lambda x, at: F.nll_loss(x[..., None, None], at[:, None, None], ignore_index=-1), AT - 1, [AT - 2, AT + 2]),
        (lambda x, at: F.one_hot(at, 3), AT, [AT - 1, AT + 1]),
        (lambda x, at: x.index_select(1, at), AT, [AT + 2]),
        (lambda x, at: x.index_add(0, at, x, alpha=2), AT, [AT + 1]),
        (lambda x, value: x.half().masked_fill(x > 0.5, value), torch.tensor(-torch.inf), [torch.tensor(-1e9)]),
        (lambda x, value: x.char().index_fill(0, AT[:1], value), torch.tensor(-128), [torch.tensor(128)]),
    ],
)
def test_elements_are_checked(function, good, bad):
    compiled = native(function)
    for each in bad:
        raises_alike(function, compiled, X, each)
    agrees(function, X, good, compiled=compiled)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x > 0).argmin(1),
        lambda x: (x > 0).topk(1),
        lambda x: x.long().softmax(0),
        lambda x: x.long() ** -1,
        lambda x: F.layer_norm(x, (4,), x[0].double()),
        lambda x: x.index_put_((AT,), x.long()),
    ],
)
def test_arguments_are_refused_in_atens_words(function):
    found, wanted = raises_alike(function, native(function), X.clone())
    assert found == wanted


def test_a_program_that_eager_refuses_is_not_converted():
    class FirstPositive(torch.nn.Module):
        def forward(self, x):
            return (x > 0).argmax(1)

    with pytest.raises(sw.GraphBreakError, match="ATen refuses"):
        sw.from_torch(torch.export.export(FirstPositive(), (X,)))


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda x, q: x.nanquantile(q), torch.tensor([0.3]), torch.tensor([-0.01])),
        (F.multilabel_margin_loss, torch.tensor([[0, -1, 3, 0]] * 3), torch.tensor([[0, -1, 4, 0]] * 3)),
    ],
)
def test_checks_that_autograd_decomposes_away(function, good, bad):
    compiled = native(function)
    raises_alike(function, compiled, X, bad)
    agrees(function, X, good, compiled=compiled)
