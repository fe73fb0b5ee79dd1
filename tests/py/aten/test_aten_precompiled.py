"""Graphs that torch's caches or `aot_compile` save, and that are loaded without being traced again."""

import os
import shutil

import pytest
import torch
from eager import agrees, native
from torch._dynamo.utils import counters
from torch._inductor.runtime.cache_dir_utils import cache_dir

import stepwell as sw
from stepwell.frontend.aten.backend import stats


def scaled_rows(x, w):
    return (x @ w).softmax(-1).mT, torch.nn.functional.elu(x[1:]).roll(1, 0).var(0) * x.shape[0]


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_saved_function_runs_natively_with_its_gradients(dynamic, tmp_path):
    def arguments(rows):
        return torch.randn(rows, 3), torch.randn(3, 4, requires_grad=True)

    with torch._dynamo.config.patch(enable_aot_compile=True):
        ready = native(scaled_rows, dynamic=dynamic).aot_compile((arguments(5), {}))
    ready.save_compiled_function(str(tmp_path / "f.bin"))
    torch._dynamo.reset()
    before = stats.graphs
    with open(tmp_path / "f.bin", "rb") as file:
        loaded = torch.compiler.load_compiled_function(file)
    assert stats.graphs == before + 2
    with torch.compiler.set_stance("fail_on_recompile"):
        agrees(scaled_rows, *arguments(9 if dynamic else 5), compiled=loaded)


def test_a_write_to_an_argument_is_refused():
    with torch._dynamo.config.patch(enable_aot_compile=True), pytest.raises(sw.ExportError, match="writes to an arg"):
        native(lambda x, y: x.add_(1) * y).aot_compile(((torch.ones(3), torch.ones(3)), {}))


def hits_of(run):
    """How many graphs come from the AOTAutograd cache when `run` is called as in a new process."""
    torch._dynamo.reset()
    before = counters["aot_autograd"]["autograd_cache_hit"]
    run()
    return counters["aot_autograd"]["autograd_cache_hit"] - before


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_cached_graph_keeps_its_checks_and_fallbacks(dynamic):
    def function(x, rows):
        return torch.lgamma(x[rows] * torch.tensor([1.0, 2.0])).repeat(2, 1)[1:]

    def run():
        compiled, before = native(function, fallback=True, dynamic=dynamic), (stats.graphs, stats.fallbacks)
        agrees(function, torch.rand(5, 2), torch.tensor([1, 0, 4]), compiled=compiled)
        assert (stats.graphs, stats.fallbacks) == (before[0] + 2, before[1] + 1)
        with pytest.raises(IndexError, match="index 7 is out of bounds"):
            compiled(torch.rand(5, 2), torch.tensor([1, 7, 4]))

    assert [hits_of(run), hits_of(run)] == [0, 1]
    torch._dynamo.reset()
    with pytest.raises(Exception, match="lgamma"):
        native(function, dynamic=dynamic)(torch.rand(5, 2), torch.tensor([1, 0, 4]))


def test_a_cached_graph_still_guards_how_its_arguments_overlap():
    def function(x, y):
        return x.add_(1) * y

    def run(overlaps):
        compiled = native(function)
        for shift in overlaps:
            base = torch.arange(8.0)
            agrees(function, base[:3], base[shift : shift + 3] if shift else torch.ones(3), compiled=compiled)

    assert [hits_of(lambda: run([0])), hits_of(lambda: run([0, 1])), hits_of(lambda: run([2]))] == [0, 1, 0]


def test_frozen_weights_are_folded_anew():
    def run():
        model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.BatchNorm1d(256)).eval()
        with torch.no_grad():
            agrees(
                model, torch.randn(8, 256), compiled=torch.compile(model, backend="stepwell", options={"freeze": True})
            )

    assert [hits_of(run), hits_of(run)] == [0, 1]


def test_training_is_cached_with_torchs_bundled_setting():
    with torch._functorch.config.patch(bundled_autograd_cache=True):
        hits = [
            hits_of(lambda: agrees(scaled_rows, torch.randn(5, 3), torch.randn(3, 4, requires_grad=True)))
            for _ in range(2)
        ]
    assert hits == [0, 1]


def test_cache_artifacts_carry_the_native_code(monkeypatch, tmp_path):
    def run():
        agrees(scaled_rows, torch.randn(5, 3), torch.randn(3, 4))

    assert hits_of(run) == 0
    artifacts, _ = torch.compiler.save_cache_artifacts()
    shutil.rmtree(cache_dir())
    monkeypatch.setenv("STEPWELL_CACHE_DIR", str(tmp_path / "empty"))
    torch.compiler.load_cache_artifacts(artifacts)
    before = stats.cache_hits
    assert (hits_of(run), stats.cache_hits) == (1, before + 1)


def test_a_folder_that_others_can_write_to_is_not_read():
    def run():
        agrees(torch.sin, torch.randn(5))

    hits_of(run)
    os.chmod(cache_dir(), 0o777)
    assert hits_of(run) == 0


def test_a_custom_operator_is_traced_each_time():
    def run(factor):
        with torch.library._scoped_library("changing", "DEF") as library:
            library.define("scale(Tensor x) -> Tensor")
            library.impl("scale", lambda x: x * factor, "CompositeImplicitAutograd")
            agrees(lambda x: torch.ops.changing.scale(x), torch.ones(3))

    assert [hits_of(lambda: run(2)), hits_of(lambda: run(3))] == [0, 0]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, a: x * a + (a - x).clamp(max=a),
        lambda x, a: torch.nn.functional.scaled_dot_product_attention(x, x, x, scale=a),
        lambda x, a: torch.nn.functional.scaled_dot_product_attention(x, x, x, scale=a * a + 1) * a,
        lambda x, a: torch.nn.functional.layer_norm(x, [4], eps=a) + a,
        lambda x, a: torch.nn.functional.interpolate(x, scale_factor=a * 2 + 2) * (a * x.shape[2]),
        lambda x, a: torch.cond(x.sum() > 0, lambda x: x.clamp(max=a), torch.neg, [x]),
    ],
)
def test_a_cached_graph_is_not_used_for_another_float(function):
    def run(*numbers):
        compiled = native(function, fallback=True, dynamic=True)
        for number in numbers:
            agrees(function, torch.randn(1, 2, 3, 4), number, compiled=compiled)

    hits_of(lambda: run(0.5, 2.5))
    hits_of(lambda: run(2.5, 0.25, 0.5))


def test_constant_and_unused_floats_do_not_make_dynamo_start_again():
    def function(x, scale, unused, gain):
        x = x + torch.nn.functional.embedding(torch.arange(3), x[0, 0], norm_type=unused)
        return torch.nn.functional.scaled_dot_product_attention(x, x, x, scale=scale) * gain if unused > 0 else x

    def run():
        compiled, before = native(function, dynamic=True), counters["aot_autograd"]["total"]
        for unused, gain in [(1.5, 2.5), (1.5, 4.5)]:
            agrees(function, torch.randn(1, 2, 3, 4), 0.5, unused, gain, compiled=compiled)
        assert counters["aot_autograd"]["total"] == before + 1

    assert [hits_of(run), hits_of(run)] == [0, 1]


@pytest.mark.parametrize("has_gradient", [False, True])
def test_a_cached_graph_that_has_effects(has_gradient):
    def run():
        compiled = native(lambda a: torch.linalg.inv(a) + 1)
        agrees(lambda a: torch.linalg.inv(a) + 1, (torch.eye(3) * 2).requires_grad_(has_gradient), compiled=compiled)
        with pytest.raises(torch.linalg.LinAlgError):
            compiled(torch.ones(3, 3, requires_grad=has_gradient))

    with torch._functorch.config.patch(bundled_autograd_cache=True):
        assert [hits_of(run), hits_of(run)] == [0, 1]
