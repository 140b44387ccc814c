import gc

import pytest


@pytest.fixture
def no_collections(monkeypatch):
    """The runner's collections are slow, and its freezing would outlast the test."""
    for name in ("collect", "freeze", "unfreeze"):
        monkeypatch.setattr(gc, name, lambda *generation: 0)
