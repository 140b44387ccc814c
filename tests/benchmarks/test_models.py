"""The `models` suite: its models, how they are checked, and their targets."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch

import adaptive_gnn as ag
from benchmarks import models, results, run, tables
from benchmarks.case import Case, Workbench
from benchmarks.models import GRAPH_MODELS, MODELS, WITHOUT_GRAPH, graphs
from benchmarks.models.workload import Workload
from benchmarks.page.__main__ import filled
from benchmarks.page.sources import Sources
from benchmarks.sides import compilation, written
from benchmarks.suites.models import measure
from benchmarks.targets import outcomes
from tests.support.compiled import needs_custom_ops

SCALE = 0.001
BOTH = ("compiled", "pyg-compile")
pytestmark = pytest.mark.usefixtures("no_collections")


@pytest.fixture(autouse=True)
def untouched(monkeypatch):
    monkeypatch.delenv("ADAPTIVE_GNN_DATA", raising=False)
    monkeypatch.setattr(compilation, "BACKEND", "aot_eager")
    monkeypatch.setattr(written, "share_on_disk", lambda tag: None)
    monkeypatch.setattr(written, "_compiled", {})


def case_of(name, *sides):
    return Case("models", MODELS[name].graph, name, 8, sides)


def measured(name, *sides):
    return measure(case_of(name, *sides), Workbench(graphs.load(MODELS[name].graph, SCALE)), 0.001)


def scale_patched_outputs(monkeypatch, factor):
    step, patch, depth = Workload.step, ag.patch, []

    @contextmanager
    def watched():
        with patch():
            depth.append(1)
            yield
            depth.pop()

    monkeypatch.setattr(ag, "patch", watched)
    monkeypatch.setattr(
        Workload, "step", lambda self: tuple(x * factor if depth else x for x in step(self))
    )


@pytest.mark.parametrize("name", MODELS)
def test_a_model_is_the_same_each_time_and_learns(name):
    if name.startswith("dgl-"):
        pytest.importorskip("tests.support.patched_dgl")
    state = torch.get_rng_state()
    first, second = (models.build(name, SCALE, width=8) for _ in range(2))
    assert torch.equal(state, torch.get_rng_state())
    torch.testing.assert_close(first.step(), second.step())
    module, inputs, loss = first
    before = loss(module(*inputs)).item()
    norm = torch.cat([gradient.flatten() for gradient in first.gradients().values()]).norm()
    torch.optim.SGD(module.parameters(), lr=1e-2 / norm.item()).step()
    assert loss(module(*inputs)).item() < before


def test_a_users_attention_is_transformerconv():
    own, stock = (models.build(name, SCALE) for name in ("own-attention", "transformerconv"))
    torch.testing.assert_close(own.step(), stock.step())
    torch.testing.assert_close(own.gradients(), stock.gradients())


def test_schnets_forces_are_the_slope_of_its_energy():
    module, (z, pos, *rest), _ = models.build("schnet-forces", SCALE, width=8)
    module, pos = module.double(), pos.double()
    shift = 1e-5 * torch.randn_like(pos)
    after, before = (module(z, pos + sign * shift, *rest)[0].sum() for sign in (1, -1))
    work = (module(z, pos, *rest)[1] * shift).sum()
    assert ((before - after) / 2).item() == pytest.approx(work.item(), rel=1e-4)


@pytest.mark.parametrize(("name", "neighbours"), [("atoms", 32), ("points", 20)])
def test_neighbours_stay_in_their_molecule_or_cloud(name, neighbours):
    graph = graphs.load(name, SCALE)
    (src, dst), (member, count) = graph.edge_index, graphs.members(graph)
    assert count > 1 and torch.equal(member[src], member[dst]) and (src != dst).all()
    assert dst.bincount().tolist() == [neighbours] * graph.num_nodes


def test_chemprops_reverse_edges_run_the_other_way():
    _, _, edge_index, reverse, *_ = models.build("chemprop", SCALE, width=8).inputs
    assert torch.equal(edge_index[:, reverse], edge_index.flip(0))


def test_only_the_full_size_reads_a_real_graph(tmp_path, monkeypatch, capsys):
    with pytest.raises(SystemExit):
        run.main(["models", "--models", "nbfnet", "--out", str(tmp_path / "out.jsonl")])
    assert "graphs/FB15k-237.npz" in capsys.readouterr().err
    np.savez(tmp_path / "FB15k-237.npz", indptr=[0, 1, 2], indices=[1, 0], edge_type=[5, 236])
    monkeypatch.setenv("ADAPTIVE_GNN_DATA", str(tmp_path))
    assert models.build("nbfnet").inputs[-1].tolist() == [5, 236]
    assert len(models.build("nbfnet", SCALE).inputs[-1]) > 2


def test_each_model_runs_on_its_graph_and_is_tabulated(tmp_path, capsys):
    out = tmp_path / "out.jsonl"
    arguments = f"models --models lightgcn nbfnet --scale {SCALE} --effort 0.001 --device cpu"
    assert run.main([*arguments.split(), "--out", str(out)]) == 0
    assert [(r["subject"], r["graph"], r["width"], r["scale"]) for r in results.read(out)] == [
        ("nbfnet", "FB15k-237", 32, SCALE),
        ("lightgcn", "artist", 64, SCALE),
    ]
    tables.main([str(out)])
    assert f"| artist (scale {SCALE}) | lightgcn, 64 |" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "factor", "status"),
    [
        ("edgeconv", 1.0001, "ok"),
        ("edgeconv", 1.1, "mismatch"),
        ("lightgcn", 1.1, "mismatch"),
        ("experts", 1, "ok"),
        ("experts", 1.0001, "mismatch"),
    ],
)
def test_only_a_model_with_a_graph_may_differ_by_rounding(monkeypatch, name, factor, status):
    scale_patched_outputs(monkeypatch, factor)
    record = measured(name)
    assert record["status"] == status
    assert ("repeatable" in record) == (name in WITHOUT_GRAPH)


@needs_custom_ops
def test_a_case_compiles_nothing_after_its_jobs():
    for job in written.plan([case_of("edgeconv", *BOTH)], SCALE):
        job.compile(torch.device("cpu"))
    for side in measured("edgeconv", *BOTH)["sides"].values():
        assert side["status"] == "ok" and side["train"]["compiled"]["graphs"] == 0


@needs_custom_ops
def test_second_derivatives_are_recorded_as_not_compiling():
    side = measured("schnet-forces", "pyg-compile")["sides"]["pyg-compile"]
    assert (side["status"], side["train"]) == ("ok", None) and side["uncompiled"]


def test_another_compile_error_is_a_failure_of_ours_alone(monkeypatch):
    def refuse(self, *arguments):
        raise RuntimeError("broken")

    monkeypatch.setattr(compilation.Compiled, "forward", refuse)
    sides = measured("lightgcn", *BOTH)["sides"]
    assert sides["compiled"]["status"] == "failed"
    assert sides["pyg-compile"]["uncompiled"] == "RuntimeError: broken"


def test_a_replayed_side_says_how_its_step_ran():
    side = measured("lightgcn", "replay")["sides"]["replay"]
    assert side["status"] == "ok" and side["train"]["peak_bytes"] is None
    assert [step["how"].split(":")[0] for step in side["train"]["steps"]] == ["eager"]


def record_of(name, stock=8, patched=2, peer=3, compiled=4, status="ok"):
    def step(ms, peak=100):
        return {"time": {"ms": ms}, "peak_bytes": peak, "our_kernels": True}

    def side(ms):
        return {
            "status": "ok",
            **({"train": step(ms)} if ms else {"train": None, "uncompiled": ""}),
        }

    return {
        **{"suite": "models", "graph": MODELS[name].graph, "subject": name, "scale": 1},
        **{"width": MODELS[name].width, "device": "GPU", "device_type": "cuda", "commit": "abc"},
        "status": status,
        "train": {"stock": step(stock), "patched": step(patched, 30), "speedup": stock / patched},
        "sides": {"pyg-compile": side(peer), "compiled": side(compiled)},
    }


def judge(*records):
    found = outcomes(list(records))
    return {o.what.removeprefix("Models: "): (o.measured, o.met, o.cases) for o in found}


def test_the_means_cover_only_the_models_with_a_graph():
    judged = judge(
        record_of("pna"),
        record_of("nnconv"),
        record_of("schnet-forces", peer=None, compiled=None),
        record_of("transformerconv", stock=900),
        record_of("cnn", stock=2),
    )
    assert judged["training step"] == ("4.00x stock", True, "3")
    assert judged["peak memory"] == ("0.30 of stock's", True, "3")
    cases = "2; 1 left out: does not compile"
    assert judged["against torch.compile"] == ("1.50x compiled stock", True, cases)
    verdicts = [judged[what][1] for what in ("schnet-forces", "pna", "peak memory of nnconv")]
    assert verdicts == [True, False, False]


@pytest.mark.parametrize(("compiled", "met"), [(1, True), (1.1, False)])
def test_our_better_mode_must_keep_up_with_compiled_stock(compiled, met):
    judged = judge(record_of("egnn", peer=1, compiled=compiled), record_of("pna"))
    assert judged["against torch.compile, our better mode"][1] is met


@pytest.mark.parametrize(("ms", "met"), [(2.5, True), (2.7, False)])
def test_a_users_attention_is_held_to_patched_transformerconv(ms, met):
    own, stock = record_of("own-attention", patched=ms), record_of("transformerconv")
    assert judge(own, stock)["own-attention"][1] is met
    assert "own-attention" not in judge(own, stock | {"commit": "earlier"})


@pytest.mark.parametrize(
    ("ms", "status", "met"), [(101, "ok", True), (103, "ok", False), (99, "mismatch", False)]
)
def test_a_model_with_no_graph_must_be_identical_and_as_fast(ms, status, met):
    judged = judge(record_of("cnn", stock=100, patched=ms, status=status))
    assert judged["cnn, identical results"][1] is met


def test_the_page_counts_each_missing_model_once(tmp_path):
    results.append(tmp_path / "results.jsonl", record_of("schnet-forces", peer=None))
    regions = [f"<!-- generated: written-{n} -->\n<!-- end -->\n" for n in ("targets", "models")]
    page = filled("".join(regions), Sources.read(tmp_path))
    assert f"| 1; {len(GRAPH_MODELS) - 1} not measured |" in page
    assert "| `schnet-forces` | 8 | does not compile | 2 | 4 |" in page
