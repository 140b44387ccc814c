import pickle

import pytest
import torch
from torch_geometric.nn import Node2Vec

import adaptive_gnn as ag
from tests.support.distributions import assert_follows, walk_probabilities
from tests.support.loader_graphs import PINNED_TOO

WALKS = "node2vec walks"
EDGES = [(0, 1), (1, 0), (1, 2), (2, 0), (1, 3), (0, 3), (3, 1), (2, 1), (1, 4), (4, 1)]


def model(device="cpu", edges=EDGES, length=4, **options):
    return Node2Vec(torch.tensor(edges).t().to(device), 4, length, length, **options)


@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.25, 4.0), (3.0, 0.5)])
def test_second_order_bias(site, p, q):
    loader = model(site.home, p=p, q=q, walks_per_node=4000).loader(sampler=[0])
    ((walks, negatives),) = loader
    assert walks.device.type == negatives.device.type == site.device
    exact = walk_probabilities([(u, v, 1) for u, v in EDGES], 0, 3, p, q, reverse=True)
    assert_follows(list(map(tuple, walks.tolist())), exact)
    assert site.calls(WALKS) == 1


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@PINNED_TOO
def test_dead_ends_repeat_the_node_with_workers_too(site):
    loader = model(site.home, [(0, 1)], num_nodes=3, q=2.0).loader(batch_size=2, num_workers=1)
    assert [walks.tolist() for walks, _ in loader] == [[[0, 1, 1, 1], [1] * 4], [[2] * 4]]
    assert site.calls(WALKS) == 2


def test_int32_ids_whose_products_overflow(host):
    cycle = torch.tensor([[0, 70_000, 40_000], [70_000, 40_000, 0]], dtype=torch.int32)
    walks = Node2Vec(cycle, 1, 4, 4).pos_sample(torch.tensor([0]))
    assert walks.tolist() == [[0, 70_000, 40_000, 0]]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_model_outlives_the_patch_and_can_be_pickled_and_scripted():
    with ag.patch(strict=True):
        made = model(edges=[(0, 1), (1, 2), (2, 0)])
    for twin in (made, pickle.loads(pickle.dumps(made)), torch.jit.script(made)):
        assert twin.sample(torch.tensor([1]))[0].tolist() == [[1, 2, 0, 1]]
    assert ag.report().accelerated == 3
