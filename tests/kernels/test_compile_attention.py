"""The attention kernels compile with NVRTC, which needs no GPU."""

import pytest
import torch

from adaptive_gnn.ir import passes as lowering
from adaptive_gnn.planning import attention_rule
from cupy_kernels import runtime
from cupy_kernels.attention import pass_source, projection_source
from tests.support.attention import Case, shaped

if reason := runtime.missing_requirement():
    pytest.skip(reason, allow_module_level=True)

from cupy_kernels.compiler import compile_source


@pytest.mark.parametrize(
    ("capability", "name", "dtype", "index"),
    [(80, "gat edges", "float64", "int64"), (90, "odd", "float16", "int32")],
)
def test_attention_kernels(capability, name, dtype, index):
    case = Case(name, 3, 6, "cpu")
    tensors = [tensor.to(getattr(torch, dtype)) for tensor in case.inputs]
    op = shaped(case.form, tensors, tensors[0].dtype, dropout=0.5)
    layout = attention_rule.cover(3, 6, op.dtype.itemsize)._replace(split=2, unroll=1)
    passes = [
        lowering.lower(op, kind, (True,) * len(tensors)) for kind in ("destination", "source")
    ]
    sources = [
        pass_source(p, layout, index, True) for p in (lowering.lower(op, "forward"), *passes)
    ]
    if name == "gat edges":
        kinds = ("forward", "destination")
        walks = [lowering.lower(op, kind, (True, True, True, False), True) for kind in kinds]
        sources += [pass_source(p, layout, index, True) for p in walks]
    real = passes[0].real
    sources += [projection_source(layout, 2, dtype, real, real, back) for back in (False, True)]
    for source in sources:
        binary = compile_source(source, capability)
        assert binary.startswith(b"\x7fELF")
        assert source.name.encode() in binary
