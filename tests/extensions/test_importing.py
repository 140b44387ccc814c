"""When a stand-in takes a package's place, and who sees it."""

import importlib
import pickle
import sys
from importlib import metadata

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn import import_hook
from adaptive_gnn.patching import EXTENSIONS

REAL = """
import torch
calls = []
def scatter_sum(src, index, dim=-1, out=None, dim_size=None):
    calls.append("sum")
    return src.new_zeros(dim_size, src.shape[1]).index_add_(0, index, src)
def scatter_max(values, rows):
    return "theirs"
"""
MEANWHILE = """
import threading
thread = threading.Thread(target=__import__, args=["torch_scatter"], daemon=True)
thread.start()
thread.join(30)
raise ModuleNotFoundError
"""


@pytest.fixture
def installed(tmp_path, monkeypatch):
    def install(**files):
        (tmp_path / "torch_scatter").mkdir()
        for name, text in files.items():
            (tmp_path / "torch_scatter" / f"{name}.py").write_text(text)
        monkeypatch.syspath_prepend(tmp_path)

    yield install
    ag.unpatch()
    sys.modules.pop("torch_scatter", None)


@pytest.mark.parametrize("name", EXTENSIONS)
def test_a_stand_in_exists_only_under_the_patch(name):
    with ag.patch():
        assert importlib.util.find_spec(name)
        module = importlib.import_module(name)
        assert module.__name__ == EXTENSIONS[name]
        assert metadata.version(name.replace("_", "-")) == module.__version__
        assert name not in {d.name for d in metadata.distributions()}
        with pytest.raises(ImportError, match="no_such_function"):
            exec(f"from {name} import no_such_function")
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module(name)
    with pytest.raises(metadata.PackageNotFoundError):
        metadata.version(name)


def test_importing_a_submodule_does_not_hide_the_function_of_its_name():
    ag.patch()
    import torch_scatter.scatter
    from torch_scatter.composite.softmax import scatter_softmax

    assert torch_scatter.scatter(torch.ones(2), torch.tensor([1, 1])).tolist() == [0, 2]
    assert scatter_softmax is torch_scatter.scatter_softmax


def test_a_function_that_was_imported_under_an_earlier_patch_works_and_is_served_again():
    with ag.patch():
        from torch_scatter import scatter
    x, index = torch.ones(3, 2), torch.tensor([0, 0, 1])
    assert scatter(x, index, 0).tolist() == [[2, 2], [1, 1]]
    assert ag.report().accelerated == 0
    with ag.patch(strict=True):
        assert scatter(x, index, 0).tolist() == [[2, 2], [1, 1]]
    assert ag.report().accelerated == 1


def test_a_held_function_is_pickled_after_the_patch_and_served_under_the_next():
    with ag.patch():
        from torch_scatter import scatter_mean
    assert pickle.loads(pickle.dumps(scatter_mean)) is scatter_mean
    with ag.patch(strict=True):
        assert scatter_mean(torch.tensor([1.0, 3]), torch.tensor([0, 0])).tolist() == [2]
    assert ag.report().accelerated == 1


def test_whoever_holds_the_module_that_failed_reaches_the_stand_in(installed):
    """As a thread does that has waited for another's import."""
    installed(__init__="import sys\nscatter = 1\nraise OSError(sys.modules[__name__])")
    ag.patch()
    spec = importlib.util.find_spec("torch_scatter")
    sys.modules[spec.name] = failed = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(failed)
    assert failed.scatter is importlib.import_module("torch_scatter").scatter


def test_one_that_fails_to_load_gives_way(installed):
    installed(__init__="from . import utils\nraise OSError('undefined symbol')", utils="left = 1")
    ag.patch()
    from torch_scatter import scatter_max, utils

    best, positions = scatter_max(torch.tensor([1, 5, 2, 7]), torch.tensor([0, 0, 2, 2]))
    assert (best.tolist(), positions.tolist()) == ([5, 0, 7], [1, 4, 3])
    assert sys.modules["torch_scatter.utils"] is utils and not hasattr(utils, "left")
    assert import_hook.failures["torch_scatter"] == "OSError: undefined symbol"


def test_an_empty_folder_of_that_name_is_no_package(installed):
    installed()
    ag.patch()
    assert importlib.import_module("torch_scatter").__name__ == EXTENSIONS["torch_scatter"]


@pytest.mark.parametrize("is_imported_first", [True, False])
def test_a_real_one_stays_and_is_served_where_it_is_recognised(installed, is_imported_first):
    installed(__init__=REAL)
    if is_imported_first:
        importlib.import_module("torch_scatter")
    with ag.patch(strict=True):
        real = importlib.import_module("torch_scatter")
        out = real.scatter_sum(torch.ones(3, 2), torch.tensor([0, 0, 1]), 0, dim_size=2)
        assert out.tolist() == [[2, 2], [1, 1]]
        assert (real.calls, ag.report().accelerated) == ([], 1)
        assert real.scatter_max(1, 2) == "theirs"
        assert "torch_scatter: scatter_max" in str(ag.report())
    real.scatter_sum(torch.ones(3, 2), torch.tensor([0, 0, 1]), 0, dim_size=2)
    assert real.calls == ["sum"]


@pytest.mark.filterwarnings("error:.*torch-")
@pytest.mark.parametrize("is_imported_meanwhile", [False, True])
def test_pyg_finds_no_extensions(tmp_path, monkeypatch, is_imported_meanwhile):
    name = importlib.import_module("torch_geometric.typing").__name__
    ag.patch()
    if is_imported_meanwhile:
        (tmp_path / "pyg_lib.py").write_text(MEANWHILE)  # which PyG tries first
        monkeypatch.syspath_prepend(tmp_path)
    else:
        for extension in EXTENSIONS:
            importlib.import_module(extension)
    monkeypatch.delitem(sys.modules, name)
    spec = importlib.util.find_spec(name)
    spec.loader.exec_module(typing := importlib.util.module_from_spec(spec))
    assert not (typing.WITH_TORCH_SCATTER or typing.WITH_TORCH_SPARSE or typing.WITH_PYG_LIB)
    assert import_hook.is_stand_in("torch_scatter")
