"""Stores that version 1 wrote. They must open in every release: never write them again."""

import json
from pathlib import Path

import torch
import xxhash

import adaptive_gnn as ag

STORES = Path(__file__).parent / "version_1"


def whole(name, tmp_path):
    """The store, a mini-batch of all its nodes, and its edges in their original order."""
    store = ag.storage.open(STORES / name)
    store.verify()
    seeds = range(store.num_nodes)
    (batch,) = ag.storage.BlockLoader(store, seeds, [-1], shuffle=False, spill_dir=tmp_path)
    assert batch.node_ids.tolist() == list(seeds)
    return store, batch, batch.edge_index[:, batch.edge_ids.argsort()].tolist()


def test_string_names_and_features(tmp_path):
    store, batch, edges = whole("strings", tmp_path)
    assert list(store.names) == ["ada", "bob", "zoë", "007", "NA"]
    assert edges == [[0, 1, 2, 3, 0, 4, 0], [1, 2, 0, 0, 1, 0, 0]]
    assert torch.equal(batch.x, torch.arange(1500.0).view(5, 300) + 0.5)
    assert batch.y is None


def test_integer_names(tmp_path):
    store, batch, edges = whole("integers", tmp_path)
    assert list(store.names) == [-7, 12, 5_000_000_000]
    assert edges == [[0, 2], [2, 1]]
    assert batch.x is None


def test_labels_and_ids_of_two_bytes(tmp_path):
    _, batch, edges = whole("labels", tmp_path)
    assert edges == [[299, 0, 256], [0, 256, 0]]
    assert batch.x.dtype == torch.bfloat16
    assert torch.equal(batch.x, torch.arange(300).bfloat16()[:, None])
    assert torch.equal(batch.y, torch.arange(1200).view(300, 2, 2) % 3 == 0)


def test_the_checksums_are_those_of_the_documentation():
    manifest = json.loads((STORES / "strings" / "manifest.json").read_text())
    checksum = manifest.pop("checksum")
    canonical = json.dumps(manifest, sort_keys=True, separators=(",", ":"))
    assert xxhash.xxh64_hexdigest(canonical.encode()) == checksum
    name = f"features.{manifest['id']}.blocks"
    page = (STORES / "strings" / name).read_bytes()[4096:]
    seed = (xxhash.xxh64_intdigest(name.encode()) + 1) % 2**64
    assert xxhash.xxh64_intdigest(page[:4088], seed) == int.from_bytes(page[4088:], "little")
