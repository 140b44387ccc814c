"""On a simulated GPU, where mixing devices raises and waits are counted."""

import pytest
import torch

from adaptive_gnn import sampling
from tests.support.programs import NAMES, assert_same_blocks, sampler_of
from tests.support.sampling import lumpy_graph, lumpy_weights
from tests.support.simulated_gpu import simulated_gpu, tensors_in
from tests.support.simulated_sampling import simulated_sampling


@pytest.fixture
def gpu():
    with simulated_gpu() as simulation, simulated_sampling(simulation):
        yield simulation


@pytest.mark.parametrize("name", NAMES)
def test_programs_stay_on_the_device(gpu, name):
    batches = list(sampler_of(name, "cuda"))
    assert all(tensor.is_cuda for tensor in tensors_in(batches))
    assert_same_blocks(batches, list(sampler_of(name, "cuda", ())))


@pytest.mark.parametrize(("name", "most"), [("graphsage", 3), ("fastgcn", 7), ("ladies", 7)])
def test_waits_for_each_layer_do_not_grow_with_the_group(gpu, name, most):
    sampler = sampler_of(name, "cuda", group_size=4)
    list(sampler)
    gpu.waits.clear()
    uploads = gpu.uploads
    assert len(list(sampler)) == 4
    assert len(gpu.waits) <= 2 * most and gpu.uploads == uploads, gpu.waits


def test_algorithms_stay_on_the_device(gpu):
    g, weights, ids = lumpy_graph("cuda"), lumpy_weights("cuda"), torch.arange(9, device="cuda")
    results = [
        sampling.sample_labor(g, ids, 2, weights=weights, iterations=2),
        sampling.sample_visited(g, ids, 2, num_walks=3, length=2, stop_prob=0.5),
        sampling.sample_shadow(g, ids, [2, 2], weights=weights),
        sampling.sample_negatives(g, ids, weights=weights[:60], exclude_self=True),
        sampling.TemporalSampler(g, weights).sample(ids, weights[:9], 2),
        *(list(sampling.SaintSampler(g, kind, 50, 1)) for kind in ("node", "edge", "walk")),
    ]
    assert all(tensor.is_cuda for tensor in tensors_in(results))
