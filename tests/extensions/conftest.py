import pytest

import adaptive_gnn as ag
from adaptive_gnn import reporting


@pytest.fixture(autouse=True)
def own_skipped_seams(monkeypatch):
    """Or later reports would list what a made-up package lacks."""
    monkeypatch.setattr(reporting, "skipped_seams", dict(reporting.skipped_seams))


@pytest.fixture
def ts():
    ag.patch(strict=True)
    import torch_scatter

    return torch_scatter
