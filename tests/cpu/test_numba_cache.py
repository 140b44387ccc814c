import importlib.util
import shutil
import sys
from pathlib import Path

import numba
import pytest

SOURCE = """
from adaptive_gnn.sampling.host.jit import kernel

@kernel
def scale(x):
    return 3 * x
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Imports a kernel and calls it, as a new process would. Returns whether it was compiled."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "scaling.py").write_text(SOURCE)

    def start(meanwhile=lambda: None):
        spec = importlib.util.spec_from_file_location("scaling", tmp_path / "scaling.py")
        monkeypatch.setitem(sys.modules, "scaling", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        meanwhile()
        assert (module.scale(5), module.scale(0.5)) == (15, 1.5)
        return bool(module.scale.stats.cache_misses)

    return start


def files_in(folder):
    files = [path for path in (folder / "cache").rglob("*") if path.is_file()]
    assert files
    return files


DAMAGE = {
    "emptied": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "garbled": lambda data: data[:400] + bytes(64) + data[464:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_costs_one_compilation(start, tmp_path, damage):
    assert start()
    for path in files_in(tmp_path):
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert start()
    assert not start()


def test_one_signature_never_gets_the_code_of_another(start, tmp_path):
    start()
    shutil.copy(*files_in(tmp_path))
    assert start()


def test_files_that_can_be_neither_read_nor_replaced(start, tmp_path):
    start()
    for path in files_in(tmp_path):
        path.unlink()
        path.mkdir()
    assert start()


def test_a_folder_that_is_lost_after_the_import(start, tmp_path):
    def lose():
        shutil.rmtree(tmp_path / "cache")
        Path(tmp_path / "cache").touch()

    assert start(lose)
