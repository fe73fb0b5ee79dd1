"""Arrays that stay on a device, and programs that are exported for one."""

import copy
import gc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from devices import numbers, on_device
from promise import assert_equal

import stepwell as sw
from stepwell.runtime.cuda.device import find_device

SIM = "cuda-sim"


def there(array):
    return sw.Tensor(array).to(SIM)


def test_a_tensors_device_chooses_the_backend_and_keeps_the_results():
    weights = numbers(5)

    def f(x):
        x *= 2
        return x[::-1, 1:], (x + weights).T, x, x.device

    compiled, x = sw.compile(f, fullgraph=True), numbers(4, 5)
    tensor = there(x)
    assert sw.dispatch_keys(tensor) == sw.KeySet("CUDA")
    view, computed, same, device = compiled(tensor)
    assert compiled.stats.launches
    assert (view.device, computed.device, device) == (SIM, SIM, SIM)
    assert same is tensor
    assert np.may_share_memory(view.data, tensor.data)
    assert_equal([view.numpy(), computed.numpy()], list(f(x.copy())[:2]))
    launches = compiled.stats.launches
    assert compiled(sw.Tensor(x))[3] == "cpu"
    assert (compiled.stats.graphs, compiled.stats.launches) == (2, launches)


@pytest.mark.parametrize(
    "x",
    [np.zeros((0, 3)), np.array(2.0), numbers(3, 4) + 1j, numbers(4, 6).T > 0],
    ids=["empty", "0-d", "complex", "bool"],
)
def test_any_array_can_stay_on_the_device(x):
    def f(x, steps):
        y = x * 1
        for _ in range(steps):
            x, y = y, x + y
        return x[...], y[...], np.real(x.T)

    results = sw.compile(f, fullgraph=True, dynamic=True)(there(x), 21)
    assert {each.device for each in results} == {SIM}
    assert_equal([each.numpy() for each in results], [each.numpy() for each in f(sw.Tensor(x), 21)])


def test_moving_copies_and_is_a_break_in_compiled_code():
    x = numbers(4, 6)[::-1, ::2]
    tensor = there(x)
    assert tensor.to(SIM) is tensor
    assert_equal([tensor.to("cpu").data, copy.deepcopy(tensor).numpy()], [x, x])
    compiled = sw.compile(lambda x: (x.to(SIM) * 2).numpy() + 1)
    assert_equal(compiled(sw.Tensor(x)), x * 2 + 1)
    with pytest.raises(ValueError, match="unknown device 'tpu'"):
        tensor.to("tpu")


def test_eager_operations_run_on_the_device():
    x = numbers(4, 6)
    tensor = there(x)
    tensor[0] = x[0] = 3
    tensor += 1
    result = np.exp(tensor[1:] * 0.5).sum(axis=0) + np.concatenate([tensor, tensor]).T[:, 0]
    assert result.device == SIM
    assert_equal(result.numpy(), np.exp((x[1:] + 1) * 0.5).sum(axis=0) + (x[0] + 1))
    assert (tensor.shape, tensor.dtype, float(tensor[0, 0])) == ((4, 6), np.float32, 4)
    with pytest.raises(IndexError):
        tensor[9]


def test_nothing_falls_to_the_cpu_silently():
    tensor = there(numbers(3))
    with pytest.raises(TypeError, match="on cuda-sim"):
        np.asarray(tensor)
    for backend in ("cpu", "cuda"):
        with pytest.raises(sw.DeviceError, match=f"on cuda-sim, but the backend is '{backend}'"):
            sw.compile(lambda x: x + 1, backend=backend)(tensor)
    with pytest.raises(TypeError, match="must be a NumPy array"):
        sw.export(lambda x: x + 1, (numbers(3),))(tensor.data)


def test_gradients_of_tensors_on_the_device():
    x = numbers(40)
    gradient = sw.compile(sw.grad(lambda x: np.sum(np.sin(x) * x)), fullgraph=True)(there(x))
    assert gradient.device == SIM
    np.testing.assert_allclose(gradient.numpy(), np.cos(x) * x + np.sin(x), atol=1e-6)


def test_writes_are_not_repeated_when_python_takes_over():
    def f(x, at):
        x += 1
        try:
            return x[at]
        except IndexError:
            return x

    assert_equal(sw.compile(f)(there(np.zeros(3)), there(np.array([0, 7]))).numpy(), np.ones(3))


class Foreign:
    """Another library's array, of which only DLPack is known."""

    def __init__(self, tensor):
        self.tensor, self.dtype, self.shape = tensor, tensor.dtype, tensor.shape

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()


def test_dlpack_shares_device_memory_and_keeps_it_alive():
    gc.collect()
    live, x = find_device(SIM).allocations, numbers(4, 6)
    original = there(x)
    foreign = Foreign(original.T)
    assert sw.dispatch_keys(foreign).highest() == "CUDA"
    shared = sw.Tensor(foreign)
    shared *= 2
    assert_equal(original.numpy(), x * 2)
    assert_equal(np.from_dlpack(original, device="cpu"), x * 2)
    del original, foreign
    gc.collect()
    assert_equal(shared.numpy(), x.T * 2)
    del shared
    gc.collect()
    assert find_device(SIM).allocations == live


def test_a_call_frees_its_memory_even_when_it_fails():
    compiled = on_device(lambda x, at: (x - x.mean())[at])
    gc.collect()
    live = find_device(SIM).allocations
    compiled(numbers(99), np.arange(50))
    with pytest.raises(IndexError):
        compiled(numbers(99), np.arange(50) + 50)
    assert find_device(SIM).allocations == live


def test_the_backend_is_part_of_the_cache_key_and_lowering_needs_no_device():
    graphs = [sw.compile(np.exp, backend=name).lower(numbers(9)) for name in (None, "cpu", "cuda", SIM)]
    keys = [graph.cache_key for graph in graphs]
    assert keys[0] == keys[1] and len(set(keys)) == 3
    assert len({graph.ir("ptx") for graph in graphs}) == 1
    assert "gpu.launch_func" in graphs[2].ir("gpu")


class Layer(sw.Module):
    def __init__(self):
        self.weights = numbers(12, 9)

    def forward(self, x):
        return np.tanh(x @ self.weights)


def test_an_exported_program_keeps_its_weights_on_the_device(tmp_path, monkeypatch):
    model, x = Layer(), numbers(20, 12)
    sw.export(model, (x,), dynamic_shapes=[{0: sw.Dim("n")}], backend=SIM).save(tmp_path / "layer.swp")
    program, device = sw.load(tmp_path / "layer.swp"), find_device(SIM)
    np.testing.assert_allclose(program(x[:7]), model(x[:7]), atol=1e-5)
    resident = there(x).data
    monkeypatch.setattr(device, "upload", None)
    np.testing.assert_allclose(sw.Tensor(program(resident)).numpy(), model(x), atol=1e-5)


def test_a_program_for_cuda_carries_ptx_and_is_exported_without_a_driver(tmp_path):
    program = sw.export(Layer(), (numbers(20, 12),), backend="cuda")
    program.save(tmp_path / "layer.swp")
    with zipfile.ZipFile(tmp_path / "layer.swp") as archive:
        code = next(archive.read(name) for name in archive.namelist() if name.endswith("program.o"))
    assert program.ir("ptx").encode() in code
    with pytest.raises(sw.ArtifactError, match="its backend is 'cuda'"):
        program.save_c(tmp_path / "layer")


def test_a_file_that_the_first_release_saved_for_a_device_is_recompiled():
    program, x = sw.load(Path(__file__).with_name("version1.swp")), np.ones((3, 40))
    result = program(x)
    assert x[0, 0] == 5
    assert_equal(result, x / x.sum(1, keepdims=True))
