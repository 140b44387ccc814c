import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.sampling.programs import columns, frames
from adaptive_gnn.sampling.programs.plan import PASSES
from tests.support.programs import NAMES, assert_same_blocks, inputs_of, sampler_of
from tests.support.sampling import lumpy_edges, on_cpu_kernels


def without(name):
    return [other for other in PASSES if other != name]


def per_group(sampler):
    return sampler.explain().partition("for each group")[2]


@pytest.mark.parametrize("step", PASSES)
@pytest.mark.parametrize("name", NAMES)
def test_a_pass_keeps_the_result(device, name, step):
    expected = list(sampler_of(name, device, ()))
    assert_same_blocks(list(sampler_of(name, device, [step])), expected)
    assert_same_blocks(list(sampler_of(name, device, without(step))), expected)


@pytest.mark.parametrize("name", ["graphsage-weighted", "fastgcn-paper", "ladies", "labor"])
def test_the_cuda_kernels_give_the_cpus_blocks(cuda_backend, name):
    expected = on_cpu_kernels(lambda cpu: list(sampler_of(name, cpu, ())))
    assert_same_blocks(list(sampler_of(name, cuda_backend)), expected)


@pytest.mark.parametrize("name", NAMES)
def test_the_group_size_does_not_change_the_blocks(device, name):
    expected = list(sampler_of(name, device, group_size=1))
    for size in (3, None):
        assert_same_blocks(list(sampler_of(name, device, group_size=size)), expected)


@pytest.mark.parametrize("name", ["as-gcn", "pass", "wasteful"])
def test_the_passes_keep_the_gradients(device, name):
    def gradients(passes):
        given = {key: value.requires_grad_() for key, value in inputs_of(name, device).items()}
        sampler = sampler_of(name, device, passes, "parameters", parameters=given)
        loss = sum(block.weights.square().sum() for blocks in sampler for block in blocks)
        return torch.autograd.grad(loss, list(given.values()))

    for got, expected in zip(gradients(PASSES), gradients(()), strict=True):
        assert expected.abs().max() > 0
        torch.testing.assert_close(
            got, expected, rtol=1e-3, atol=1e-4 * float(expected.abs().max())
        )


def test_dead_work_is_removed():
    assert "replace=False [reservoir]" in sampler_of("wasteful", "cpu", without("dead")).explain()
    assert "replace=False [reservoir]" not in sampler_of("wasteful", "cpu").explain()


def test_repeated_work_is_merged_within_and_across_layers():
    assert sampler_of("wasteful", "cpu", without("repeats")).explain().count("exp(") == 4
    assert sampler_of("wasteful", "cpu").explain().count("exp(") == 1


def test_two_equal_draws_are_not_merged():
    def program(A, frontier, size):
        sub = A[:, frontier]
        return sub.random() - sub.random()

    g = ag.Graph.from_edges(*lumpy_edges())
    (block,) = ag.sampling.ProgramSampler(g, torch.tensor([0]), program, [1]).sample(
        torch.tensor([0])
    )
    assert block.weights.abs().min() > 0


def test_only_work_on_copies_is_hoisted():
    assert "pow(" in per_group(sampler_of("ladies", "cpu", without("hoist")))
    assert "pow(" not in per_group(sampler_of("ladies", "cpu"))
    assert "matmul(" not in per_group(sampler_of("pass", "cpu"))
    assert "matmul(" in per_group(sampler_of("pass", "cpu", inputs="parameters"))


@pytest.mark.parametrize("name", ["graphsage", "graphsage-weighted", "fastgcn", "ladies", "as-gcn"])
def test_a_fused_program_builds_no_submatrix(monkeypatch, name):
    fanouts, pick = [], columns.pick
    monkeypatch.setattr(columns, "pick", lambda *args: fanouts.append(args[2]) or pick(*args))
    list(sampler_of(name, "cpu"))
    assert -1 not in fanouts
    list(sampler_of(name, "cpu", without("fuse")))
    assert -1 in fanouts


def test_a_reduced_message_is_one_operator():
    def operators(passes):
        ag.reset_report()
        list(sampler_of("wasteful", "cpu", passes))
        return [row["operator"] for row in ag.report().to_dict()["operators"]]

    assert "max (e*u) -> v" in operators(PASSES)
    assert "max e -> v" in operators(without("fuse"))


def test_the_layout_follows_the_graph_and_the_method_follows_the_layout(device):
    sparse = ag.Graph.from_edges(*lumpy_edges(device), 10**5)
    assert frames.IN_PLACE in sampler_of("ladies", device).explain()
    assert frames.TABLE in sampler_of("labor", device).explain()
    assert frames.SORTED in sampler_of("ladies", device, graph=sparse).explain()
    assert_same_blocks(
        list(sampler_of("ladies", device, graph=sparse)), list(sampler_of("ladies", device))
    )

    def plan(**inputs):
        def program(A, frontier, size, w):
            return A[:, frontier].select_neighbors(size, A.edges(w))

        seeds = torch.arange(4, device=device)
        return ag.sampling.ProgramSampler(sparse, seeds, program, [2], **inputs).explain()

    given = {"w": torch.ones(900, device=device)}
    assert "[alias" in plan(constants=given) and frames.IN_PLACE in plan(constants=given)
    assert "[reservoir" in plan(parameters=given) and frames.SORTED in plan(parameters=given)


def test_determinism_keeps_the_result(device):
    expected = list(sampler_of("ladies", device))
    torch.use_deterministic_algorithms(True)
    assert_same_blocks(list(sampler_of("ladies", device)), expected)
