"""A signal, or the end of the process, during a compile or a native call."""

import contextlib
import ctypes
import signal
import sys
import tempfile
from dataclasses import dataclass

import numpy as np
import pytest
from scripted import run_script

import stepwell as sw
from stepwell.passes.base import Pass
from stepwell.passes.runner import observing
from stepwell.runtime import artifact, cache

X = np.arange(6.0)
ERRORS = [TimeoutError, ValueError, SystemExit, KeyboardInterrupt]


def ring():
    signal.raise_signal(signal.SIGUSR1)


@pytest.fixture
def alarm(tmp_path, monkeypatch):
    """`with alarm(cls):` expects the very error that the handler raises, which it does at the first `ring` only."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    @contextlib.contextmanager
    def expecting(cls=TimeoutError):
        errors = [error := cls("time is up")]

        def handler(number, frame):
            if errors:
                raise errors.pop()

        signal.signal(signal.SIGUSR1, handler)
        with pytest.raises(cls) as raised:
            yield
        assert raised.value is error and error.__context__ is None
        assert signal.getsignal(signal.SIGUSR1) is handler
        assert not [*tmp_path.glob("stepwell-*")], "it was reported as a failure of the compiler"

    before = signal.getsignal(signal.SIGUSR1)
    yield expecting
    signal.signal(signal.SIGUSR1, before)


def ringing_before(function):
    return lambda *args, **kwargs: (ring(), function(*args, **kwargs))[1]


def double(x):
    return x * 2


def assert_compiles(compiled):
    assert compiled(X).tolist() == (X * 2).tolist()
    assert (compiled.stats.graphs, compiled.stats.breaks, compiled.stats.fallbacks) == (1, 0, 0)


@dataclass(frozen=True)
class RingInWalk(Pass):
    name = "ring-in-walk"

    def run(self, module):
        from mlir import ir

        module.operation.walk(ringing_before(lambda op: ir.WalkResult.ADVANCE))


@pytest.mark.parametrize("cls", ERRORS)
@pytest.mark.parametrize("fullgraph", [False, True])
def test_in_a_callback_from_mlir(cls, fullgraph, alarm):
    compiled = sw.compile(double, passes=[RingInWalk()], fullgraph=fullgraph)
    with alarm(cls):
        compiled(X)
    assert_compiles(compiled)


@pytest.mark.parametrize("cls", ERRORS)
def test_while_an_operation_is_traced(cls, alarm, monkeypatch):
    from stepwell.frontend.tracing.recorder import Recorder

    monkeypatch.setattr(Recorder, "create", ringing_before(Recorder.create))
    compiled = sw.compile(double)
    with alarm(cls):
        compiled(X)
    assert_compiles(compiled)


def test_in_the_cache_which_ignores_os_errors(alarm, monkeypatch):
    sw.compile(double)(X)
    monkeypatch.setattr(cache, "is_private", ringing_before(cache.is_private))
    compiled = sw.compile(double)
    with alarm(TimeoutError):
        compiled(X)
    assert_compiles(compiled)


def test_where_every_error_is_dropped(alarm):
    def backend(graph, examples):
        with contextlib.suppress(BaseException):
            ring()
        return graph.compiled()

    compiled = sw.compile(double, backend=backend)
    with alarm():
        compiled(X)
    assert_compiles(compiled)


def test_a_backend_is_ended_at_once_but_an_import_is_finished(alarm, tmp_path, monkeypatch):
    (tmp_path / "rings.py").write_text("import signal\nsignal.raise_signal(signal.SIGUSR1)\nis_whole = True")
    monkeypatch.syspath_prepend(tmp_path)
    with alarm():
        sw.compile(double, backend=lambda *_: (ring(), pytest.fail("it went on")))(X)
    with alarm():
        sw.compile(double, backend=lambda graph, _: (__import__("rings"), graph.compiled())[1])(X)
    assert sys.modules.pop("rings").is_whole


def test_after_a_break_the_functions_own_handler_gets_it(alarm):
    caught = []

    def backend(graph, examples):
        ring()
        return graph.compiled()

    def protected(x):
        try:
            sw.graph_break()
            return x * 2
        except TimeoutError:
            caught.append(True)
            raise

    with alarm():
        sw.compile(protected, backend=backend)(X)
    assert caught == [True]


def test_in_export_save_and_load(alarm, tmp_path, monkeypatch):
    monkeypatch.setenv("STEPWELL_CACHE_DIR", str(tmp_path / "cache"))
    with observing(ringing_before(lambda *_: contextlib.nullcontext())):
        with alarm():
            sw.export(double, (X,))
        program = sw.export(double, (X,))
        for use in (lambda: program(X), lambda: program.save(tmp_path / "p"), lambda: program.save_c(tmp_path / "p")):
            with alarm():
                use()
    monkeypatch.undo()
    program.save(tmp_path / "p")
    monkeypatch.setattr(artifact, "_sha256", ringing_before(artifact._sha256))
    with alarm():
        sw.load(tmp_path / "p")
    assert sw.load(tmp_path / "p")(X).tolist() == (X * 2).tolist()


def test_a_handler_that_returns_and_the_kernels_flags_are_left_alone(alarm):
    def kernels_action():
        action = ctypes.create_string_buffer(256)
        ctypes.CDLL(None).sigaction(signal.SIGUSR1, None, action)
        return action[:16], action[136:140]  # The handler, the first word of its mask, and the flags.

    calls = []
    signal.signal(signal.SIGUSR1, lambda *_: calls.append(True))
    signal.siginterrupt(signal.SIGUSR1, False)
    before = kernels_action()
    assert_compiles(sw.compile(double, backend=ringing_before(lambda graph, _: graph.compiled())))
    assert calls == [True] and kernels_action() == before


DAEMONS = """
    import atexit, queue, sys, threading, time

    jobs, results = queue.Queue(), queue.Queue()
    # This runs after any handler of Stepwell's, and still needs a daemon thread to compile.
    atexit.register(lambda: (jobs.put(3), print(results.get(timeout=100), flush=True), is_walking.wait(100)))

    import numpy as np, stepwell as sw
    from mlir import ir
    from stepwell.passes.base import Pass

    is_walking = threading.Event()

    class Slow(Pass):
        name = "slow"

        def run(self, module):
            def visit(op):
                is_walking.set()
                end = time.thread_time() + 0.3
                while time.thread_time() < end:
                    pass
                return ir.WalkResult.INTERRUPT

            module.operation.walk(visit)

    def serve():
        results.put(sw.compile(lambda n: np.ones(n).sum(), fullgraph=True)(jobs.get()))
        while True:
            sw.compile(lambda x: x + 1, passes=[Slow()])(np.ones(2))

    threading.Thread(target=serve, daemon=True).start()
"""


def test_exit_while_a_daemon_thread_compiles(tmp_path):
    assert run_script(tmp_path, DAEMONS) == "3.0\n"
