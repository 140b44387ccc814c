"""Compiling ahead of the cases, which then compile nothing."""

import gc
import weakref
from contextlib import contextmanager

import pytest
import torch

from benchmarks import precompile, results, run
from benchmarks.case import Case
from benchmarks.sides import compilation, pyg_models, stand_ins
from benchmarks.sides.stand_ins import Shapes
from tests.support.compiled import needs_custom_ops

pytestmark = needs_custom_ops
SIZES = {
    "artist": (50_515, 1_638_396),
    "cnr-2000": (325_557, 3_216_152),
    "REDDIT-BINARY": (859_254, 1_991_016),
    "COLLAB": (372_474, 24_572_158),
    "products": (2_400_000, 124_000_000),
    "products-shuffled": (2_400_000, 124_000_000),
}


@pytest.fixture(autouse=True)
def untouched(monkeypatch):
    monkeypatch.setattr(compilation, "BACKEND", "eager")
    monkeypatch.setattr(pyg_models, "_compiled", {})
    with torch.compiler.config.patch(cache_key_tag=""):
        yield


def test_the_peer_is_compiled_apart_where_its_offsets_need_64_bits():
    shapes = {name: Shapes(name, n, e, e + n, 128, 16) for name, (n, e) in SIZES.items()}
    sides = ("pyg-compile", "compiled", "dgl")
    cases = [Case("large", graph, model, 64, sides) for graph in SIZES for model in ("gin", "gcn")]
    jobs = stand_ins.plan(cases, shapes)
    assert [(job.side, job.case.subject, job.case.graph, len(job.shapes)) for job in jobs] == [
        ("compiled", "gin", "REDDIT-BINARY", 5),
        ("compiled", "gcn", "REDDIT-BINARY", 5),
        ("pyg-compile", "gin", "cnr-2000", 3),
        ("pyg-compile", "gin", "COLLAB", 1),
        ("pyg-compile", "gin", "products-shuffled", 1),
        ("pyg-compile", "gcn", "COLLAB", 4),
        ("pyg-compile", "gcn", "products-shuffled", 1),
    ]


def test_a_compiled_model_keeps_no_stand_in():
    shapes, seen = Shapes("any", 31, 400, 431, 128, 16), []

    class Watched:
        inputs, classes = 128, 16

        def stand_in(self, on):
            bench = shapes.stand_in(on)
            seen.append(weakref.ref(bench.graph.edge_index.untyped_storage()))
            return bench

    case = Case("large", "any", "gin", 8)
    stand_ins.Job("pyg-compile", "", case, (Watched(),)).compile(torch.device("cpu"))
    gc.collect()
    assert pyg_models._compiled and [storage() for storage in seen] == [None]


@pytest.mark.usefixtures("no_collections")
def test_no_case_compiles_and_a_second_run_starts_no_job(tmp_path, monkeypatch):
    """The worker runs in this process, since a new one takes many seconds to start."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    start_workers, counts, out = precompile._workers, [], tmp_path / "out.jsonl"

    class Worker:
        def __init__(self, command, env):
            exec(command[-1], {})
            pyg_models._compiled.clear()

        poll = kill = wait = lambda self: 0

    @contextmanager
    def workers(jobs, setting, count):
        counts.append(len(jobs))
        with monkeypatch.context() as patch:
            patch.setattr(precompile.subprocess, "Popen", Worker)
            patch.setattr(precompile.os, "getppid", precompile.os.getpid)
            with start_workers(jobs, setting, count) as started:
                yield started

    monkeypatch.setattr(precompile, "_workers", workers)
    arguments = (
        "large --graphs synthetic-arxiv synthetic-products --scale 0.0001 --models gcn --widths 8 "
        f"--with compiled pyg-compile --device cpu --commit abc --jobs 2 --effort 0.001 --out {out}"
    ).split()
    assert run.main(arguments) == 0
    records = results.read(out)
    assert [record["suite"] for record in records] == ["compilation"] * 2 + ["large"] * 2
    assert [record["loading"]["graphs"] for record in records[:2]] == [1, 1]
    for record in records[2:]:
        ours, theirs = (record["sides"][name]["train"] for name in ("compiled", "pyg-compile"))
        assert ours["our_kernels"] and "compiled" not in ours | theirs
    out.unlink()
    assert run.main(arguments) == 0
    assert counts == [2, 0]
