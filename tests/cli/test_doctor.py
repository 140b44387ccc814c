import re
import sys

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.tools.cli import doctor, installation
from cupy_kernels import diagnosis, disk_cache


@pytest.fixture
def no_usable_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(installation, "driver_gpus", list)


def test_a_working_installation_passes(cli):
    done = cli("doctor")
    assert done.code == 0, done.out
    assert torch.__version__ in done.out
    assert re.search(r"ok +cpu kernel", done.out)
    assert re.search(r"ok +patch", done.out)


def test_a_wrong_kernel_is_caught(cli, monkeypatch, no_usable_gpu):
    monkeypatch.setattr(ag, "gspmm", lambda graph, op, reduce, x, weight: x)
    done = cli("doctor")
    assert done.code == 1
    assert re.search(r"FAIL +cpu kernel", done.out)


def test_dgl_alone_is_enough(cli, monkeypatch, no_usable_gpu):
    pytest.importorskip("tests.support.patched_dgl")
    monkeypatch.setattr(doctor, "version_of", lambda name: name != "torch_geometric" and "1")
    done = cli("doctor")
    assert done.code == 0, done.out
    assert re.search(r"ok +patch +DGL's GCN and GAT", done.out)


def test_no_framework(cli, monkeypatch, no_usable_gpu):
    missing = ("torch_geometric", "dgl")
    monkeypatch.setattr(doctor, "version_of", lambda name: name not in missing and "1")
    done = cli("doctor")
    assert done.code == 1
    assert re.search("FAIL +PyG.*\n +fix: .* -m pip install torch_geometric", done.out)


@pytest.mark.parametrize(
    ("cuda", "visible", "fix"),
    [
        (None, None, "pip install --force-reinstall torch"),
        ("13.0", "", "unset CUDA_VISIBLE_DEVICES"),
        ("13.0", None, "update NVIDIA's driver to one for CUDA 13.0"),
    ],
)
def test_a_gpu_that_pytorch_cannot_use(cli, monkeypatch, no_usable_gpu, cuda, visible, fix):
    monkeypatch.setattr(installation, "driver_gpus", lambda: ["Some GPU, driver 535"])
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    done = cli("doctor")
    assert done.code == 1
    assert re.search(f"FAIL +GPU +Some GPU.*\n +fix: .*{fix}", done.out)


@pytest.mark.parametrize(
    ("extra", "present", "fix"),
    [
        ("cu12", {}, "pip install cupy-cuda12x$"),
        ("cu13", {"cupy-cuda12x": "13"}, "uninstall -y cupy-cuda12x && .* install cupy-cuda13x$"),
        ("cu13", {"cupy-cuda13x": "14"}, "install --upgrade cupy-cuda13x 'nvidia-cuda-nvrtc"),
    ],
)
def test_the_fix_for_cupy_matches_pytorch(monkeypatch, extra, present, fix):
    monkeypatch.setattr(diagnosis, "cupy_extra", lambda: extra)
    monkeypatch.setattr(installation, "installed_cupy", lambda: present)
    assert re.search(fix, installation.cupy_fix())


def test_an_unwritable_cache_is_only_a_note(cli, monkeypatch, tmp_path, no_usable_gpu):
    (tmp_path / "file").touch()
    monkeypatch.setattr(disk_cache, "directory", lambda: tmp_path / "file" / "cache")
    done = cli("doctor")
    assert done.code == 0
    assert re.search("note +kernel cache +cannot write", done.out)


def test_it_says_which_extensions_are_real(cli, monkeypatch, no_usable_gpu, tmp_path):
    monkeypatch.setattr(doctor, "_check_patch", lambda framework, device: "not tried")
    monkeypatch.setattr(ag.reporting, "skipped_seams", {})
    (tmp_path / "torch_spline_conv.py").write_text("")
    (tmp_path / "torch_cluster.py").write_text("raise OSError('undefined symbol')")
    monkeypatch.syspath_prepend(tmp_path)
    done = cli("doctor")
    del sys.modules["torch_spline_conv"]
    assert re.search("ok +torch-scatter +not installed; under the patch we stand in", done.out)
    assert re.search("ok +torch-spline-conv .*the real one", done.out)
    assert re.search(r"note +torch-cluster +it does not load \(OSError: undefined symbol", done.out)


def test_a_seam_that_was_skipped_is_listed(cli, monkeypatch, no_usable_gpu):
    monkeypatch.setattr(doctor, "_check_patch", lambda framework, device: "not tried")
    monkeypatch.setattr(doctor, "EXTENSIONS", ())  # whose check would find DGL's seams again
    monkeypatch.setattr(ag.reporting, "skipped_seams", {"dgl": {"GATConv.forward": "has changed"}})
    done = cli("doctor")
    assert re.search("note +not patched +dgl: GATConv.forward: has changed\n +fix: upgr", done.out)
