"""A frozen model follows every write to its weights, and packs each instance's weights once."""

import copy
import ctypes
import gc
import os
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from stepwell.frontend.aten import packing
from stepwell.frontend.aten.folds import write_tracking
from stepwell.frontend.aten.folds.cache import FoldCache, is_trackable

WIDTH = 160
needs_tracking = pytest.mark.skipif(not is_trackable(torch.ones(1)), reason="needs Linux 6.7 and userfaultfd")


def frozen(module):
    return torch.compile(module, backend="stepwell", fullgraph=True, options={"freeze": True, "fallback": False})


def two_layers():
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 32))


@torch.no_grad()
def follows(fast, model):
    x = torch.linspace(-1, 1, 4 * model[0].in_features).view(4, -1)
    assert_close(fast(x), model(x))


@pytest.fixture
def packed(monkeypatch):
    """Weak references to the packed copies of real weights."""
    seen, pack = [], packing.Panels.packed

    def noting(panels, weight):
        result = pack(panels, weight)
        seen.extend([weakref.ref(result.untyped_storage())] * (type(weight) is torch.Tensor))
        return result

    monkeypatch.setattr(packing.Panels, "packed", noting)
    return seen


class Doubled:
    """A cache of `2 * weight`, which checks each answer and counts its folds."""

    def __init__(self):
        self.folds, self.cache = 0, FoldCache(self._fold)

    def _fold(self, weight):
        self.folds += 1
        return [weight * 2]

    def __call__(self, weight):
        [value] = self.cache.values([weight])
        assert torch.equal(value, weight * 2)
        return value


def test_every_way_of_writing_is_seen(packed, tmp_path):
    model = two_layers()
    fast, weight = frozen(model), model[0].weight
    array, capsule = weight.detach().numpy(), np.from_dlpack(weight.detach())
    pointer = (ctypes.c_float * weight.numel()).from_address(weight.data_ptr())

    def fused_step():
        weight.grad = torch.randn_like(weight)
        torch.optim.Adam([weight], lr=0.05, fused=True).step()

    def read_from_file():
        (array / 2).tofile(tmp_path / "weight")
        with open(tmp_path / "weight", "rb", buffering=0) as file:
            file.readinto(array)

    writes = [
        fused_step,
        read_from_file,
        torch.inference_mode()(lambda: model[0].load_state_dict(nn.Linear(WIDTH, WIDTH).state_dict())),
        lambda: weight.data.neg_(),
        lambda: weight.data.T[3].fill_(0.5),
        lambda: array[WIDTH // 2].fill(0.01),
        lambda: capsule[7].fill(-0.02),
        lambda: pointer.__setitem__(weight.numel() // 3, 2.0),
        lambda: torch.compile(lambda w: w[40:42].mul_(-3), backend="stepwell")(weight.data),
        lambda: setattr(weight, "data", weight.data.flip(0)),
        lambda: weight.share_memory_().data.mul_(0.5),
    ]
    follows(fast, model)
    for count, write in enumerate(writes, 1):
        write()
        follows(fast, model)
        follows(fast, model)
        assert len(packed) == 2 + count


def test_batch_norm_statistics_and_inference_tensors():
    class Normalised(nn.BatchNorm1d):
        def forward(self, x):
            return (x - self.running_mean * self.weight) * self.running_var.rsqrt()

    with torch.inference_mode():
        model, x = Normalised(8), torch.randn(16, 8) * 3 + 1
        fast = frozen(model)
        for _ in range(3):
            assert_close(fast(x), model(x))
            nn.BatchNorm1d.forward(model, x)


def test_instances_are_packed_once_and_freed_with_their_weights(packed):
    models = [two_layers() for _ in range(3)]
    compiled = [*map(frozen, models)]
    for _ in range(3):
        [*map(follows, compiled, models)]
    assert len(packed) == 6
    weights = [weakref.ref(model[0].weight.untyped_storage()) for model in models]
    del models[:2], compiled[:2]
    gc.collect()
    assert [ref() is not None for ref in weights + packed] == [False, False, True] + [False] * 4 + [True] * 2


def test_large_weights_in_shared_memory_are_not_frozen(packed, monkeypatch, capsys):
    monkeypatch.setenv("STEPWELL_LOG", "fallbacks")
    model = nn.Sequential(nn.Linear(1024, 640, bias=False)).share_memory()
    fast = frozen(model)
    for _ in range(2):
        follows(fast, model)
        model[0].weight.data.neg_()
    assert not packed
    assert "weights are not frozen" in capsys.readouterr().err


@torch.no_grad()
def test_a_view_that_reaches_past_its_weight():
    class Reaching(nn.Module):
        def __init__(self, memory):
            super().__init__()
            self.weight = nn.Parameter(memory[4:8])

        def forward(self, x):
            return x * self.weight.as_strided((4,), (2,), 4).exp()

    memory, x = torch.randn(16), torch.randn(4)
    model = Reaching(memory)
    fast = frozen(model)
    for _ in range(2):
        assert_close(fast(x), model(x))
        memory[10] += 1


@pytest.mark.parametrize("size", [1, 1000, 20_000])
def test_one_changed_element_is_seen_anywhere(size):
    doubled, weight = Doubled(), torch.randn(2 * size + 3)[3::2]
    places = sorted({*range(0, size, 397), size - 1})
    for place in places:
        doubled(weight)
        weight.numpy()[place] += 1
        doubled(weight)
    assert doubled.folds == 1 + len(places)


def test_writes_next_to_a_weight_do_not_count():
    doubled, memory = Doubled(), torch.randn(60_000)
    for _ in range(3):
        doubled(memory[20_001:40_001])
        memory[:20_001] += 1
        memory[40_001:] += 1
    assert doubled.folds == 1


def test_one_cache_does_not_hide_a_write_from_another():
    memory = torch.randn(90_000)
    views = [(Doubled(), view) for view in (memory, memory, memory[:60_000], memory[30_000:])]
    for _ in range(3):
        memory[45_000] += 1
        for doubled, view in views * 3:
            doubled(view)
        folds = [doubled.folds for doubled, _ in views]
        for doubled, view in views:
            doubled(view)
        assert folds == [doubled.folds for doubled, _ in views]
        views.pop()


def test_views_of_one_storage_are_kept_apart_and_do_not_pile_up():
    doubled, memory = Doubled(), torch.randn(4, 100)
    for row in [*memory] * 2:
        doubled(row)
    assert doubled.folds == 4
    values = [weakref.ref(doubled(memory.view(-1)[start : start + 100])) for start in range(50)]
    assert sum(value() is not None for value in values) <= 4


@pytest.mark.parametrize("mode", ["r+", "c"])
def test_weights_that_are_mapped_from_a_file(tmp_path, mode):
    np.ones(50_000, np.float32).tofile(tmp_path / "weight")
    doubled, weight = Doubled(), torch.from_numpy(np.memmap(tmp_path / "weight", np.float32, mode))
    doubled(weight)
    doubled(weight)
    assert doubled.folds == 1
    np.memmap(tmp_path / "weight", np.float32, "r+")[25_000] = 5
    doubled(weight)
    replacement = weight.numpy().copy()
    replacement[20_000] = 7
    replacement.tofile(tmp_path / "weight")
    assert doubled(weight)[20_000] == 14


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_sees_its_own_writes_and_its_parent_those_to_shared_memory():
    doubled, private, shared = Doubled(), torch.randn(20_000), torch.randn(20_000).share_memory_()
    doubled(private), doubled(shared)
    if not (child := os.fork()):
        try:
            torch.set_num_threads(1)
            for weight in (private, private, shared):
                weight[10_000] += 1
                doubled(weight)
        finally:
            os._exit(doubled.folds if sys.exception() is None else 0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 5
    doubled(private), doubled(shared)
    assert doubled.folds == 3


@needs_tracking
def test_only_the_ends_of_a_large_weight_are_kept_for_comparison():
    doubled, weight = Doubled(), torch.randn(1_000_000)
    doubled(weight)
    tracemalloc.start()
    try:
        weight.neg_()
        doubled(weight), doubled(weight)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert doubled.folds == 2
    assert peak < weight.nbytes // 10


def test_bytes_are_compared_where_the_kernel_cannot_track_them(monkeypatch):
    monkeypatch.setattr(write_tracking, "_SYS_USERFAULTFD", {})
    monkeypatch.setattr(write_tracking, "_tracker", None)
    doubled, weight = Doubled(), torch.randn(50_000)
    assert not is_trackable(weight)
    for _ in range(2):
        weight.data[25_000] += 1
        doubled(weight), doubled(weight)
    assert doubled.folds == 2


@pytest.mark.parametrize("size", [10, 50_000])
def test_a_write_that_is_undone_during_a_fold_leaves_no_trace(size):
    weight = torch.zeros(size)

    def fold(given):
        weight[0] = 1
        value = given.clone()
        weight[0] = 0
        return [value]

    cache = FoldCache(fold)
    cache.values([weight])
    assert not cache.values([weight])[0].any()


def test_threads_share_a_graph_while_each_changes_its_own_instance():
    common = two_layers()
    fast_common, start = frozen(common), threading.Barrier(4)
    follows(fast_common, common)

    def serve(model):
        fast = frozen(model)
        start.wait()
        for step in range(15):
            model[0].weight.data[WIDTH // 2].fill_(step / 100)
            follows(fast, model)
            follows(fast_common, common)

    with ThreadPoolExecutor(4) as pool:
        [*pool.map(serve, [copy.deepcopy(common) for _ in range(4)])]


@needs_tracking
def test_a_large_model_that_is_mapped_from_a_checkpoint_is_frozen(packed, tmp_path):
    model = nn.Sequential(nn.Linear(1024, 640, bias=False))
    torch.save(model.state_dict(), tmp_path / "model.pt")
    model.load_state_dict(torch.load(tmp_path / "model.pt", mmap=True), assign=True)
    fast = frozen(model)
    for _ in range(2):
        follows(fast, model), follows(fast, model)
        model[0].weight.data[300].neg_()
    assert len(packed) == 2
