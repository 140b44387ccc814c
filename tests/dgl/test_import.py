import gc
import importlib.util
import os
import subprocess
import sys
import types
from contextlib import nullcontext
from pathlib import Path

import pytest

import adaptive_gnn as ag
from adaptive_gnn.tools.cli.errors import CommandError
from adaptive_gnn.tools.cli.workload import load_framework
from tests.support.patched_dgl import dgl, graph

ROOT = Path(__file__).parents[2]
needs_repair = pytest.mark.skipif(
    "unavailable" not in getattr(sys.modules.get("dgl.graphbolt"), "__doc__", ""),
    reason="DGL imports by itself on this PyTorch",
)

SCRIPT = """
import sys
import adaptive_gnn as ag

assert "dgl" not in sys.modules
ag.unpatch()
try:
    import dgl
except ImportError as error:
    assert "Call adaptive_gnn.patch() before `import dgl`" in str(error), error
    with ag.patch():
        assert "dgl" not in sys.modules
        import dgl
import torch

assert "numba" not in sys.modules
g = dgl.graph(([0, 1], [1, 0]))
try:
    g.adj()
except ImportError as error:
    assert "Call adaptive_gnn.patch() before `import dgl.sparse`" in str(error), error
    ag.patch(strict=True)
    assert g.adj().shape == (2, 2) and dgl.sparse.sparse_matrix.diag is dgl.sparse.diag
out = dgl.nn.GraphConv(2, 3)(g, torch.ones(2, 2))
print(out.shape[1], dgl.data.__name__, ag.report().accelerated)
"""


@needs_repair
def test_dgl_imports_once_patched_even_after_a_failed_attempt():
    path = os.pathsep.join([str(ROOT), str(ROOT / "integrations"), os.getenv("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": path}
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], capture_output=True, text=True, env=environment
    )
    assert done.stdout == "3 dgl.data 1\n", done.stderr


@needs_repair
def test_what_stays_unavailable_says_what_to_use():
    import dgl.graphbolt as gb
    from dgl.graphbolt import ItemSet

    assert not isinstance(graph(), gb.FusedCSCSamplingGraph)
    assert not hasattr(gb, "__wrapped__")
    for use in (lambda: ItemSet([1]), lambda: gb.BuiltinDataset.load("cora")):
        with pytest.raises(ImportError, match=r"graphbolt is unavailable.*dgl\.dataloading"):
            use()


def test_a_graphbolt_that_loads_is_left_alone(tmp_path, monkeypatch):
    (tmp_path / "graphbolt.py").write_text("def ItemSet():\n    return 'real'\n")
    monkeypatch.setattr(dgl, "__path__", [str(tmp_path)])
    monkeypatch.setattr(dgl, "graphbolt", None, raising=False)
    monkeypatch.setitem(sys.modules, "dgl.graphbolt", None)
    del sys.modules["dgl.graphbolt"]
    with ag.patch():
        from dgl.graphbolt import ItemSet
    assert ItemSet() == "real"


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder that is all of the path, while DGL counts as not imported."""
    importlib.import_module("adaptive_gnn_dgl.importing")
    monkeypatch.delitem(sys.modules, "dgl")
    monkeypatch.delitem(sys.modules, "adaptive_gnn_dgl.workloads", raising=False)
    monkeypatch.delitem(sys.modules, "dgl.data")
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    return tmp_path


def put_dgl(site, version, code):
    for name, text in {
        "dgl/__init__.py": code,
        f"dgl-{version}.dist-info/METADATA": f"Name: dgl\nVersion: {version}\n",
    }.items():
        (site / name).parent.mkdir()
        (site / name).write_text(text)


@pytest.mark.parametrize(
    ("last_wheel", "advice"),
    [((3, 99), r"pip install 'dgl>=2\.1,<2\.5'"), ((3, 9), "no wheel .* with Python 3.9")],
)
def test_an_absent_dgl_says_how_to_get_one(site, monkeypatch, last_wheel, advice):
    monkeypatch.setattr("adaptive_gnn_dgl.importing._LAST_PYTHON_WITH_A_WHEEL", last_wheel)
    assert importlib.util.find_spec("dgl") is None
    for context in (nullcontext, ag.patch):
        with context(), pytest.raises(ModuleNotFoundError, match=advice) as raised:
            importlib.import_module("dgl")
        assert raised.value.name == "dgl"
    with pytest.raises(CommandError, match=advice):
        load_framework("dgl")


@pytest.mark.parametrize(
    ("version", "code", "kind", "message"),
    [
        ("0.1.3", "from collections import Mapping", ImportError, r"0\.1\.3 is too old"),
        ("2.1.0", "raise ModuleNotFoundError(name='pandas')", ImportError, "packaging pandas"),
        ("2.1.0", "raise KeyError('its own')", KeyError, "^'its own'$"),
    ],
)
def test_a_dgl_that_fails_says_why(site, version, code, kind, message):
    put_dgl(site, version, code)
    with ag.patch(), pytest.raises(kind, match=message):
        importlib.import_module("dgl")


def test_another_back_end_is_left_alone(monkeypatch):
    monkeypatch.setattr(dgl.backend, "backend_name", "mxnet")
    monkeypatch.setattr(ag.reporting, "skipped_seams", {})
    before = dgl.ops.gspmm
    with ag.patch():
        assert dgl.ops.gspmm is before
    assert "dgl: all     the back end is mxnet" in str(ag.report())


def test_unpatch_restores_everything():
    def bindings():
        modules = [m for name, m in sys.modules.copy().items() if name.split(".")[0] == "dgl"]
        classes = [c for m in modules for c in vars(m).values() if isinstance(c, type)]
        return {
            (id(owner), name): value
            for owner in (*modules, *classes)
            for name, value in vars(owner).items()
            if isinstance(value, (types.FunctionType, property))
        }

    gc.collect()  # a graph left on the GPU by another test would keep its mirror
    ag.unpatch()
    before = bindings()
    with ag.patch(strict=True):
        assert bindings() != before
        kept = dgl.ops.gspmm
    assert bindings() == before
    g = graph()
    kept(g, "copy_lhs", "mean", g.nodes().float(), None)
    assert (ag.report().accelerated, ag.report().fallbacks) == (0, 0)
