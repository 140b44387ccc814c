import json
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

from benchmarks import revisions

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("suite", ["large", "dgl-large"])
def test_each_side_runs_its_own_checkout(tmp_path, capsys, suite):
    if suite != "large" and not find_spec("dgl"):
        pytest.skip("DGL is not installed")
    for name in ("adaptive_gnn", "benchmarks", "cupy_kernels", "integrations"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("*.jsonl"))
    with open(tmp_path / "adaptive_gnn/tools/workloads/meters.py", "a") as meters:
        meters.write("time_once = lambda call, device: 1000.0\n")
    case = "--graphs synthetic-arxiv --models gcn --widths 8 --scale 0.0005 --seconds 0.001"
    revisions.main([str(tmp_path), suite, "--out", str(tmp_path / "out"), *case.split()])
    record = json.loads((tmp_path / "out").read_text())
    assert record["train"]["earlier"] == 1e6 != record["train"]["present"]
    assert f"| {suite} (1) | 0.000" in capsys.readouterr().out
