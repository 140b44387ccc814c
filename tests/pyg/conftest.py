from functools import partial

import jinja2
import pytest
from torch_geometric import template

from adaptive_gnn.planning import policy
from adaptive_gnn_pyg import seams

seams.CATALOGUE.recognised()  # before any test has put a spy into PyG's code


@pytest.fixture(scope="session", autouse=True)
def templates_compiled_once(tmp_path_factory):
    """PyG would compile them anew for each class of layer."""
    compiled = jinja2.FileSystemBytecodeCache(str(tmp_path_factory.mktemp("templates")))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(template, "Environment", partial(jinja2.Environment, bytecode_cache=compiled))
        yield


@pytest.fixture
def no_bypass():
    """Small inputs are served as large ones are, without strict mode."""
    with policy.every_size():
        yield
