import pytest


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty cache, which does not exist yet."""
    monkeypatch.setenv("STEPWELL_CACHE_DIR", str(tmp_path / "the cache"))
    return tmp_path / "the cache"
