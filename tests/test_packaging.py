"""The wheel, built from the source distribution, installed and used away from the checkout."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = [
    ROOT / "adaptive_gnn",
    ROOT / "cupy_kernels",
    *(ROOT / "integrations").glob("adaptive_gnn_*"),
]

TRAINS = """
import sys
import torch
from torch_geometric.nn import GAT, GCN

device = "cuda" if torch.cuda.is_available() else "cpu"
x, edge_index = torch.randn(50, 8, device=device), torch.randint(50, (2, 400), device=device)
for model in (GCN(8, 8, 2), GAT(8, 8, 2)):
    model.to(device)(x, edge_index).sum().backward()

import adaptive_gnn
from adaptive_gnn.tools.cli import main

assert adaptive_gnn.report().accelerated > 0
adaptive_gnn.unpatch()
assert main(["bench", "graph.npz", "--models", "gcn", "--widths", "8", "--seconds", "0.01"]) == 0
for package in ("adaptive_gnn", "cupy_kernels", "adaptive_gnn_pyg"):
    print(sys.modules[package].__file__)
"""


def check_output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    pytest.importorskip("build")
    pytest.importorskip("hatchling")
    folder = tmp_path_factory.mktemp("dist")
    check_output(sys.executable, "-m", "build", "--no-isolation", "-o", folder, ROOT, cwd=folder)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_source_file_and_nothing_else(wheel):
    expected = {
        path.relative_to(package.parent).as_posix()
        for package in PACKAGES
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert shipped == expected
    assert {".cu", ".cuh"} <= {Path(name).suffix for name in shipped}


def test_the_installed_command_accelerates_a_script(wheel, tmp_path):
    site = tmp_path / "site"
    install = ("-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel)
    check_output(sys.executable, *install)
    (tmp_path / "train.py").write_text(TRAINS)
    np.savez(tmp_path / "graph.npz", indptr=range(0, 8001, 8), indices=np.arange(8000) % 1000)
    environment = os.environ | {"PYTHONPATH": str(site), "OMP_NUM_THREADS": "1"}
    command = (site / "bin/adaptive-gnn", "run", "--strict", "train.py")
    printed = check_output(*command, cwd=tmp_path, env=environment).splitlines()
    assert [Path(file).parents[1] for file in printed[-3:]] == [site] * 3
