import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from adaptive_gnn.tools.cli import main
from adaptive_gnn.tools.datasets import planted_communities

ROOT = Path(__file__).parents[2]


@pytest.fixture
def cli(capsys):
    """Runs a command in this process."""

    def cli(*arguments):
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            code = exit.code
        out, err = capsys.readouterr()
        return SimpleNamespace(code=code, out=out, err=err)

    yield cli
    torch.backends.cuda.matmul.allow_tf32 = False  # on a GPU the commands turn it on


@pytest.fixture
def python(tmp_path):
    """Runs a new interpreter in `tmp_path`."""
    path = os.pathsep.join([str(ROOT), str(ROOT / "integrations")])

    def python(*arguments):
        return subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"},
            capture_output=True,
            text=True,
            timeout=300,
        )

    return python


@pytest.fixture
def graph_file(tmp_path):
    graph = planted_communities(2000, 30)
    arrays = {key: getattr(graph, key) for key in ("x", "y", "train_mask", "val_mask", "test_mask")}
    np.savez(tmp_path / "mine.npz", indptr=graph.indptr(), indices=graph.edge_index[0], **arrays)
    return tmp_path / "mine.npz"
