"""Functions that `aot_compile` saves, and that are loaded without being traced again."""

import pytest
import torch
from eager import agrees, native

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
