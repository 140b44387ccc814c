import gc
import os
import subprocess
import sys
import types
from pathlib import Path

import pytest

import adaptive_gnn as ag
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
except (ImportError, OSError):
    ag.patch(strict=True)
    assert "dgl" not in sys.modules
    import dgl
import torch

assert "numba" not in sys.modules
g = dgl.graph(([0, 1], [1, 0]))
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
    with ag.patch():
        for use in (graph().adj, lambda: __import__("dgl.sparse")):
            with pytest.raises(ImportError, match=r"dgl\.sparse is unavailable.*adj_external"):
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
