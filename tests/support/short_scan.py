"""``patch()`` and ``unpatch()`` read every loaded module for PyG's functions, which takes longer
than most tests. This stands in for ``sys`` there, and hides the libraries that know no PyG."""

import sys
from functools import cache

UNRELATED = sys.stdlib_module_names | {
    *("torch", "numpy", "scipy", "sympy", "mpmath", "pandas", "pyarrow", "networkx", "matplotlib"),
    *("numba", "llvmlite", "cupy", "cupyx", "dgl", "hypothesis", "_pytest", "jinja2", "aiohttp"),
    *("adaptive_gnn", "adaptive_gnn_dgl", "cupy_kernels", "fsspec", "pygments", "pytest", "PIL"),
}
UNRELATED_PARTS = tuple(f"torch_geometric.{name}." for name in ("datasets", "io"))


@cache
def may_bind_pyg(name):
    return name.partition(".")[0] not in UNRELATED and not name.startswith(UNRELATED_PARTS)


class ShortScan:
    @property
    def modules(self):
        loaded = sys.modules.copy()
        return {name: loaded[name] for name in filter(may_bind_pyg, loaded)}

    def __getattr__(self, name):
        return getattr(sys, name)
