import gc
import math
import signal
import warnings

import numpy as np
import pytest

import stepwell as sw
from stepwell.frontend.execution import budget, race
from stepwell.runtime import context


@pytest.fixture(autouse=True, scope="session")
def _cache_of_this_run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STEPWELL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.mktemp("torch")))
        yield


def pytest_collection_finish():
    """The test modules have imported torch and SciPy, whose objects every full collection would otherwise visit."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def _ctrl_c_works():
    """A shell starts a background job with SIGINT ignored, and a test of Ctrl-C would then never end."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _no_timed_decisions(monkeypatch):
    """What a test compiles must not depend on the speed of the machine."""
    monkeypatch.setattr(budget, "FREE_SECONDS", math.inf)
    monkeypatch.setattr(race, "_MIN_SPEEDUP", 0)


@pytest.fixture(autouse=True)
def _no_silent_fallback():
    """An internal error would otherwise run as plain Python, and pass."""
    with warnings.catch_warnings(action="error", category=sw.StepwellWarning):
        yield


@pytest.fixture
def fresh_context(monkeypatch):
    """Makes the calls that follow use a new context with this many threads, and gives that context."""
    sw.compile(lambda x: -x, fullgraph=True)(np.ones(1))

    def start(threads):
        monkeypatch.setenv("STEPWELL_NUM_THREADS", str(threads))
        monkeypatch.setattr(context, "_idle", [made := context.Context()])
        return made

    return start
