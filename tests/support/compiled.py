"""Compiles the same code under the patch, and compares it with stock eager code."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import adaptive_gnn as ag
from tests.support import oracle
from tests.support.patched import outputs_and_gradients

needs_custom_ops = pytest.mark.skipif(
    not hasattr(torch.Tag, "cudagraph_unsafe"), reason="this PyTorch compiles the stock program"
)


def compile_anew(function, backend="aot_eager", **options):
    """The compiled function, and a record of its ``frame_count`` and ``graphs``."""
    torch.compiler.reset()
    counter = CompileCounterWithBackend(backend)
    return torch.compile(function, backend=counter, **{"fullgraph": True, **options}), counter


def our_ops(graph):
    targets = [str(node.target) for node in graph.graph.nodes]
    return [target.split(".")[1] for target in targets if target.startswith("adaptive_gnn.")]


def assert_agrees(compiled, function, *inputs, strict=True, tolerance=None, accelerated=True):
    leaves = [t for t in torch.utils._pytree.tree_leaves(inputs) if isinstance(t, torch.Tensor)]
    leaves += function.parameters() if isinstance(function, torch.nn.Module) else []
    leaves = [leaf for leaf in dict.fromkeys(leaves) if leaf.requires_grad]
    expected = outputs_and_gradients(lambda: function(*inputs), leaves)
    ag.reset_report()
    with ag.patch(strict=strict):
        actual = outputs_and_gradients(lambda: compiled(*inputs), leaves)
    for a, b in zip(actual, expected, strict=True):
        assert (a.dtype, a.shape, a.device) == (b.dtype, b.shape, b.device)
        oracle.assert_close(a, b, tolerance)
    assert accelerated is None or (ag.report().accelerated > 0) == accelerated
