"""A step may index by a mask that lasts, and read a number that it only returns."""

import sys

import pytest
import torch
import torch.nn.functional as F
from torch_geometric.nn import GCN

import adaptive_gnn as ag
from tests.replay.twins import CALLS, assert_twins, counts, repeat


def test_the_first_tutorial(kernels):
    def scenario(wrap):
        model = GCN(5, 8, 2, 3).to(kernels).double()
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
        x, y = torch.randn(20, 5).double().to(kernels), torch.randint(3, (20,)).to(kernels)
        edges, mask = torch.randint(20, (2, 70)).to(kernels), (torch.rand(20) < 0.5).to(kernels)

        @wrap
        def train():
            model.train()
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x, edges)[mask], y[mask])
            loss.backward()
            optimizer.step()
            return float(loss.detach())

        yield repeat(train, times=CALLS + 2), list(model.parameters())

    assert_twins(scenario, patched=True, tolerance=1e-9)
    assert ag.report().accelerated and not counts()["eager"]


def assigned(x, mask):
    out = x * 2
    out[mask] = x[mask].sin()
    return out


USES = {
    "rows": lambda x, mask: x[mask],
    "columns": lambda x, mask: x.t()[:, mask],
    "with an index": lambda x, mask: x[mask, 1],
    "assigned": assigned,
    "added": lambda x, mask: x.index_put((mask,), x[0], accumulate=True),
}


@pytest.mark.parametrize("name", USES)
def test_a_mask_is_checked_by_content(kernels, name):
    def scenario(wrap):
        x = torch.randn(9, 3).to(kernels).requires_grad_()
        masks = (torch.arange(18).view(9, 2) % 3 > 0).to(kernels)

        @wrap
        def step():
            out = USES[name](x, masks[:, 1])
            return out.detach(), torch.autograd.grad(out.square().sum(), x)

        yield repeat(step)
        masks.data[:4] ^= True
        yield repeat(step)

    assert_twins(scenario, captures=2)


def test_a_mask_that_selects_nothing_or_does_not_fit(kernels):
    x, none = torch.randn(4, 2).to(kernels), torch.zeros(4, dtype=torch.bool).to(kernels)
    assert_twins(lambda wrap: repeat(wrap(lambda: x[none].sum(0))))
    step = ag.replay(lambda: x[:3][none])
    for _ in range(CALLS):
        with pytest.raises(IndexError, match="shape of the mask"):
            step()


def test_a_number_of_another_type_is_assigned_by_a_mask(kernels):
    x, mask = torch.randn(4).to(kernels), torch.tensor([True, False] * 2).to(kernels)
    one = torch.tensor(1)
    assert_twins(lambda wrap: repeat(wrap(lambda: x.index_put((mask,), one))), None)


@pytest.mark.parametrize("kind", ["refilled", "new", "edited by the step"])
def test_a_mask_that_keeps_changing_runs_eagerly(kernels, kind):
    def scenario(wrap):
        x, mask = torch.randn(9).to(kernels), (torch.arange(9) % 3 > 0).to(kernels)
        step = wrap(lambda m: (x[m], m.logical_not_().sum() if kind.startswith("ed") else None))
        for _ in range(CALLS + 4):
            if kind == "refilled":
                mask.data.copy_(torch.rand(9) < 0.5)
            yield step((torch.rand(9) < 0.5).to(kernels) if kind == "new" else mask)

    assert_twins(scenario, 0)


def kept(x):
    total = x.sum().item()
    x.mul_(-2)
    return total


def inside_a_block(x):
    with torch.no_grad():
        return x.sum().item()


def branches(x):
    total = x.sum().item()
    return total if total > 0 else 0.5


def scaled(x):
    total = [x.sum().item()]
    return total[0] * 2


def handled(x):
    total = x.sum().item()
    try:
        return total, x.shape[1]
    except IndexError:
        return total * 2


def inner(x):
    return x.sum().item()


RETURNED = {
    "item": inner,
    "several": lambda x: (float(x[0]), [int(x[1] * 9), x.argmax().item()], x + 1, 2.5),
    "named": lambda x: {"loss": x.half().sum().item(), "count": float((x > 0).sum())},
    "kept": kept,
    **({"in a block": inside_a_block} if sys.version_info >= (3, 11) else {}),
    "decorated": torch.inference_mode()(inner),
}
USED = {
    "branches": branches,
    "scaled": scaled,
    "after an exception": handled,
    "multiplied": lambda x: float(x.sum()) * len(x),
    "key": lambda x: {x.argmax().item(): 1},
    "size": lambda x: torch.ones(x.argmax(), device=x.device),
    "added up": lambda x: sum(map(inner, [x, x])),
    "flag": lambda x: (x.sum() > 0).item(),
    "shadowed": eval("lambda x: float(x.argmax())", {"float": torch.arange}),
}


def reading(step, place):
    def scenario(wrap):
        replayed, x = wrap(step), torch.randn(5).to(place)
        for _ in range(CALLS):
            x.copy_(torch.randn(5))
            found = replayed(x)
            yield found, [type(n) is int for n in torch.utils._pytree.tree_leaves(found)]

    return scenario


@pytest.mark.parametrize("name", RETURNED)
def test_a_number_that_is_only_returned(place, name):
    assert_twins(reading(RETURNED[name], place))


@pytest.mark.parametrize("name", USED)
def test_a_number_that_is_used(place, name):
    if name == "key":
        step, x = ag.replay(USED[name]), torch.arange(3, device=place)
        assert repeat(step, x) == [{2: 1}] * CALLS and not counts()["captured"]
    else:
        assert_twins(reading(USED[name], place), 0, "a host read")
