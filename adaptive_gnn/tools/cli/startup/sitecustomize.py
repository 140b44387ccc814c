"""Runs as each interpreter starts below ``adaptive-gnn run``, which puts it on ``PYTHONPATH``.

It hands over to the ``sitecustomize`` that it hides, and turns the patch on if and when PyG, DGL
or an extension is imported. Any Python may run it, so it has no annotations and imports nothing
new.
"""
# mypy: allow-untyped-defs

import os
import sys

_FRAMEWORKS = ("torch_geometric", "dgl")
_EXTENSIONS = ("torch_scatter", "torch_sparse", "torch_cluster", "torch_spline_conv")
_SETTINGS = os.environ.get("ADAPTIVE_GNN_RUN", "").split("\n")
"""The parent's environment, its release of Python, the options, and where it found us."""


def _join():
    if _finder in sys.meta_path:
        sys.meta_path.remove(_finder)
    sys.path.extend(root for root in _SETTINGS[3:] if root not in sys.path)
    from adaptive_gnn.tools.cli.child_processes import join_run

    join_run(_SETTINGS[2])


class _Loader:
    def __init__(self, loader):
        self._loader = loader

    def __getattr__(self, name):
        return getattr(self._loader, name)

    def create_module(self, spec):
        """The framework is not in ``sys.modules`` yet, and DGL needs the patch in order to load."""
        _join()
        return self._loader.create_module(spec)

    def exec_module(self, module):
        from adaptive_gnn import patching

        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        patching.install(module.__name__)


class _Again:
    """Starts the import anew under the patch, which decides whether the real package is used."""

    def create_module(self, spec):
        _join()

    def exec_module(self, module):
        del sys.modules[module.__name__]
        found = __import__(module.__name__)
        module.__getattr__ = lambda name: getattr(found, name)  # for a thread that has waited


class _Finder:
    def find_spec(self, name, path=None, target=None):
        if name in _EXTENSIONS:
            from importlib.machinery import ModuleSpec, PathFinder

            origin = getattr(PathFinder.find_spec(name), "origin", None)
            return ModuleSpec(name, _Again(), origin=origin or __file__)
        if name in _FRAMEWORKS:
            for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
                spec = hasattr(finder, "find_spec") and finder.find_spec(name, path, target)
                if spec:
                    spec.loader = spec.loader and _Loader(spec.loader)
                    return spec
        return None


_finder = _Finder()
if _SETTINGS[:2] == [sys.prefix, str(sys.hexversion)]:
    sys.meta_path.insert(0, _finder)

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _here]
_this_module = sys.modules.pop(__name__)
# Where there is no other, `site` takes the ImportError as it always does.
__import__(__name__)
