"""A signal handler's error while `torch.compile` runs the backend."""

import signal

import pytest
import torch

from stepwell.frontend.aten import backend
from stepwell.frontend.tracing.recorder import Recorder


@pytest.mark.parametrize("cls", [TimeoutError, ValueError, SystemExit])
@pytest.mark.parametrize("is_backward", [False, True])
def test_it_comes_out_as_it_is_and_the_next_call_compiles(cls, is_backward, monkeypatch):
    errors, create = [error := cls()], Recorder.create

    def handler(*_):
        if errors:
            raise errors.pop()

    compiled, x = torch.compile(lambda x: (x * x).sum(), backend="stepwell"), torch.ones(3, requires_grad=True)
    if is_backward:
        compiled(x)
    monkeypatch.setattr(Recorder, "create", lambda *a, **k: (signal.raise_signal(signal.SIGUSR1), create(*a, **k))[1])
    before, graphs, fallbacks = signal.signal(signal.SIGUSR1, handler), backend.stats.graphs, backend.stats.fallbacks
    try:
        with pytest.raises(cls) as raised:
            compiled(x).backward()
    finally:
        monkeypatch.undo()
        signal.signal(signal.SIGUSR1, before)
    assert raised.value is error
    compiled(x).backward()
    assert x.grad.tolist() == [2, 2, 2]
    assert backend.stats.graphs > graphs and backend.stats.fallbacks == fallbacks
