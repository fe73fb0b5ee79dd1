"""Writes to an argument are made in place: they cost what they touch, and happen when eager mode's do."""

import copy
import ctypes
import mmap

import pytest
import torch
import torch.nn.functional as F
from eager import agrees, native
from torch.testing import assert_close

ROW = mmap.PAGESIZE // 4


def by_index(x, at, new):
    x.index_add_(0, at, new, alpha=2).index_copy_(0, at + 1, new).index_fill_(0, at[:1], 3)
    x.scatter_(0, at[None], 7)
    x.index_put_((at,), new, accumulate=True)
    return x


def by_other_operators(x, at, new):
    x.index_reduce_(0, at, new, "prod").scatter_reduce_(0, at[None], new, "amax", include_self=False)
    x.scatter_add_(0, at[None], new)
    x.put_(at * ROW, new[0, :2])
    rows = torch.arange(len(x)) == at[0]
    x.masked_fill_(rows[:, None], 2)
    x[rows] = new[1]
    x.masked_scatter_(rows[:, None].roll(1), new)
    return F.embedding(at, x, max_norm=1e9)


def through_views(x, at, new):
    x.view(-1)[2 * ROW : 3 * ROW : 2] += 1
    x.T[:, 3].mul_(2).add_(new[0])
    x[1:].unsqueeze(0)[0].index_add_(0, at, new)
    x.split(2)[1][1, 5:9].zero_()
    x.unflatten(1, (2, -1)).permute(1, 2, 0)[1, :, 4] = 5
    x[2:5].diagonal().fill_(6)
    x.as_strided((3,), (ROW + 1,)).fill_(8)
    return x[2:4] * 2, x[3]


def numbers(*shape, dtype=torch.float32):
    return torch.randint(4, shape).to(dtype)


def largest_allocation(function, *args):
    with torch.profiler.profile(profile_memory=True) as profile:
        function(*args)
    return max(event.cpu_memory_usage for event in profile.events())


def resident_pages(x):
    flags = (ctypes.c_ubyte * (x.nbytes // mmap.PAGESIZE))()
    assert ctypes.CDLL(None).mincore(ctypes.c_void_p(x.data_ptr()), ctypes.c_size_t(x.nbytes), flags) == 0
    return {page for page, flag in enumerate(flags) if flag & 1}


@pytest.mark.parametrize(
    ("function", "dtype", "dynamic"),
    [
        (by_index, torch.float32, True),
        (by_index, torch.bfloat16, False),
        (by_other_operators, torch.float32, False),
        (through_views, torch.float32, False),
    ],
)
def test_the_rest_of_an_argument_is_neither_read_nor_written(function, dtype, dynamic):
    compiled, rest = native(function, dynamic=dynamic), (torch.tensor([4, 2]), numbers(2, ROW, dtype=dtype))
    agrees(function, numbers(64, ROW, dtype=dtype), *rest, compiled=compiled)
    memory = mmap.mmap(-1, 64 * ROW * dtype.itemsize)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    fresh = torch.frombuffer(memory, dtype=dtype).view(64, ROW).detach()
    compiled(fresh, *rest)
    assert max(resident_pages(fresh)) < 8


def test_old_elements_are_read_before_they_are_overwritten():
    def function(a, b, at):
        old, window = a[1].clone(), a.as_strided((3,), (5,)) * 2
        a[1], b[0] = b[0], old
        a[at] = a[at + 1] + window[0]
        a.mul_(2)
        a[0, 1:] += 1
        torch.index_add(b + 1, 0, at, a[:2], out=b)
        return old, window, a.as_strided((3,), (5,)) + 1, b.view(torch.int16) + 1

    agrees(function, numbers(5, 4).T, numbers(4, 5), torch.tensor([2, 0]))


def test_a_view_whose_symbolic_sizes_have_another_form():
    def function(x):
        x.unflatten(1, (2, -1))[1, 0] = 5
        x[2] = 6

    compiled = native(function, dynamic=True)
    agrees(function, numbers(64, 10), compiled=compiled)
    assert largest_allocation(compiled, numbers(64, 10)) < 100


def test_a_position_that_depends_on_data():
    def function(x, at, new):
        x[1].select(0, at.item()).copy_(new)
        return x.sum(0)

    compiled = native(function)
    for at in (1, -2):
        agrees(function, numbers(2, 5, 3), torch.tensor(at), numbers(3), compiled=compiled)


@pytest.mark.parametrize("failing", [lambda x, at: x[at], lambda x, at: torch.linalg.cholesky(-x.diag())])
def test_an_error_leaves_the_writes_before_it(failing):
    def function(count, log, x, at):
        count += 1
        log[0] = 5
        picked = failing(x, at)
        count *= 10
        log[1] = 6
        return picked

    args = numbers(2), numbers(3), numbers(4), torch.tensor([9])
    states = copy.deepcopy(args), copy.deepcopy(args)
    for run, given in zip((function, native(function, fallback=True)), states, strict=True):
        with pytest.raises((IndexError, RuntimeError), match=r"out of bounds|not positive"):
            run(*given)
    assert_close(*states)


def test_arguments_may_overlap_differently_in_each_call():
    def function(a, b):
        a.add_(b.flip(0) * 2)
        return b * 3

    compiled, base = native(function), torch.arange(24.0)
    for first, second in ((0, 8), (0, 2), (4, 5), (9, 1)):
        agrees(function, base[first : first + 4], base[second : second + 4], compiled=compiled)


@pytest.mark.parametrize("function", [lambda x: x.fill_diagonal_(9), lambda x: x.as_strided((2,), (1,), 5).add_(1)])
def test_an_argument_at_another_offset(function):
    compiled = native(function)
    for start in (0, 3):
        states = torch.zeros(15), torch.zeros(15)
        for run, state in zip((compiled, function), states, strict=True):
            run(state[start : start + 9].view(3, 3))
        assert_close(*states)


def test_writes_in_a_graph_that_is_differentiated():
    def function(queue, state, weight, at):
        before = (state[1] * 2 * weight).sin()
        queue.index_copy_(0, at, weight.detach()[None])
        state[1] = weight * 2
        return before + (queue[:3] * weight).cos() + state[:3].square()

    compiled, outcomes, queue = native(function), [], numbers(64, ROW)
    for run in (compiled, function):
        weight, leaf = torch.linspace(0, 1, ROW).requires_grad_(), torch.ones(64, ROW, requires_grad=True)
        args = queue.clone(), leaf * 2, weight, torch.tensor([2])
        result = run(*args)
        outcomes.append((result, args, torch.autograd.grad(result.sum() + args[1].sum(), (weight, leaf))))
    assert_close(*outcomes)
    assert largest_allocation(compiled, queue, leaf * 2, weight, torch.tensor([2])) < queue.nbytes
