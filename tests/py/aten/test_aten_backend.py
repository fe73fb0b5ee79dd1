"""What the backend promises around the operators: fallbacks, memory, sizes, threads and the cache."""

import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from eager import EXACT, agrees, native
from torch import nn
from torch.testing import assert_close

from stepwell.frontend.aten.backend import stats


@torch.library.custom_op("stepwell_tests::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    """Its fake kernel has the strides wrong, and for more than four rows the shape too."""
    return (x * 2)[:4].T.contiguous().T


doubled.register_fake(torch.empty_like)


def test_stepwell_does_not_import_torch():
    subprocess.run([sys.executable, "-c", "import stepwell, sys; assert 'torch' not in sys.modules"], check=True)


def test_a_missing_operator_runs_alone_in_aten(monkeypatch, capsys):
    def function(x):
        y = x.exp()
        return torch.lgamma(y.T) + y.sum()

    monkeypatch.setenv("STEPWELL_LOG", "fallbacks")
    graphs, fallbacks = stats.graphs, stats.fallbacks
    agrees(function, torch.randn(3, 4), compiled=native(function, fallback=True))
    assert (stats.graphs - graphs, stats.fallbacks - fallbacks) == (2, 1)
    message = capsys.readouterr().err
    assert "aten.lgamma.default runs in ATen" in message and "return torch.lgamma(y.T) + y.sum()" in message


def test_fallbacks_can_be_forbidden():
    with pytest.raises(Exception, match=r"GraphBreakError: aten.lgamma.default(.|\n)*test_aten_backend.py"):
        native(lambda x: x.lgamma())(torch.rand(3))


def test_an_unknown_option_is_refused():
    with pytest.raises(Exception, match="no option 'freezing'"):
        torch.compile(lambda x: x + 1, backend="stepwell", options={"freezing": True})(torch.rand(3))


def test_random_draws_are_eagers_and_split_nothing():
    def function(x):
        return F.dropout(F.dropout(x.sin(), 0.3).cos(), 0.5) + torch.rand_like(x.exp()) * torch.randn(5)

    graphs = stats.graphs
    agrees(function, torch.randn(5, 40).T.requires_grad_(), compiled=native(function, fallback=True))
    assert stats.graphs - graphs == 2  # Forward and backward.


def test_shapes_and_numbers_that_depend_on_data():
    def function(x, n):
        picked = x[x > 0]
        return picked.exp() * picked.shape[0], (x * x.sum().item()).sin(), x.new_ones(n.item()).cumsum(0)

    compiled = native(function, fallback=True)
    for x, n in ((torch.randn(9), 4), (-torch.rand(9), 0), (torch.eye(9)[0], 1)):
        agrees(function, x, torch.tensor(n), compiled=compiled)


def test_a_fake_kernel_is_not_trusted():
    def function(x):
        return x + doubled(x)

    agrees(function, torch.randn(4, 3), compiled=native(function, fallback=True))
    with pytest.raises(RuntimeError, match="its fake kernel had promised"):
        native(function, fallback=True)(torch.randn(50, 3))


def test_tensors_stay_resizable():
    x = torch.randn(3)
    y = native(lambda x: x + 1)(x)
    assert x.resize_(100).shape == y.resize_(100).shape
    assert y._base is None


def test_results_share_memory_as_eagers_do():
    def function(x):
        y = x * 2
        return x[1:].T, y, y[2], y.split(2)[1], (x + 1)[:, ::2], x.clone(), x.sum(0).expand(3, 4)

    agrees(function, torch.randn(30)[7:27].view(5, 4), **EXACT)


def test_writes_reach_arguments_that_overlap():
    def function(a, b):
        a.mul_(2)
        b[1:].add_(a[:-1] * 4)
        return a + b

    base = torch.randn(12)
    agrees(function, base[:8], base[3:11], **EXACT)


@pytest.mark.parametrize(("dtype", "dynamic"), [(torch.float32, False), (torch.bfloat16, True)])
def test_a_part_of_an_argument_is_written_where_it_lies(dtype, dynamic):
    def function(keys, values, both, needed, at, new):
        before = keys[:, 1:].sum()
        keys.index_copy_(1, at, new)
        values[:, at] = new + values[:, :2]
        both[1, :, 2:4], both[0, :, 3] = new, torch.lgamma(keys[:, 0].abs() + 1)
        old = needed.index_select(1, at).clone()
        needed[:, :2] = needed[:, 1:3] + old
        return before, keys.sum() + values.sum() + both.sum(), keys[0], old

    def numbers(*shape):
        return torch.randint(4, shape).to(dtype)

    caches = numbers(3, 9, 4), numbers(9, 3, 4).transpose(0, 1), numbers(2, 3, 9, 4), numbers(3, 9, 4)
    args, compiled = (*caches, torch.tensor([7, 2]), numbers(3, 2, 4)), native(function, True, dynamic=dynamic)
    agrees(function, *args, compiled=compiled)
    with torch.profiler.profile(profile_memory=True) as profile:
        compiled(*args)
    assert 0 < max(event.cpu_memory_usage for event in profile.events()) < caches[0].nbytes


def test_as_strided_addresses_storage():
    def function(x):
        y = x.T * 2
        y.as_strided((3,), (5,), 1).zero_()
        return y, y[1:].as_strided((2, 3), (1, 2)) + 1, x.as_strided((4,), (3,), 2) * 1

    agrees(function, torch.randn(4, 6), **EXACT)


def test_channels_last_is_kept():
    def function(x, w):
        return F.conv2d(x, w, padding=1).relu(), F.max_pool2d(x, 2), F.interpolate(x, scale_factor=2), x.flip(1)

    agrees(function, torch.randn(2, 3, 4, 6).contiguous(memory_format=torch.channels_last), torch.randn(5, 3, 3, 3))


def test_empty_and_zero_dimensional_tensors():
    def function(e, s):
        return e + s, e.sum(0), e.mean(), e.T @ e, torch.cat([e, s.expand(2, 3)]), s.cumsum(0), s.sort(), s.amax(0)

    agrees(function, torch.empty(0, 3), torch.tensor(2.5))


def test_one_graph_serves_all_sizes():
    def function(x, k):
        rows = torch.cat([x, x[1:-1] * k]).view(-1, 2, x.shape[1]).softmax(-1) / math.sqrt(x.shape[0])
        return rows, F.avg_pool2d(F.pad(x, (1, 2))[None], 3, 2, ceil_mode=True), x[::2].T @ x[::2], x[k - 3]

    compiled = native(function, dynamic=True)
    agrees(function, torch.randn(11, 14)[:, :7], 5, compiled=compiled)
    with torch.compiler.set_stance("fail_on_recompile"):
        agrees(function, torch.randn(17, 30)[:, :21], 9, compiled=compiled)


def test_ratios_of_symbolic_sizes():
    def function(x, n):
        return F.interpolate(x, n, mode="linear"), x[..., : int(x.shape[2] * 0.7)] * (n / x.shape[2])

    compiled = native(function, dynamic=True)
    for length, n in ((7, 10), (12, 5)):
        agrees(function, torch.randn(2, 3, length), n, compiled=compiled)


def test_a_derived_size_broadcasts_where_it_is_one():
    def function(x, y):
        return x[::8] + y

    compiled = native(function, dynamic=True)
    for rows in (5, 7, 20):
        agrees(function, torch.randn(rows, 4), torch.randn(3, 4), compiled=compiled)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_floats_round_after_each_operator(dtype):
    def function(x, y):
        return (
            (x * y + x) * 0.1,
            x / 0.3 - y,
            x + 0.1,
            x % 0.3,
            torch.cat([x, y]).flip(0),
            x > 0.1,
            x.float() + y,
            x[y.argsort()],
        )

    agrees(function, torch.randn(37).to(dtype), torch.arange(37.0).flip(0).to(dtype), **EXACT)


def test_numbers_wrap_or_raise_as_in_eager():
    x = torch.tensor([-128, -7, 0, 100], dtype=torch.int8)
    agrees(lambda x: (x * 1000, x < 300, x // 300, x // -1), x, **EXACT)
    for function in (lambda x: x.clamp(max=1000), lambda x: x.masked_fill(x > 0, 300)):
        with pytest.raises(RuntimeError, match="without overflow"):
            native(function, fallback=True)(x)


def test_autocast():
    model = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.LayerNorm(16), nn.Linear(16, 4)).requires_grad_(False)
    with torch.autocast("cpu"):
        assert agrees(model, torch.randn(3, 8)).dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("function", "bad", "error"),
    [
        (lambda x, i: x[i], -5, IndexError),
        (lambda x, i: F.embedding(i, x), -1, IndexError),
        (lambda x, i: x.gather(0, i[None]), 4, RuntimeError),
        (lambda x, i: x.index_add(0, i, x[:3]), 2**40, RuntimeError),
        (lambda x, i: F.cross_entropy(x[:3], i), 3, IndexError),
        (lambda x, i: x.long() % i, 0, RuntimeError),
    ],
)
def test_bad_indices_and_divisors_raise(function, bad, error):
    compiled, x = native(function), torch.randn(4, 3)
    with pytest.raises(error):
        compiled(x, torch.tensor([1, bad, 2]))
    agrees(function, x, torch.tensor([1, 2, 1]), compiled=compiled)


def test_assignment_through_a_mask():
    def function(x, mask, rows):
        y, z = x.clone(), x.clone()
        y[:, mask] = rows
        z[:, mask] = rows[0]
        return y, z, x.index_put((x > 0,), torch.tensor(2.0), accumulate=True)

    compiled, x, mask = native(function), torch.randn(2, 3, 4, 5), torch.arange(12).view(3, 4) % 5 == 0
    agrees(function, x, mask, torch.randn(3, 5), compiled=compiled, **EXACT)
    with pytest.raises(RuntimeError, match="selects 9 elements"):
        compiled(x, ~mask, torch.randn(3, 5))


def test_weights_are_inputs():
    model, x = nn.Linear(3, 2), torch.randn(4, 3)
    compiled = native(model)
    with torch.no_grad():
        compiled(x)
        model.load_state_dict(nn.Linear(3, 2).state_dict())
        assert_close(compiled(x), model(x))


def test_code_comes_from_the_disk_cache():
    hits = []
    for _ in range(2):
        torch._dynamo.reset()
        agrees(lambda x: x.tanh() * 1.2345, torch.randn(7))
        hits.append(stats.cache_hits)
    assert hits[1] == hits[0] + 1


def test_kernels_run_on_the_threads_of_torch():
    def function(x):
        return x.sin().cos().sum(1)

    compiled, x, before = native(function), torch.randn(512, 2048), torch.get_num_threads()
    try:
        for count in (3, 1, 2):
            torch.set_num_threads(count)
            want, threads = function(x), set(os.listdir("/proc/self/task"))
            assert_close(compiled(x), want)
            assert set(os.listdir("/proc/self/task")) <= threads
        with ThreadPoolExecutor(3) as pool:
            assert_close(list(pool.map(compiled, [x] * 12)), [want] * 12)
    finally:
        torch.set_num_threads(before)


def test_a_symbolic_number_selects_the_same_formula():
    def function(x, bias, n):
        return torch.linalg.vector_norm(x, n - 2), torch.addmm(bias, x, x, beta=n - 2), torch.histc(x, 4, -n, n)

    compiled = native(function, fallback=True, dynamic=True)
    for n in (5, 2, 3):
        agrees(function, torch.randn(3, 3), torch.tensor([1.0, torch.nan, 0.0]), n, compiled=compiled)
