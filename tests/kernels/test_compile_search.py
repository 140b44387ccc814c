"""The kernels for point clouds compile with NVRTC, and keep their candidates in registers."""

import pytest

from cupy_kernels import runtime
from cupy_kernels.search import search_source

if reason := runtime.missing_requirement():
    pytest.skip(reason, allow_module_level=True)

from cupy_kernels.compiler import compile_source

_NO_LOCAL_MEMORY = ("--ptxas-options=--warn-on-local-memory-usage", "--ptxas-options=-Werror")


@pytest.mark.parametrize(
    ("capability", "settings"),
    [
        (90, ("search_tiles", "float32", 16, False, 1)),
        (80, ("search_tiles", "float64", 4, True, 1)),
        (90, ("search_cells", "float32", 3, True, 2, 3)),
        (75, ("search_cells", "float64", 8, False, 4, 2)),
        (90, ("sort_points", "float32", 3)),
        (80, ("bound_cells", "float64", 2)),
        (90, ("list_neighbours",)),
        (90, ("pick_farthest", "float32", 3, False, 1, 1, 32)),
        (80, ("pick_farthest", "float64", 64)),
        (80, ("match_nodes",)),
    ],
)
def test_search_kernel(capability, settings):
    source = search_source(*settings)._replace(options=_NO_LOCAL_MEMORY)
    assert compile_source(source, capability).startswith(b"\x7fELF")
