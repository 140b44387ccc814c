"""The layer norm's kernels compile with NVRTC, which needs no GPU, and keep rows in registers."""

import pytest

from cupy_kernels import runtime
from cupy_kernels.norms import norm_source

if reason := runtime.missing_requirement():
    pytest.skip(reason, allow_module_level=True)

from cupy_kernels.compiler import compile_source

_NO_LOCAL_MEMORY = ("--ptxas-options=--warn-on-local-memory-usage", "--ptxas-options=-Werror")


@pytest.mark.parametrize("is_backward", [False, True])
@pytest.mark.parametrize(
    ("capability", "dtype", "out_dtype", "width"),
    [
        (80, "float32", "float32", 1020),
        (90, "bfloat16", "float32", 128),
        (90, "float16", "float16", 1024),
        (80, "float64", "float64", 512),
    ],
)
def test_layer_norm_kernel(capability, dtype, out_dtype, width, is_backward):
    source = norm_source(dtype, out_dtype, width, is_backward)._replace(options=_NO_LOCAL_MEMORY)
    assert compile_source(source, capability).startswith(b"\x7fELF")
