import json
import pickle
import shutil

import numpy as np
import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.storage import StoreError
from adaptive_gnn.storage.format import integers, manifest
from adaptive_gnn.storage.format.tables import TableWriter
from adaptive_gnn.storage.kernels import pages
from adaptive_gnn.storage.lookup import read_rows
from adaptive_gnn.storage.sizes import format_size, parse_size
from tests.support.stores import flip_bit, raw, skewed_edges, table_file, write_store


@pytest.fixture
def store(tmp_path):
    x, names = torch.randn(3000, 4), [f"n{i}" for i in range(3000)]
    edges = skewed_edges(3000, 9000)
    return write_store(tmp_path / "s", *edges, 3000, x, x[:, 0], names, block_size=8192)


@pytest.mark.parametrize(
    "rows",
    [
        *(torch.arange(84).view(7, 3, 4).to(dtype) for dtype in manifest.DTYPES.values()),
        torch.zeros(7, 0),
        torch.arange(7.0).requires_grad_(),
        torch.randn(7, 70_000),
        np.arange(42, dtype=">i4").reshape(6, 7).T,
    ],
    ids=lambda rows: f"{rows.dtype}{list(rows.shape)}",
)
def test_rows_come_back_bit_for_bit(tmp_path, rows):
    store = write_store(tmp_path / "s", [0, 1, 2], [6, 5, 4], 7, rows)
    expected = rows.detach() if torch.is_tensor(rows) else torch.from_numpy(rows.astype("<i4"))
    found = read_rows(store, "features", [6, 0, 3, 3])
    assert (found.dtype, found.shape[1:]) == (expected.dtype, expected.shape[1:])
    assert torch.equal(raw(found), raw(torch.stack([expected[i] for i in (6, 0, 3, 3)])))


@pytest.mark.parametrize("width", range(1, 9))
def test_integers_of_every_width(width):
    values = np.array([0, 1, min(2 ** (8 * width) - 1, 2**63 - 1), 2 ** (8 * width - 2)])
    assert manifest.width_of(int(values.max())) == width
    packed, out = integers.pack(values, width), np.empty(4, np.int64)
    pages.widen(np.append(packed, np.full(8, 255, np.uint8)), width, width, out)
    assert out.tolist() == integers.unpack(packed).tolist() == values.tolist()


def test_a_store_describes_itself_and_counts_its_progress(store):
    description, steps = json.loads(json.dumps(store.describe())), []
    store.verify(steps.append)
    assert (description["num_nodes"], description["num_edges"]) == (3000, 9000)
    assert description["features"] == {"dtype": "float32", "shape": [4]}
    assert description["max_degree"] == skewed_edges(3000, 9000)[1].bincount().max()
    on_disk = sum(file.stat().st_size for file in store.path.glob("*.blocks"))
    assert sum(steps) == description["bytes"] == on_disk


def test_names(store, case):
    names = store.names
    assert (len(names), names[0], names[-1], names.index("n2500")) == (3000, "n0", "n2999", 2500)
    assert names[torch.tensor([7, 3])] == names[7:2:-4] == ["n7", "n3"]
    assert names[5:7] == ["n5", "n6"] and names[5:5] == []
    assert case.store.names[np.array([4, 2])] == [4, 2]
    with pytest.raises(IndexError, match="3000"):
        names[3000]
    with pytest.raises(TypeError, match="integer ids"):
        names[torch.tensor([True])]


@pytest.mark.parametrize(
    "table", ["stored_ids", "user_ids", "offsets", "edges", "features", "labels", "names"]
)
@pytest.mark.parametrize("offset", [-4096, -1], ids=["row", "checksum"])
def test_any_changed_bit_names_its_file_and_block(store, table, offset):
    file = table_file(store, table)
    at = file.stat().st_size + offset
    flip_bit(file, at)
    with pytest.raises(StoreError, match=f"{file.name}: block {at // 8192} is damaged"):
        store.verify()


def test_pages_in_a_wrong_place_or_from_another_store(store, tmp_path):
    twin = write_store(tmp_path / "twin", *skewed_edges(3000, 9000), 3000, block_size=8192)
    file = table_file(store, "edges")
    own = file.read_bytes()
    for content, block in (
        (own[:8192] + own[16384:24576] + own[8192:16384] + own[24576:], 1),
        (table_file(twin, "edges").read_bytes(), 0),
        (own[:16384] + bytes(len(own) - 16384), 2),
    ):
        file.write_bytes(content)
        with pytest.raises(StoreError, match=f"block {block} is damaged"):
            store.verify()


@pytest.mark.parametrize("table", ["user_ids", "offsets", "edges"])
def test_tables_that_disagree_under_valid_checksums(store, table):
    rows, file = store._tables[table].read(0, store._tables[table].rows), table_file(store, table)
    rows[1] = 255
    file.unlink()
    writer = TableWriter(file)
    writer.append(rows)
    writer.finish()
    store = ag.storage.open(store.path)
    with pytest.raises(StoreError, match=f"{file.name} is inconsistent"):
        store.verify()
    if table != "user_ids":  # the others lead to addresses
        with pytest.raises(StoreError, match=f"{file.name} does not agree"):
            list(ag.storage.BlockLoader(store, range(3000), [-1]))


def test_files_of_a_wrong_size_or_missing(store, tmp_path):
    file = table_file(store, "features")
    content = file.read_bytes()
    for changed, fault in ((content[:20_000], "2 is truncated"), (content + b"x", "6 is too long")):
        file.write_bytes(changed)
        with pytest.raises(StoreError, match=f"{file.name}: block {fault}"):
            ag.storage.open(store.path)
    file.unlink()
    with pytest.raises(StoreError, match=f"{file.name} is missing"):
        ag.storage.open(store.path)
    with pytest.raises(StoreError, match="not a store"):
        ag.storage.open(tmp_path)
    with pytest.raises(FileNotFoundError):
        ag.storage.open(tmp_path / "nothing")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace("float32", "int32"), "checksum"),
        (lambda text: text.replace('"num_edges": 9000', '"num_edges": 8999'), "checksum"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2.*Upgrade"),
        (lambda text: text[:100], "not JSON"),
        (lambda text: "[" * 100_000, "not JSON"),
        (lambda text: "[]", "not the manifest"),
    ],
)
def test_a_changed_manifest(store, change, message):
    file = store.path / "manifest.json"
    file.write_text(change(file.read_text()))
    with pytest.raises(StoreError, match=f"manifest.json.*{message}"):
        ag.storage.open(store.path)


@pytest.mark.parametrize(
    "fault", [{"id": "../other"}, {"block_size": 100}, {"num_nodes": -1}, {"labels": {"a": 1}}]
)
def test_a_manifest_with_a_valid_checksum_and_a_bad_value(store, fault):
    file = store.path / "manifest.json"
    content = json.loads(file.read_text()) | fault
    del content["checksum"]
    file.write_text(json.dumps(content | {"checksum": manifest._checksum(content)}))
    with pytest.raises(StoreError, match=f"no valid {next(iter(fault))}"):
        ag.storage.open(store.path)


def test_a_store_may_be_moved_and_its_manifest_saved_again(store, tmp_path):
    moved = shutil.move(store.path, tmp_path / "moved")
    file = tmp_path / "moved" / "manifest.json"
    file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert pickle.loads(pickle.dumps(ag.storage.open(moved))).names[5] == "n5"


def test_sizes():
    sizes = {"4GiB": 2**32, "1.5 kib": 1536, "4GB": 4 * 10**9, "2M": 2 * 10**6, "7": 7, 1e3: 1000}
    assert {text: parse_size(text, "size") for text in sizes} == sizes
    for bad in ("", "4 gigs", "1,5GB", "-1", "4iB", -1, float("nan")):
        with pytest.raises(ValueError, match="size must be"):
            parse_size(bad, "size")
    for bad in (None, True):
        with pytest.raises(TypeError, match="size must be"):
            parse_size(bad, "size")
    assert [format_size(size) for size in (0, 1024, 2**30 + 1)] == ["0B", "1KiB", "1.1GiB"]
