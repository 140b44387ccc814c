import random
import warnings
from pathlib import Path
from statistics import geometric_mean

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.device import devices
from adaptive_gnn.planning.selector import records
from adaptive_gnn.sampling import methods
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.methods import Method, by_rule, choose_method
from adaptive_gnn.sampling.selection import choice
from adaptive_gnn.sampling.selection.model import Model, read_model, write_model
from adaptive_gnn.sampling.weights import Weights
from benchmarks.sampling import report, timings, training
from tests.support.planted import GPU
from tests.support.planted_methods import SKEWED, measurement, problem
from tests.support.sampling import lumpy_graph, lumpy_weights, on_cpu_kernels
from tests.support.simulated_gpu import simulated_gpu
from tests.support.simulated_sampling import simulated_sampling


@pytest.fixture(scope="module")
def model():
    rng = random.Random(0)
    return training.train([measurement(rng, number) for number in range(300)])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(choice, "SHIPPED_FOLDER", tmp_path / "models")
    monkeypatch.setattr(devices, "describe", lambda index: GPU)
    caches = choice.for_gpu, methods.selector_for
    for cache in caches:
        cache.cache_clear()
    yield choice.SHIPPED_FOLDER
    for cache in caches:
        cache.cache_clear()


@pytest.fixture
def shipped(folder, model):
    write_model(folder / "sm_89.model", model, [GPU.name])
    write_model(folder / "sm_70.model", Model({}), [GPU.name])
    return folder / "sm_89.model"


@pytest.mark.parametrize(
    ("posed", "expected"),
    [
        (problem(100, None), ("floyd", "block")),
        (problem(10**5, None), ("floyd", "thread")),
        (problem(100), ("rejection", "block")),
        (problem(100, uses=0), ("rejection", "block")),
        (problem(10**5, SKEWED), ("reservoir", "thread")),
        (problem(10**5, SKEWED, uses=10**6), ("inverse", "thread")),
        (problem(10**5, SKEWED, walk=True, uses=200), ("inverse", "thread")),
        (problem(100, pinned=True), ("alias", "block")),
        (problem(100, walk=True, pinned=True), ("alias", "thread")),
    ],
)
def test_the_nearest_model_finds_the_planted_winner(shipped, posed, expected):
    assert choose_method(posed) == expected
    assert choose_method(posed._replace(has_buckets=True)) == expected


def test_the_model_in_the_package_comes_close_to_the_best_on_cases_it_has_not_seen():
    model = read_model(Path(choice.__file__).parent / "models" / "sm_90.model")
    cases = timings.read(Path(timings.__file__).with_name("sm_90.evaluation.xz"))[::12]
    assert geometric_mean(report.ratios(case, model)["model"] for case in cases) < 1.1


def test_what_was_never_timed_goes_to_the_rule(shipped):
    unknown = problem(100, None)._replace(weighted=True)
    for posed in (unknown, problem(on_host=True), problem(100, fanout=-1, replace=True)):
        assert choose_method(posed) == by_rule(posed)


def test_empty_problems_get_a_valid_method(shipped):
    posed = problem(0, edges=0, fanout=0, max_degree=0)
    assert choose_method(posed) in methods.valid_methods(posed)


def test_a_similar_problem_is_not_scored_again(shipped, monkeypatch):
    first = choose_method(problem(1030))
    monkeypatch.setattr(Model, "best", lambda *arguments: Method("scored"))
    assert choose_method(problem(1100)) == first
    assert choose_method(problem(4000)) == Method("scored")


@pytest.mark.filterwarnings("error")
def test_without_a_model_the_rule_decides_silently():
    assert choose_method(problem(100)) == by_rule(problem(100)) == ("reservoir", "warp")


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:-40],
        lambda text: records.encode([]),
        lambda text: records.encode(records.decode(text) | {"version": 0}),
        lambda text: records.encode(records.decode(text) | {"trees": {"walk": [[[0]] * 5]}}),
    ],
)
def test_a_damaged_model_warns_once(shipped, damage):
    shipped.write_bytes(damage(shipped.read_bytes()))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert all(choose_method(p) == by_rule(p) for p in (problem(), problem(9, device=1)))
    assert len(caught) == 1 and "ignores the sampling model" in str(caught[0].message)


def test_a_model_does_not_change_a_seeded_sample(shipped, cuda_backend):
    def sample(device):
        arguments = lumpy_graph(device), torch.arange(9, device=device), 3
        return ag.sampling.sample_neighbors(*arguments, weights=lumpy_weights(device), seed=1)

    assert sample(cuda_backend).edge_ids.tolist() == on_cpu_kernels(sample).edge_ids.tolist()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([3.0] * 4, (1, 0, 1)),
        ([1e-300, 0.0, 0.0, 0.0], (0.25, 0, 4)),
        ([2.0**1023, 2.0**1015] * 2, (1, 4, 2)),
        ([0.0] * 4, (0, 0, 256)),
    ],
)
def test_the_profile_of_weights(values, expected):
    lists = Adjacency.of(lumpy_graph("cpu"), "in")
    assert Weights(lists, torch.tensor(values * 225, dtype=torch.float64)).profile == expected


def test_the_profile_comes_with_the_wait_for_validation():
    with simulated_gpu() as gpu, simulated_sampling(gpu):
        lists, values = Adjacency.of(lumpy_graph("cuda"), "in"), lumpy_weights("cuda")
        gpu.waits.clear()
        assert 0.6 < Weights(lists, values).profile.drawable < 0.9
        assert len(gpu.waits) == 1
