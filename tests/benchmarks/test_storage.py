import sys
from itertools import islice

import numpy as np
import pytest
import torch

from benchmarks.storage import dataset, peers, report, steps, training

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's counters")


@pytest.fixture(scope="module")
def setting(tmp_path_factory):
    data, cpu = dataset.Dataset(tmp_path_factory.mktemp("graph"), 0.0005), torch.device("cpu")
    data.generate(cpu)
    setting = steps.Setting(data, 2**28, 60, cpu)
    assert steps.convert(setting, reorder=False)["edges"] == len(data.mapped("sources"))
    return setting


def test_the_graph_is_skewed_and_its_forms_agree(setting):
    degrees = np.diff(setting.data.mapped("offsets"))
    assert np.array_equal(degrees, np.bincount(setting.data.mapped("destinations")))
    assert degrees.mean() == pytest.approx(dataset.MEAN_DEGREE, rel=0.01)
    assert np.bincount(setting.data.mapped("sources")).max() > 50 * dataset.MEAN_DEGREE


@pytest.mark.parametrize("peer", [peers.direct_rows, peers.memmap])
def test_a_peer_prepares_the_loaders_mini_batches(setting, peer):
    try:
        theirs = list(islice(peer(setting.data, 2**20), 5))
    except OSError as refusal:
        pytest.skip(f"no asynchronous direct reads here: {refusal}")
    for a, b in zip(theirs, islice(setting.loader(), 5), strict=True):
        assert torch.equal(a.node_ids, b.node_ids) and torch.equal(a.x, b.x)


def test_the_table_names_a_part_of_an_epoch_and_a_peer_that_disagrees(setting):
    common = {"device": "test", "scale": 1, "input_bytes": 1e9, "commit": "abc", "budget": 2e9}
    ours = steps.loader(setting) | {"step": "loader", "seconds_per_batch": 0.5}
    peer = {"step": "memmap", "batches": 3, "seconds_per_batch": 4, "digest": ours["digest"]}
    other = peer | {"step": "direct_rows", "digest": "0"}
    text = report.tables([record | common for record in (ours, peer, other)])
    assert "np.memmap | 8.0x as long, from 3 of 163 mini-batches" in text
    assert "direct reads | MISMATCH" in text


def test_an_epoch_trains_from_the_store_and_from_memory(setting, monkeypatch):
    monkeypatch.setattr(dataset.Dataset, "seeds", lambda self: torch.arange(2))
    record = next(training.epochs(setting))
    assert (record["step"], record["stats"]["batches"]) == ("epoch gcn", 2)
