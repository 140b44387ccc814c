"""A seam is installed where the framework's code is what it was, under any version number."""

import importlib
import json
import os
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest
import torch
import torch_geometric

import adaptive_gnn as ag
from adaptive_gnn import reporting
from adaptive_gnn.capture import recognition
from adaptive_gnn.capture.fingerprints import NoSource, fingerprint
from tests.support.record_seams import fingerprints

ROOT = Path(__file__).parents[1]

LAYER = '''
import torch

def scale(x, by=2):
    return x * by

class Base(torch.nn.Module):
    def message(self, x):
        return x

class Layer(Base):
    def forward(self, x):
        """Doubles."""
        if x is None:
            raise ValueError("no x")
        text = """
less indented"""
        return self._step(
            self.message(x)
        )

    def _step(self, x):
        return scale(x)

    def unrelated(self):
        return 1
'''
_names = (f"framework_{i}" for i in count())


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def load(source):
        (tmp_path / f"{(name := next(_names))}.py").write_text(source)
        importlib.invalidate_caches()
        return importlib.import_module(name)

    return load


def of(module):
    return fingerprint(module.__name__, [(module.Layer, "forward")])


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ('"""Doubles."""', "# Twice.\n", True),
        ("forward(self, x)", "forward(\n        self, x: int\n    ) -> 'int'", True),
        ('"no x"', "f'got {x}'", True),
        ("_step", "_next_step", True),
        ("return 1", "return 2", True),
        ("x * by", "x + by", False),
        ("by=2", "by=3", False),
        ("ValueError", "TypeError", False),
        ("self.message(x)\n        )", "self.message(x)\n        ) + 1", False),
        ("unrelated(self)", "message(self, x)", False),
        ("    def _step", "    @torch.no_grad()\n    def _step", False),
    ],
)
def test_what_changes_a_fingerprint(load, old, new, is_same):
    assert old in LAYER
    assert (of(load(LAYER)) == of(load(LAYER.replace(old, new)))) == is_same


def test_the_code_that_runs_counts_and_not_the_file(load):
    module = load(LAYER)
    before, module.scale = of(module), lambda x: x
    assert of(module) != before


def test_a_function_without_source(load):
    Path((module := load(LAYER)).__file__).unlink()
    with pytest.raises(NoSource):
        of(module)


@pytest.mark.parametrize("name", ["pyg", "dgl"])
def test_every_seam_is_recorded_and_recognised(name):
    if name == "dgl":
        pytest.importorskip("tests.support.patched_dgl")
    catalogue = importlib.import_module(f"adaptive_gnn_{name}.seams").CATALOGUE
    known = recognition._known_code(catalogue.package)
    assert [
        s for s, found in fingerprints(catalogue).items() if found not in known.get(s, ())
    ] == []
    ag.patch()
    assert "skipped_seams" not in ag.report().to_dict()


@pytest.fixture
def changed(monkeypatch):
    """Makes a seam of a framework count as changed."""
    monkeypatch.setattr(reporting, "skipped_seams", {})

    def changed(name, label):
        catalogue = importlib.import_module(f"adaptive_gnn_{name}.seams").CATALOGUE
        monkeypatch.setattr(catalogue, "_recognised", set())
        monkeypatch.setitem(recognition._known_code(catalogue.package), label, [])
        ag.patch(strict=True)
        return reporting.skipped_seams[catalogue.framework]

    return changed


def test_seams_that_work_together_are_skipped_together(changed):
    sampler = torch_geometric.sampler.NeighborSampler
    before = sampler.__init__, torch_geometric.loader.NodeLoader.__call__
    skipped = changed("pyg", "NeighborSampler._sample")
    assert list(skipped) == ["sampling.neighbor_sampler", "sampling.loaders"]
    assert (sampler.__init__, torch_geometric.loader.NodeLoader.__call__) == before
    ag.reset_report()
    assert "sampling.loaders           needs sampling.neighbor_sampler" in str(ag.report())


@pytest.mark.parametrize(
    "label", ["GraphConv.forward", "gspmm_internal", "DGLGraph.update_all", "DGLGraph.in_degrees"]
)
def test_dgl_gives_its_results_around_a_changed_seam(changed, label):
    support = pytest.importorskip("tests.support.patched_dgl")
    g, layer = support.graph(loops=True), support.dgl.nn.GraphConv(4, 4)
    x = torch.randn(g.num_nodes(), 4)
    expected, forward = layer(g, x), type(layer).forward
    assert changed("dgl", label)
    assert type(layer).forward is forward
    assert layer(g, x).allclose(expected, atol=1e-5)
    assert (ag.report().accelerated > 0) == (label != "gspmm_internal")


NEWER_PYG = """
import json, torch, adaptive_gnn as ag
from torch_geometric import nn

x, edges = torch.randn(20, 4), torch.randint(20, (2, 90))
layers = [nn.GCNConv(4, 4), nn.SAGEConv(4, 4), nn.GINConv(torch.nn.Linear(4, 4))]
expected = [layer(x, edges) for layer in layers]
before = [type(layer).forward for layer in layers]
ag.patch(strict=True)
for layer, out in zip(layers, expected):
    torch.testing.assert_close(layer(x, edges), out)
is_whole = [type(layer).forward is not forward for layer, forward in zip(layers, before)]
print(json.dumps([is_whole, ag.report().to_dict()]))
"""


def test_a_newer_pyg(tmp_path):
    package = tmp_path / "torch_geometric"
    shutil.copytree(Path(torch_geometric.__file__).parent, package)
    for file, old, new in [
        ("__init__.py", torch_geometric.__version__, "3.4.0"),
        ("nn/conv/message_passing.py", "_index_select_safe", "_select_safely"),
        ("nn/conv/sage_conv.py", "out = out + self.lin_r(x_r)", "out = out - self.lin_r(x_r)"),
        ("nn/conv/gin_conv.py", "        return x_j\n", "        return 2 * x_j\n"),
        ("loader/shadow.py", "__collate__", "_collate"),
    ]:
        source = (package / file).read_text()
        assert old in source
        (package / file).write_text(source.replace(old, new))
    path = os.pathsep.join(map(str, [tmp_path, ROOT, ROOT / "integrations"]))
    done = subprocess.run(
        [sys.executable, "-c", NEWER_PYG],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    is_whole, report = json.loads(done.stdout)
    assert is_whole == [True, False, False]
    assert report["accelerated"] >= 3
    skipped = {"gather", "SAGEConv.forward", "GINConv.forward", "sampling.shadow"}
    assert {row["seam"].split(": ")[1] for row in report["skipped_seams"]} == skipped
