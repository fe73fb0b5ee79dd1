"""CuPy's arrays and PyTorch's CUDA tensors, passed as they are. NumPy and the real PyTorch say what is right."""

import gc

import ml_dtypes
import numpy as np
import pytest
import torch
from devices import numbers
from promise import assert_equal
from standins import CupyArray, TorchTensor, as_array, as_tensor, cuda_torch, cupy

import stepwell as sw
from stepwell.runtime.cuda.device import find_device

BOTH = pytest.mark.parametrize("library", [cupy, cuda_torch], ids=["cupy", "torch"])


def whole(function, *args):
    compiled, before = sw.compile(function, fullgraph=True), (cupy.eager_calls, cuda_torch.eager_calls)
    result = compiled(*args)
    assert compiled.stats.launches and (cupy.eager_calls, cuda_torch.eager_calls) == before
    return result


@BOTH
def test_arrays_stay_on_the_device_and_come_back_as_their_own_kind(library, monkeypatch):
    def f(x, y):
        x[1:] += y
        e = np.exp(x - x.max(axis=-1, keepdims=True))
        return x, x.T[1], e / e.sum(axis=-1, keepdims=True), x.sum(), sw.dispatch_keys(x), isinstance(y, type(x))

    base, y = numbers(9, 14), numbers(5)
    there, y_there = library.array(base), library.array(y)
    x = there.view_by(lambda a: a[2::2, 3:13:2])
    with monkeypatch.context() as patch:
        for name in ("upload", "download"):
            patch.setattr(find_device("cuda-sim"), name, None)
        same, view, *computed, keys, is_alike = whole(f, x, y_there)
    _, *expected, _, _ = f(base[2::2, 3:13:2], y)
    assert same is x and is_alike and keys == sw.dispatch_keys(x) == sw.KeySet("CUDA")
    assert {type(each) for each in (view, *computed)} == {type(x)}
    assert np.shares_memory(view.memory, there.memory)
    assert_equal([each.get() for each in (there, view, *computed)], [base, *map(np.asarray, expected)])
    assert getattr(type(x), "version", None) is None or x.version == 1


def test_what_is_numpys_in_plain_python_comes_back_to_the_host():
    def f(x, host):
        doubled = host * 2
        return x[::-1] * 2, doubled, doubled[1:], host[1:], float(x[0]), x.shape, x.dtype

    host = numbers(4)
    there, *others = whole(f, cupy.array(numbers(6)), host)
    assert_equal([there.get(), *others], list(f(numbers(6), host)))
    assert np.shares_memory(others[0], others[1]) and np.shares_memory(others[2], host)


@BOTH
def test_loops_and_branches_carry_them(library):
    def f(a, b, steps):
        for _ in range(steps):
            a, b = b, (a + b) / 2
            last = a * 2
        while a.sum() < 100:
            a = a + 1
        return (a if b[0] > 0 else -a), last

    a, b = numbers(7), numbers(8)[1:]
    got = whole(f, library.array(a), library.array(b), 1000)
    assert_equal([each.get() for each in got], list(f(a, b, 1000)))


def torch_program(x, y, counts):
    first = x[0, 0]
    x *= np.float64(1.5)
    pair = x.max(dim=1)
    return (
        (first, x.std(0), x.var(), x.transpose(0, 1) @ x, pair.values - pair[0] / 2, x.sum((0, 1), True), x[:0] * 2),
        (x * counts, x + y, x - y[0], x == 0.1, (x > 0).sum(), counts.cumsum(0) // 2, x[:, counts % 3].flatten()),
    )


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_tensors_follow_pytorchs_rules(dtype):
    x = numbers(9, 10, dtype=dtype)
    x[1, 1] = 0.1 / 1.5
    args = x, numbers(10, dtype=np.float64 if dtype == np.float32 else dtype), np.arange(10, dtype=np.int32)
    got = whole(torch_program, *map(cuda_torch.array, args))
    want = torch_program(*(as_tensor(each.copy()) for each in args))
    torch.testing.assert_close([[as_tensor(each.get()) for each in group] for group in got], want)


def test_bfloat16_is_written_and_runs_on_tensor_cores():
    def f(x, w):
        x[...] = np.maximum(x @ w, 0)
        x[0] = 0.1

    x, w = (np.round(numbers(*shape) * 2).astype(ml_dtypes.bfloat16) for shape in [(20, 24), (24, 24)])
    there = cuda_torch.array(x), cuda_torch.array(w)
    assert "f32.bf16.bf16.f32" in sw.compile(f).lower(*there).ir("ptx")
    whole(f, *there)
    want = (as_tensor(x) @ as_tensor(w)).relu()
    want[0] = 0.1
    assert np.array_equal(there[0].get(), as_array(want))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, at: x.max(1),
        lambda x, at: x.max(1)[1] + x.size(0),
        lambda x, at: x[0, :, at],
        lambda x, at: at / 2,
        lambda x, at: at * 0.5,
        lambda x, at: x.std(False),
        lambda x, at: x.sum(()),
        lambda x, at: x.flatten(1),
        lambda x, at: x.sort().values,
        lambda x, at: x.dtype == torch.float32,
    ],
)
def test_the_rest_is_left_to_pytorch(function):
    args, compiled = (numbers(2, 3, 4), np.array([1, 0])), sw.compile(function)
    got, want = compiled(*map(cuda_torch.array, args)), function(*map(as_tensor, args))
    assert compiled.stats.breaks
    assert type(got) is (TorchTensor if isinstance(want, torch.Tensor) else type(want))
    pairs = zip(got, want, strict=True) if isinstance(want, tuple) else [(got, want)]
    for ours, theirs in pairs:
        torch.testing.assert_close(as_tensor(ours.get()) if type(ours) is TorchTensor else ours, theirs)


def test_a_break_hands_over_the_librarys_arrays_and_takes_them_back():
    def f(x):
        y = x * 2
        seen.append(y.get())
        return np.linalg.inv(y) + 1

    compiled, x, seen = sw.compile(f), numbers(3, 3), []
    result = compiled(cupy.array(x))
    assert (type(result), compiled.stats.launches, compiled.stats.fallbacks) == (CupyArray, 2, 0)
    assert_equal([*seen, result.get()], [x * 2, np.linalg.inv(x * 2) + 1])


def test_a_tensor_that_dlpack_refuses_stays_pytorchs():
    x, compiled = cuda_torch.array(numbers(5)), sw.compile(lambda x: x * 2)
    for requires_grad, launches in [(True, 0), (False, 1), (True, 1)]:
        x.requires_grad = requires_grad
        assert_equal(compiled(x).get(), numbers(5) * 2)
        assert compiled.stats.launches == launches
    with pytest.raises(sw.GraphBreakError, match="x is left to its own library: it requires a gradient"):
        sw.compile(lambda x: x * 2, fullgraph=True)(x)


def test_tensors_on_the_cpu_stay_pytorchs():
    compiled = sw.compile(lambda x: x * 2)
    for x in (torch.ones(3), torch.ones(3, device="meta")):
        assert (compiled(x).device, compiled.stats.graphs) == (x.device, 0)


def test_views_that_go_to_and_fro_hold_no_more_than_their_memory():
    gc.collect()
    live, compiled = find_device("cuda-sim").allocations, sw.compile(lambda x: x.T, fullgraph=True)
    x = compiled(cupy.array(numbers(3, 3)))
    for _ in range(21):
        x = compiled(x)
    gc.collect()
    assert sum(type(each) is CupyArray for each in gc.get_objects()) <= 2
    assert_equal(x.get(), numbers(3, 3))
    del x
    gc.collect()
    assert find_device("cuda-sim").allocations == live
