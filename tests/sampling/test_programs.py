import numpy as np
import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.sampling import ProgramSampler
from tests.support.programs import NAMES, assert_same_blocks, inputs_of, sampler_of
from tests.support.sampling import NODES, lumpy_edges, lumpy_graph, lumpy_weights


@pytest.mark.parametrize("name", NAMES)
def test_blocks_are_chained_and_hold_edges_of_the_graph(device, name):
    (src, dst), sampler = lumpy_edges(device), sampler_of(name, device)
    batches = list(sampler)
    assert len(batches) == len(sampler) == 4
    assert [b[-1].node_ids[: b[-1].num_dst].tolist() for b in batches[::3]] == [[0, 5, 5, 59], [2]]
    for outer, inner in batches:
        assert torch.equal(outer.node_ids[: outer.num_dst], inner.node_ids)
        for block in (outer, inner):
            ends = torch.stack([src[block.edge_ids], dst[block.edge_ids]])
            assert torch.equal(block.node_ids[block.edge_index], ends)
            nodes, num_dst = block.node_ids.tolist(), block.num_dst
            reached = [u for u in dict.fromkeys(ends[0].tolist()) if u not in nodes[:num_dst]]
            assert nodes[num_dst:] == reached
            assert block.weights.shape == block.edge_ids.shape and block.weights.isfinite().all()
            assert (block.graph().num_src, block.graph().num_dst) == (len(nodes), num_dst)


@pytest.mark.parametrize("name", NAMES)
def test_no_seeds_and_no_edges(device, name):
    sampler = sampler_of(name, device)
    for ids in ([], [59, 58]):
        for block in sampler.sample(torch.tensor(ids, dtype=torch.int64, device=device)):
            assert block.node_ids.tolist() == ids
            assert block.edge_index.shape == (2, 0) and block.weights.shape == (0,)


@pytest.mark.parametrize("name", ["graphsage", "labor", "fastgcn", "ladies", "ladies-unbiased"])
def test_a_size_of_0_takes_nothing_and_one_of_minus_1_all(device, name):
    seeds = torch.tensor([1, 2], device=device)
    none, every = ProgramSampler(lumpy_graph(device), seeds, name, [-1, 0]).sample(seeds)
    kept = seeds if "ladies" in name else seeds[:0]
    assert torch.equal(none.node_ids[none.edge_index[0]].unique(), kept)
    assert len(every.edge_ids) == torch.isin(lumpy_edges(device)[1], seeds).sum()
    assert name == "ladies" or (every.weights == 1).all()


def sums(values, index):
    return values.new_zeros(NODES).index_add_(0, index, values)[index]


FORMULAS = {
    "per source": (
        lambda m, x, e: m / (m + 1).sum("src"),
        lambda a, u, v, x, e: a / sums(a + 1, u),
    ),
    "mean": (
        lambda m, x, e: np.float32(1) * m - m.mean("dst"),
        lambda a, u, v, x, e: a - sums(a, v) / sums(a**0, v),
    ),
    "layer": (
        lambda m, x, e: m.src(x[:, 0]).sum("layer") * m / m.max("layer") + m.count("layer"),
        lambda a, u, v, x, e: x[u.unique(), 0].sum() * a / a.max() + len(a),
    ),
    "features": (
        lambda m, x, e: (m * (m.src(x) - m.dst(x)).tanh()) @ x[:3].t() + x[0, :3],
        lambda a, u, v, x, e: (a[:, None] * (x[u] - x[v]).tanh()) @ x[:3].t() + x[0, :3],
    ),
    "conditions": (
        lambda m, x, e: torch.where((m.edges(e) > 0) & ~(m > 0.5), 2**m, -m).clamp(max=m.edges(e)),
        lambda a, u, v, x, e: torch.where((e > 0) & ~(a > 0.5), 2**a, -a).clamp(max=e),
    ),
    "method": (
        lambda m, x, e: m.where(m.edges(e) < 0, 1 - m.src(x).dot(m.dst(x))),
        lambda a, u, v, x, e: a.where(e < 0, 1 - (x[u] * x[v]).sum(1)),
    ),
}


@pytest.mark.parametrize("inputs", ["constants", "parameters"])
@pytest.mark.parametrize("formula", FORMULAS)
def test_values_equal_plain_pytorch_in_each_mini_batch(device, formula, inputs):
    (src, dst), weights = lumpy_edges(device), lumpy_weights(device).double()
    x, e = torch.randn(NODES, 4).double().to(device), torch.randn(900).double().to(device)
    traced, plain = FORMULAS[formula]
    sampler = ProgramSampler(
        lumpy_graph(device),
        torch.arange(20, device=device),
        lambda A, frontier, size, x, e: traced(A[:, frontier], x, e),
        [0],
        5,
        weights=weights,
        **{inputs: {"x": x, "e": e}},
    )
    for (block,) in sampler:
        ids = block.edge_ids
        assert len(ids) == torch.isin(dst, block.node_ids[:5]).sum()
        torch.testing.assert_close(
            block.weights, plain(weights[ids], src[ids], dst[ids], x, e[ids])
        )


def scaled(A, frontier, size, w):
    return (A * A.edges(w * 2).exp())[:, frontier].select_neighbors(size, A.edges(w) > 0)


def test_each_mini_batch_sees_the_parameters_as_they_are(device):
    given = {"w": torch.nn.Parameter(torch.ones(900, device=device))}
    seeds = torch.zeros(4, dtype=torch.int64, device=device)
    batches = iter(ProgramSampler(lumpy_graph(device), seeds, scaled, [5], 1, parameters=given))
    for value in (1.0, 0.5):
        given["w"].data.fill_(value)  # as a fused optimiser does, without a new version
        assert next(batches)[0].weights.log().tolist() == pytest.approx([2 * value] * 5)
    given["w"] = -given["w"]
    assert len(next(batches)[0].edge_ids) == 0
    given["w"] = given["w"][:5]
    with pytest.raises(ValueError, match="were traced as"):
        next(batches)


def test_constants_and_weights_are_copied_and_results_are_the_users(device):
    given, weights = inputs_of("wasteful", device), lumpy_weights(device)
    sampler = sampler_of("wasteful", device, constants=given, weights=weights)
    for tensor in (weights, *given.values()):
        tensor.zero_()
    for blocks in sampler:
        for block in blocks:
            for tensor in (block.node_ids, block.edge_index, block.edge_ids, block.weights):
                tensor.zero_()
    sampler.epoch = 0
    assert_same_blocks(list(sampler), list(sampler_of("wasteful", device)))


def test_epochs_differ_and_cover_the_seeds(device):
    sampler = sampler_of("ladies", device, shuffle=True, drop_last=True)
    first, second = ([b[-1].node_ids[:4].tolist() for b in sampler] for _ in range(2))
    assert len(first) == len(sampler) == 3 and first != second


def test_a_sampler_made_in_inference_mode_trains(device):
    given = {key: value.requires_grad_() for key, value in inputs_of("pass", device).items()}
    with torch.inference_mode():
        sampler = sampler_of("pass", device, inputs="parameters", parameters=given)
    next(iter(sampler))[0].weights.log().sum().backward()
    assert given["w"].grad.abs().sum() > 0


OUTSIDE = torch.ones(3)
UNSUPPORTED = ag.Unsupported


@pytest.mark.parametrize(
    ("program", "error", "message"),
    [
        (lambda A, f, m, x: m if m.sum("layer") > 0 else -m, UNSUPPORTED, "`if`"),
        (lambda A, f, m, x: m * len(f), UNSUPPORTED, "`len`"),
        (lambda A, f, m, x: m * float(x.sum()), UNSUPPORTED, "`float`"),
        (lambda A, f, m, x: [v for v in f if v], UNSUPPORTED, "`for`"),
        (lambda A, f, m, x: m * x.shape[0], UNSUPPORTED, "attribute 'shape'"),
        (lambda A, f, m, x: m * OUTSIDE, UNSUPPORTED, "tensor of its own"),
        (lambda A, f, m, x: m * OUTSIDE.sum().item(), UNSUPPORTED, "tensor of its own"),
        (lambda A, f, m, x: m * torch.rand(()), UNSUPPORTED, "matrix.random"),
        (lambda A, f, m, x: torch.rand_like(m), UNSUPPORTED, "rand_like is not among"),
        (lambda A, f, m, x: m.cumsum(0), UNSUPPORTED, "cumsum is not among"),
        (lambda A, f, m, x: m * x.mul_(2).sum(), UNSUPPORTED, "mul_ is not among"),
        (lambda A, f, m, x: torch.nn.functional.relu(m, True), UNSUPPORTED, "in place"),
        (lambda A, f, m, x: m.__setitem__(0, 1), UNSUPPORTED, "assigns"),
        (lambda A, f, m, x: m * x[f], UNSUPPORTED, "frontier serves only"),
        (lambda A, f, m, x: m * x[:, 0], ValueError, r"shape \[60\]: attach"),
        (lambda A, f, m, x: m.edges(x), ValueError, "900 rows"),
        (lambda A, f, m, x: m.sum(0), ValueError, "per must be one of"),
        (lambda A, f, m, x: A[f], ValueError, r"A\[:, frontier\]"),
        (lambda A, f, m, x: m[m], TypeError, "bool"),
        (lambda A, f, m, x: A.select_neighbors(1), ValueError, "frontier's columns"),
        (lambda A, f, m, x: m.select_layer(1, m), ValueError, "per source, got one per edge"),
        (lambda A, f, m, x: m.select_layer(1, x[:, 0]), TypeError, "attach"),
        (lambda A, f, m, x: m.select_neighbors(1, m.src(x)), ValueError, "one number per edge"),
        (lambda A, f, m, x: m.select_neighbors(1, -m), ValueError, "not negative"),
        (lambda A, f, m, x: m.select_layer(1, m.sum("src") / 0), ValueError, "finite"),
        (
            lambda A, f, m, x: m.select_layer(1, m.src(x[:, 0]), replace=True),
            ValueError,
            "negative",
        ),
        (lambda A, f, m, x: m.select_neighbors(1) * m.select_neighbors(1), ValueError, "its own"),
        (lambda A, f, m, x: m.select_neighbors(1).importance(), ValueError, "select_layer"),
        (lambda A, f, m, x: A, TypeError, "must return"),
        (lambda A, f, m, x: m.sum("src"), TypeError, "must return"),
        (lambda A, f, m, x: None, TypeError, "must return"),
    ],
)
def test_a_faulty_program_gets_a_clear_error(program, error, message):
    with pytest.raises(error, match=message):
        seeds, given = torch.arange(4), {"x": torch.randn(NODES, 3)}

        def whole(A, frontier, size, x):
            return program(A, frontier, A[:, frontier], x)

        list(ProgramSampler(lumpy_graph("cpu"), seeds, whole, [2], constants=given))


LEARNED = torch.ones(900, requires_grad=True)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"seeds": torch.tensor([NODES])}, IndexError, "seeds holds the id 60"),
        ({"program": "ladys"}, ValueError, "one of graphsage"),
        ({"program": "pass"}, TypeError, "missing a required.*'x'"),
        ({"sizes": []}, ValueError, "at least one"),
        ({"sizes": 3}, TypeError, "sizes must list"),
        ({"weights": -torch.ones(900)}, ValueError, "not negative"),
        ({"weights": LEARNED}, ValueError, "pass it in parameters"),
        ({"constants": {"w": LEARNED}}, ValueError, "pass it in parameters"),
        ({"constants": {"w": 3}}, TypeError, "dense tensor"),
        ({"constants": {"w": OUTSIDE}, "parameters": {"w": OUTSIDE}}, ValueError, "both"),
        ({"parameters": {"w": OUTSIDE.to("meta")}}, ValueError, "is on meta"),
        ({"parameters": {"w": LEARNED}, "group_size": 2}, ValueError, "would not see"),
        ({"g": ag.Graph.from_edges(*lumpy_edges(), 60, 70)}, ValueError, "square"),
    ],
)
def test_bad_arguments(options, error, message):
    good = {"g": lumpy_graph("cpu"), "seeds": torch.arange(4), "program": "ladies", "sizes": [2]}
    with pytest.raises(error, match=message):
        ProgramSampler(**good | options)
