import math
import signal
import warnings

import pytest

import stepwell as sw
from stepwell.frontend.execution import budget, race


@pytest.fixture(autouse=True, scope="session")
def _cache_of_this_run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STEPWELL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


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
