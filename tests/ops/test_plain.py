import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.backends.plain import can_replace_kernel
from adaptive_gnn.ir.operator import Operand, describe
from adaptive_gnn.ir.reducers import BY_NAME, MAX
from adaptive_gnn.planning import planner
from tests.support import oracle

PRODUCT = ("mul", ("load", 0), ("load", 1))
OPERANDS = (Operand("u", (2, 3), torch.float64), Operand("e", (2, 1), torch.float64))


@pytest.mark.parametrize(
    ("target", "reduce", "out_shape", "ties"),
    [
        ("v", "mean", (2, 3), "none"),
        ("u", "sum", (2, 3), "none"),
        ("v", "max", (2, 3), "share"),
        ("v", "min", (2, 3), "first"),
        ("e", "none", (2, 1), "none"),
    ],
)
def test_it_gives_what_the_kernel_does(target, reduce, out_shape, ties):
    g = ag.Graph.from_edges(*oracle.awkward_edges(), 23)
    tensors = [torch.randn(23, 2, 3).double().round(), torch.randn(g.num_edges, 2, 1).double()]
    tensors[1].round_()[5] = torch.nan
    op = describe(
        PRODUCT, OPERANDS, (2, 3), target, BY_NAME[reduce], out_shape, torch.float64, ties
    )
    assert can_replace_kernel(op)
    expected = planner.execute(op, g, tensors, (), None)
    torch.testing.assert_close(planner.execute_plain(op, g, tensors, ()), expected, equal_nan=True)


def test_it_does_not_compare_functions_with_a_kernels():
    op = describe(("exp", PRODUCT), OPERANDS, (2, 3), "v", MAX, (2, 3), torch.float64, "share")
    assert not can_replace_kernel(op)
    assert not can_replace_kernel(op.gradients(torch.int32)[0].operator)
