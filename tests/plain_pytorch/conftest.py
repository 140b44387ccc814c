import pytest

from adaptive_gnn_torch import kernels


@pytest.fixture(autouse=True)
def has_seams():
    if reason := kernels.obstacle():
        pytest.skip(reason)
