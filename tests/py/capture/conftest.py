import warnings

import pytest

import stepwell as sw


@pytest.fixture(autouse=True)
def _no_silent_fallback():
    """An internal error would otherwise run as plain Python, and pass."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", sw.StepwellWarning)
        yield
