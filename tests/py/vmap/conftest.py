import warnings

import pytest

import stepwell as sw


@pytest.fixture(autouse=True)
def _no_silent_fallback():
    with warnings.catch_warnings(action="error", category=sw.StepwellWarning):
        yield
