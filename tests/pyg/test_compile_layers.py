"""Every convolution of PyG stays right under ``torch.compile``."""

import pytest
import torch
from torch_geometric.nn import conv

import adaptive_gnn as ag
from tests.pyg.test_layers import BUILT, FUSED, inputs_on
from tests.support.compiled import assert_agrees, compile_anew, needs_custom_ops

pytestmark = [needs_custom_ops, pytest.mark.gpu]
ON_OUR_KERNELS = {"GINEConv", "GraphConv", "LEConv", "ResGatedGraphConv", "SimpleConv"}


@pytest.mark.parametrize("name", sorted({*FUSED, *BUILT} - {"MeshCNNConv"}))
def test_layer(name, device="cuda"):
    args, kwargs, names = (FUSED | BUILT)[name]
    layer = getattr(conv, name)(*args, **kwargs).to(device, torch.float64).eval()
    given = inputs_on(device, torch.float64)
    inputs = [getattr(given, key) for key in names.split()]
    compiled, _ = compile_anew(layer, fullgraph=False)
    assert_agrees(compiled, layer, *inputs, tolerance=1e-8, accelerated=None)
    assert ag.report().accelerated > 0 or name not in ON_OUR_KERNELS
