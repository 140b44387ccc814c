"""``patch()`` and ``unpatch()`` read every loaded module for PyG's functions, which takes longer
than most tests. This stands in for ``sys`` there, and hides the libraries that know no PyG."""

import sys
from functools import cache

UNRELATED = sys.stdlib_module_names | {
    *("torch", "numpy", "scipy", "sympy", "mpmath", "pandas", "pyarrow", "networkx", "matplotlib"),
    *("numba", "llvmlite", "cupy", "cupyx", "dgl", "hypothesis", "_pytest", "jinja2", "aiohttp"),
}


@cache
def may_bind_pyg(name):
    return name.partition(".")[0] not in UNRELATED


class ShortScan:
    @property
    def modules(self):
        return {name: module for name, module in sys.modules.copy().items() if may_bind_pyg(name)}

    def __getattr__(self, name):
        return getattr(sys, name)
