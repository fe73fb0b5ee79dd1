"""A signal handler's error while `torch.compile` runs the backend."""

import contextlib
import gc
import signal
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch._dynamo.eval_frame import set_eval_frame

import stepwell as sw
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


def test_a_timeout_loses_no_write_under_dynamos_frame_hook():
    def step(sim):
        try:
            sim.step += 1
            sim.u += 1
        finally:
            sim.ended = True

    def handler(*_):
        raise TimeoutError

    compiled, sim = sw.compile(step, dynamic=True), SimpleNamespace(step=0, u=np.zeros(9), ended=False)
    for _ in range(250):
        compiled(sim)
    before, hook = signal.signal(signal.SIGALRM, handler), set_eval_frame(False)
    # An error in a finalizer would be swallowed.
    gc.disable()
    try:
        for trial in range(20_000):
            sim.step = sim.u[:] = 0
            with contextlib.suppress(TimeoutError):
                signal.setitimer(signal.ITIMER_REAL, 2e-5 + trial * 1e-9)
                for _ in range(100_000):
                    compiled(sim)
            assert sim.step < 100_000 and sim.step - sim.u[0] in (0, 1)
    finally:
        gc.enable()
        set_eval_frame(hook)
        signal.signal(signal.SIGALRM, before)
    assert compiled.stats.graphs
