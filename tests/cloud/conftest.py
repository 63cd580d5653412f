import pytest

from batchwell.store.storage import retries


@pytest.fixture
def impatient(monkeypatch):
    """Scales the time limits down, for the storages that are opened from now on."""
    monkeypatch.setattr(retries, "STALL_S", 0.25)
    monkeypatch.setattr(retries, "PATIENCE_S", 0.2)
    monkeypatch.setattr(retries, "REST_S", 0.2)
