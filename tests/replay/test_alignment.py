import pytest
import torch
import torch_geometric.nn as gnn

from adaptive_gnn.ops import alignment
from adaptive_gnn.planning import policy
from tests.replay.twins import assert_twins, repeat, sgd
from tests.support.patched import NUM_NODES, edge_index


@pytest.fixture
def padded(monkeypatch):
    """The widths of what is padded, with TF32 on."""
    widths, pad = [], alignment.pad
    monkeypatch.setattr(policy, "PADDED_SIDE", 4)
    monkeypatch.setattr(alignment, "pad", lambda x, by: widths.append(x.shape[1]) or pad(x, by))
    torch.backends.cuda.matmul.allow_tf32 = True
    yield widths
    torch.backends.cuda.matmul.allow_tf32 = False


def test_a_padded_step_sees_edits_and_has_stocks_gradients(kernels, padded):
    def scenario(wrap):
        layer, edges = gnn.GCNConv(7, 4).to(kernels), edge_index().to(kernels)
        x = torch.randn(NUM_NODES, 7).to(kernels).requires_grad_()
        optimizer = sgd([x, *layer.parameters()])

        def step():
            optimizer.zero_grad()
            layer(x, edges).sin().mean().backward()
            optimizer.step()
            return x.grad, layer.lin.weight.grad

        yield repeat(wrap(step))
        yield x.detach(), layer.lin.weight.detach()

    assert_twins(scenario, patched=True, tolerance=1e-2 if kernels == "cuda" else 1e-4)
    assert set(padded) == {7}


@pytest.mark.parametrize(
    ("inputs", "outputs", "dtype", "tf32", "expected"),
    [
        (5, 4, torch.float32, True, 8),
        (8, 4, torch.float32, True, 8),
        (5, 3, torch.float32, True, 5),
        (5, 4, torch.float64, True, 5),
        (5, 4, torch.float32, False, 5),
    ],
)
def test_only_what_gains_is_padded(kernels, padded, inputs, outputs, dtype, tf32, expected):
    torch.backends.cuda.matmul.allow_tf32 = tf32
    x, weight = (torch.randint(9, (rows, inputs)).to(kernels, dtype) for rows in (6, outputs))
    left, right = alignment.aligned(x, weight)
    assert left.shape[1] == expected
    assert torch.equal(left @ right.T, x @ weight.T)


def test_operands_that_do_not_fit_are_left_for_pytorch_to_refuse(kernels, padded):
    x, weight = torch.ones(6, 5, device=kernels), torch.ones(4, 6, device=kernels)
    assert [tensor.shape[1] for tensor in alignment.aligned(x, weight)] == [5, 6]
