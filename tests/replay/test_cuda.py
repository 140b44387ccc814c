"""What only CUDA itself can show: waits, streams, shared memory, and other people's captures."""

import gc
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch_geometric.nn import SAGEConv

import adaptive_gnn as ag
from adaptive_gnn.device import scope
from tests.replay.twins import CALLS, Training, adam, assert_twins, counts, repeat
from tests.support.patched import NUM_NODES, edge_index

pytestmark = pytest.mark.gpu

SIDE = []


def on_a_side_stream(x):
    with torch.cuda.stream(SIDE[0]):
        x = x + 1
    torch.cuda.current_stream().wait_stream(SIDE[0])
    return x.shape


WAITS = {
    "side stream": on_a_side_stream,
    "upload": lambda x: x + torch.tensor([1.0, 2.0], device="cuda"),
    "download": lambda x: x.cpu(),
    "assignment by mask": lambda x: x.clone().index_put_((x > 0,), x[0] * 2, accumulate=True),
    "synchronize": lambda x: (x + 1, torch.cuda.synchronize()),
    "stream": lambda x: (x + 1, torch.cuda.current_stream().synchronize()),
}


@pytest.mark.parametrize("name", WAITS)
def test_waits_and_streams_are_found_before_a_capture(name):
    SIDE[:] = [torch.cuda.Stream()]

    def scenario(wrap):
        step = wrap(WAITS[name])
        return [step(torch.randn(2, device="cuda")) for _ in range(CALLS)]

    assert_twins(scenario, 0, " at test_cuda.py:")
    assert torch.cuda.get_sync_debug_mode() == 0


def test_numbers_and_indices_that_need_no_wait():
    def scenario(wrap):
        run = Training("cuda", lambda p: torch.optim.AdamW(p, capturable=True))
        rows = torch.tensor([0, 3, 3, 7], device="cuda")

        @wrap
        def step():
            run.optimizer.zero_grad()
            out = run.model(run.x) * torch.tensor(2.0)
            torch.nn.functional.cross_entropy(out[rows], run.y[rows]).backward()
            torch.nn.utils.clip_grad_norm_(run.model.parameters(), 0.1)
            run.optimizer.step()
            out = out.detach()
            out[out < 0] = 0
            return out

        return repeat(step), run.weights()

    assert_twins(scenario)


@pytest.mark.parametrize("is_inside", [False, True])
def test_autocast_sees_each_steps_weights(is_inside):
    def scenario(wrap):
        run, autocast = Training("cuda"), torch.autocast("cuda", torch.bfloat16)
        step = wrap(autocast(run.step)) if is_inside else autocast(wrap(run.step))
        return repeat(step, times=12), run.weights()

    assert_twins(scenario, tolerance=2e-2)


def test_steps_share_memory_across_streams_threads_and_each_others_end():
    def scenario(wrap):
        runs = [Training("cuda") for _ in range(3)]
        steps = [wrap(run.step) for run in runs]
        yield [repeat(step) for step in steps]
        torch.cuda.synchronize()

        def on_own_stream(step):
            with torch.cuda.stream(torch.cuda.Stream()):
                return [loss.cpu() for loss in repeat(step, times=20)]

        with ThreadPoolExecutor(3) as pool:
            yield list(pool.map(on_own_stream, steps))
        del steps[0]
        gc.collect()
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.empty_cache()
        yield [repeat(step) for step in steps], [run.weights() for run in runs]

    assert_twins(scenario, captures=3, tolerance=1e-3)


def test_the_memory_goes_with_the_step():
    def reserved():
        gc.collect()
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved()

    x = torch.ones(2**26, device="cuda")
    before = reserved()
    step = ag.replay(lambda: (x + 1).sum())
    repeat(step)
    assert reserved() >= before + x.nbytes
    del step
    assert reserved() < before + x.nbytes / 2


def test_a_users_own_capture_uses_no_cached_structure():
    layer, edges = SAGEConv(4, 4).cuda().requires_grad_(False), edge_index("cuda")
    x = torch.randn(NUM_NODES, 4, device="cuda")
    ag.patch()
    step = ag.replay(lambda: layer(x, edges))
    repeat(step)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = step()
    edges.copy_(torch.randint_like(edges, NUM_NODES))
    graph.replay()
    assert counts()["captured"] == counts()["eager"] == 1
    ag.unpatch()
    torch.testing.assert_close(out, layer(x, edges))


def test_dgl_readouts():
    dgl = pytest.importorskip("tests.support.patched_dgl").dgl

    def scenario(wrap):
        lengths = torch.tensor([2, 0, 3], device="cuda")
        ag.patch()
        step = wrap(lambda x: dgl.ops.segment_reduce(lengths, x, "mean"))
        for _ in range(2):
            yield [step(torch.randn(5, 4, device="cuda")) for _ in range(CALLS + 2)]
            lengths.copy_(lengths.roll(1))

    assert_twins(scenario, captures=2)


def test_a_model_that_is_compiled_with_its_own_cuda_graphs():
    def scenario(wrap):
        layer, x = torch.nn.Linear(4, 4).cuda(), torch.randn(4, 4, device="cuda")
        compiled = torch.compile(lambda x: layer(x).sin(), backend="cudagraphs")
        step = wrap(torch.no_grad()(lambda x: compiled(x).clone()))
        for _ in range(CALLS):
            yield step(x + torch.rand_like(x))
            with torch.no_grad():
                yield compiled(x).clone()

    assert_twins(scenario)


def survive_a_refused_capture():
    def scenario(wrap):
        run, other = Training("cuda", adam, dropout=0.3), Training("cuda", dropout=0.3)

        def step():
            loss = run.step()
            if scope.active and scope.active.is_capture:
                torch.cuda.current_stream().synchronize()
            return loss + 1

        earlier = wrap(other.step)
        yield repeat(earlier), repeat(wrap(step)), run.weights(), repeat(earlier)
        yield repeat(wrap(run.step)), torch.rand(3, device="cuda")
        torch.cuda.empty_cache()

    assert_twins(scenario, captures=2, reason="the capture failed")


def test_a_capture_that_cuda_refuses_leaves_the_device_and_the_generator_usable():
    process = multiprocessing.get_context("spawn").Process(target=survive_a_refused_capture)
    process.start()
    process.join()
    assert process.exitcode == 0
