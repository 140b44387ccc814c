import multiprocessing
import random
from contextlib import closing
from pathlib import Path

import pytest
import torch

from adaptive_gnn.tools.tuning import corpus
from adaptive_gnn.tools.tuning.case import Case
from adaptive_gnn.tools.tuning.kernels import searched_schedules
from adaptive_gnn.tools.tuning.subjects import CLASSES, draw_subject
from benchmarks.selector import pantry
from cupy_kernels import disk_cache


@pytest.mark.parametrize("order", corpus.ORDERS)
def test_the_kernels_of_any_search_are_foreseen(order):
    rng, graph = random.Random(0), corpus.generated()[0].build(torch.device("cpu"), order)
    for name in CLASSES:
        subject = draw_subject(rng, name)
        case = Case(*subject, "", "", graph, "reused")
        assert set(map(case.source, searched_schedules(case)[1:])) <= pantry.sources_of(subject, ())


def note_on_disk(source, capability):
    disk_cache.write(source.text, b"compiled")


@pytest.mark.skipif(not Path("/proc/self/stat").exists(), reason="reads /proc")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_only_compiled_operators_are_handed_out_and_a_pause_ends(monkeypatch):
    monkeypatch.setattr(pantry, "compile_ahead", note_on_disk)
    rng = random.Random(0)
    with closing(pantry.Pantry(draw_subject, 90, 2)) as stock:
        for _ in range(20):
            assert all(disk_cache.read(s.text) for s in pantry.sources_of(stock.take(rng), ()))
        with pytest.raises(KeyError), stock.paused():
            raise KeyError
        states = [Path(f"/proc/{p.pid}/stat").read_text().split()[2] for p in stock._workers]
    assert len(states) == 2 and "T" not in states


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_dead_compiler_is_an_error():
    with closing(pantry.Pantry(draw_subject, 90, 1)) as stock:
        stock._workers.append(multiprocessing.Process())  # not alive
        with stock.paused(), pytest.raises(OSError, match="compiler process died"):
            stock.take(random.Random(0))
