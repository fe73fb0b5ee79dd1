import pytest


@pytest.fixture
def two_threads(monkeypatch):
    """For processes that a test starts."""
    monkeypatch.setenv("STEPWELL_NUM_THREADS", "2")
