"""Branches, loops, nested regions and flex attention, compiled and shipped."""

import signal

import pytest
import torch
from eager import EXACT, agrees, native, tensors
from torch._higher_order_ops.scan import scan
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.utils._pytree import tree_map

from stepwell.frontend.aten.backend import stats


def test_a_branch_takes_either_arm_with_any_sizes():
    def function(x, y):
        a, b = torch.cond(x.sum() > 0, lambda x: (x.sin(), (x @ y).sum()), lambda x: (x * 2, y.max()), (x + 1,))
        return a * b, torch.cond(x.shape[0] > 4, lambda: y + 1, lambda: y * x.shape[0])

    compiled = native(function, dynamic=True)
    for x in (torch.rand(6, 3), -2 - torch.rand(4, 3)):
        agrees(function, x, torch.randn(3, 2), compiled=compiled)


def test_the_gradient_of_a_branch():
    def function(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x * 2,)) + x

    compiled = native(function)
    for x in (torch.rand(8), -torch.rand(8)):
        agrees(function, x.requires_grad_(), compiled=compiled)


def test_only_the_arm_that_is_taken_can_fail():
    def function(x, index):
        return torch.cond(index[0] < 10, lambda: x[index], lambda: x[:2] * torch.tensor([0, 3]))

    compiled, x = native(function), torch.randn(5).bfloat16()
    for index in ([1, 4], [10, 99]):
        agrees(function, x, torch.tensor(index), compiled=compiled, **EXACT)
    with pytest.raises(IndexError):
        compiled(x, torch.tensor([7, 0]))


def test_a_loop_runs_any_number_of_times_and_leaves_its_arguments_alone():
    def function(n, x, y, w):
        def body(i, x, y):
            return i + 1, (y @ w).tanh(), x * 0.5

        return torch.while_loop(lambda i, x, y: i < n, body, (torch.tensor(0), x, y))[1:], x + 1

    compiled = native(function)
    for n in (0, 1, 7):
        args = torch.tensor(n), torch.randn(2, 3), torch.randn(2, 3), torch.randn(3, 3)
        before = [x.clone() for x in args]
        torch.testing.assert_close(compiled(*args), function(*before))
        torch.testing.assert_close(args, tuple(before), **EXACT)


def test_a_loop_that_never_ends_can_be_interrupted():
    def time_out(number, frame):
        raise TimeoutError

    compiled = native(lambda x: torch.while_loop(lambda x: x.sum() > 0, lambda x: (x * 1,), (x,)))
    compiled(-torch.ones(3))
    old = signal.signal(signal.SIGALRM, time_out)
    try:
        with pytest.raises(TimeoutError):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            compiled(torch.ones(3))
    finally:
        signal.signal(signal.SIGALRM, old)


def test_a_body_with_a_fallback_runs_whole_in_aten():
    def function(x):
        def body(i, y):
            return i + 1, torch.cond(i > 0, lambda: y + 1, lambda: (y * 2).lgamma())

        return torch.while_loop(lambda i, y: i < 3, body, (torch.tensor(0), x.exp()))[1] * 2

    before = stats.fallbacks
    agrees(function, torch.rand(4), compiled=native(function, fallback=True))
    assert stats.fallbacks == before + 1


def test_arms_of_different_sizes_run_in_aten():
    def function(x):
        return torch.cond(x.sum() > 0, lambda: x[:2] + 1, lambda: x[:3] + 2) * 2

    compiled = native(function, fallback=True)
    for x in (torch.rand(4), -torch.rand(4)):
        agrees(function, x, compiled=compiled)


def test_each_call_of_a_nested_region_has_its_own_results():
    @torch.compiler.nested_compile_region
    def block(x, w):
        return (x @ w).tanh()

    def function(x, y, w):
        return torch.lerp(block(x, w), block(block(y, w), w), 0.25)

    agrees(function, torch.randn(4, 3), torch.randn(4, 3), torch.randn(3, 3).requires_grad_())


@pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")
def test_flex_attention():
    slopes = torch.rand(4)
    mask = create_block_mask(lambda b, h, i, j: (i > j) & (i - j < 9), None, None, 20, 24, device="cpu")

    def biased(score, batch, head, i, j):
        return score + slopes[head] * (j - i) + 0.1 * (batch * j)

    def function(q, k, v):
        return flex_attention(q, k, v, score_mod=biased, block_mask=mask, enable_gqa=True)

    agrees(function, torch.randn(2, 4, 20, 16), torch.randn(2, 2, 24, 16), torch.randn(2, 2, 24, 8))


@pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")
def test_attention_reads_only_the_keys_in_its_window():
    def is_near(batch, head, i, j):
        return (i - 200 >= j) & (i - j < 300 + 40 * head)

    def function(q, k, v):
        flexible = flex_attention(
            q, k, v, score_mod=lambda score, b, h, i, j: score + 0.01 * (j - i), block_mask=blocks
        )
        return flexible, torch.nn.functional.scaled_dot_product_attention(q, k, v, mask)

    blocks = create_block_mask(is_near, None, 2, 1100, 1030, device="cpu")
    mask = is_near(0, torch.arange(2)[:, None, None], torch.arange(1100)[:, None], torch.arange(1030))[None]
    compiled, (q, k, v) = native(function), (torch.randn(1, 2, n, 16) for n in (1100, 1030, 1030))
    results = agrees(function, q, k, v, compiled=compiled)
    # A key that was read would give NaN, even with a weight of 0.
    v[:, :, 1000:] = torch.nan
    torch.testing.assert_close(compiled(q, k, v), results, **EXACT)


def test_a_scan_and_its_gradient():
    def function(first, xs, w):
        return scan(lambda h, x: ((h @ w + x).tanh(), (h * x).sum(0)), first, xs)

    compiled = native(function, dynamic=True)
    for steps in (5, 9):
        args = torch.randn(2, 3), torch.randn(steps, 2, 3), torch.randn(3, 3)
        agrees(function, *(x.requires_grad_() for x in args), compiled=compiled)


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (torch.nn.LSTM, {"num_layers": 2, "batch_first": True, "dropout": 0.5}),
        (torch.nn.LSTM, {"proj_size": 3, "bias": False}),
        (torch.nn.GRU, {"bidirectional": True}),
        (torch.nn.RNN, {"nonlinearity": "relu"}),
    ],
    ids=["LSTM", "projected", "GRU", "RNN"],
)
def test_recurrent_layers(kind, options, is_training):
    layer, x = kind(4, 6, **options).train(is_training), torch.randn(7, 5, 4, requires_grad=True)
    first = tree_map(lambda state: state.detach().requires_grad_(), layer(x)[1])
    with torch._dynamo.config.patch(allow_rnn=True), torch.set_grad_enabled(is_training):
        # ATen draws the dropout's mask.
        compiled, outcomes = native(lambda *args: layer(*args), fallback=is_training and "dropout" in options), []
        for run in (compiled, layer):
            torch.manual_seed(0)
            results = tensors(run(x, first))
            loss = sum(each.sin().sum() for each in results)
            outcomes.append(
                (results, is_training and torch.autograd.grad(loss, [x, *tensors(first), *layer.parameters()]))
            )
    torch.testing.assert_close(*outcomes)
