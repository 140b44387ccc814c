import re
import runpy
from pathlib import Path

import pytest

import adaptive_gnn as ag

EXAMPLES = Path(__file__).parents[2] / "examples"
PRINTS = {
    "sampler_program.py": r"fused with the extraction(.|\n)*test accuracy: (9\d|100)\.\d%",
    "attention.py": r"output \(20000, 4, 16\)",
    "custom_layer.py": "patched and stock agree",
    "dgl_gat.py": r"test accuracy: (7\d|8\d|9\d|100)\.\d%\nadaptive-gnn: [1-9]",
    "dgl_gcn.py": r"test accuracy: (9\d|100)\.\d%\nadaptive-gnn: [1-9]",
    "dgl_rgcn.py": r"test accuracy: (9\d|100)\.\d%\nadaptive-gnn: [1-9]",
    "from_disk.py": r"test accuracy: (8\d|9\d|100)\.\d%\nread [1-9]",
    "mini_batches.py": r"test accuracy: (8\d|9\d|100)\.\d%\n[^$]*sample neighbors",
    "replay.py": r"test accuracy: (9\d|100)\.\d%\n[^$]*replay\(train\)",
    "train_gcn.py": r"test accuracy: (9\d|100)\.\d%",
}


@pytest.mark.parametrize("script", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_example(script, capsys):
    if script.startswith("dgl_"):
        pytest.importorskip("tests.support.patched_dgl")
    try:
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
    finally:
        ag.unpatch()
    assert re.search(PRINTS[script], capsys.readouterr().out)
