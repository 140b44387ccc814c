"""Features and labels from text and Parquet, and OGB's folders."""

import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

PLAIN, NAMED, SPARSE = "src,dst\n0,1\n1,2\n", "src,dst\nNA,007\n007,7\n", "10,20\n20,300\n"
X = [[0.5, 1], [1.5, -2], [2.25, 30]]


@pytest.mark.parametrize(
    ("edges", "features"),
    [
        (PLAIN, "0.5,1\n1.5,-2\n2.25,3e1\n"),
        (PLAIN, "a;b\n0,5;1\n1,5;-2\n2,25;30\n"),
        (PLAIN, '"0,5",1\n"1,5",-2\n"2,25",30\n'),
        (PLAIN, "2 2,25 30\n0 0,5 1\n1 1,5 -2\n"),
        (PLAIN, ",0,1\n1,1.5,-2\n0,.5,1\n2,2.25,30\n"),
        (PLAIN, "2.0,2.25,30\n0.0,.5,1\n1.0,1.5,-2\n"),
        ("1,2\n2,3\n", "0.5,1\n1.5,-2\n2.25,30\n"),
        (PLAIN, "a,paper_id,b\n2.25,2,30\n.5,0,1\n1.5,1,-2\n"),
        (SPARSE, "300\t2.25\t30\n10\t.5\t1\n20\t1.5\t-2\n"),
        (NAMED, "7,2.25,30\nNA,.5,1\n007,1.5,-2\n"),
        (NAMED, "a,b,Node ID\n2.25,30,7\n.5,1,NA\n1.5,-2,007\n"),
    ],
)
def test_each_row_reaches_its_node(convert, write, edges, features):
    got = convert(write(edges), write(features, "x.csv"))
    assert got.x.dtype == torch.float32 and got.x.tolist() == X


@pytest.mark.parametrize(
    ("edges", "features", "message"),
    [
        (NAMED, "id,a\nNA,1\n7,2\n", "no row for 1 of the 3 nodes, such as '007'"),
        (NAMED, "id,a\nNA,1\n7,2\n007,3\n\n7,4\n", "line 6: a second row for the node '7'"),
        (NAMED, "0.5\n1.5\n2.5\n", "does not say whose each row is"),
        (NAMED, "id,a\nNA,1\n7,2\n007,3\nTotal,6\n", "such as 'Total'.* set num_nodes to 4"),
        (SPARSE, "0.5\n1.5\n2.5\n", "has the id 10, but"),
        (PLAIN, "id,a\n1,1\n2,2\n3,3\n", "no row for 1 of the 4 nodes, such as '0'"),
        (PLAIN, "7\n0.5\n1.5\n2.5\n", "has 4 rows.* features.header=yes.* set num_nodes"),
        (PLAIN, "0,1,2\n.5,.5,.5\n.5,.5,.5\n", "features.header=yes"),
        (PLAIN, "id,a\n0,1\n1,\n2,3\n", "line 3, column 2: '' is not a number"),
        (PLAIN, "id;a\n0;1,5\n1;2,5\n2;1.234\n", "line 4, column 2: '1.234'"),
        (PLAIN, 'a\n1\n""\n2\n3\n', "line 3, column 1: '' is not a number"),
        (PLAIN, "id;a\n0;1,500\n1;2,500\n2;7\n", "features.decimal=comma"),
        (PLAIN, "0,5\n0,25\n0,75\n", "features.decimal=comma"),
        (PLAIN, "id,a\n0,1\n1,1e60\n2,3\n", "line 3, column 2: .* too large for float32"),
        ("% asym\n% 1 2 2\n1 2\n", "id,a\n0,1\n1,1\n", "line 2: there is no node '0'"),
    ],
)
def test_a_mismatch_is_an_error(convert, write, edges, features, message):
    with pytest.raises(ValueError, match=message):
        convert(write(edges), write(features, "x.csv"))


def test_one_file_gives_features_and_labels(convert, small_pieces, write):
    order = np.random.default_rng(0).permutation(200)
    edges = write("src,dst\n" + "".join(f"p{i},p{i // 2}\n" for i in range(199)))
    table = write("paper,a,b,class\n" + "".join(f"p{i},{i}.1,0,{i}\n" for i in order), "x.csv")
    options = {"features.columns": "2-3", "features.dtype": "float64", "labels.columns": "class"}
    got = convert(edges, table, table, options=options, reorder=True, num_nodes=200)
    numbers = [int(name[1:]) for name in got.names]
    assert got.y.dtype == torch.int64 and got.y.tolist() == numbers
    assert got.x.tolist() == [[float(f"{i}.1"), 0] for i in numbers]
    assert "not stored" not in got.notes
    got = convert(edges, table, table, options=options | {"features.columns": "a"}, num_nodes=200)
    assert [note for note in got.notes.splitlines() if "not stored" in note] == [
        f"{table}: not stored: column 'b'"
    ]


def test_num_nodes_admits_sparse_ids_without_edges(convert, write):
    got = convert(write(SPARSE), write("id,a\n300,4\n15,2\n10,1\n20,3\n", "x.csv"), num_nodes=4)
    assert got.names == [10, 15, 20, 300] and got.x.tolist() == [[1], [2], [3], [4]]


def test_a_data_frames_index_is_not_a_feature(convert, write):
    table = write(",id,a\n0,2,.5\n1,1,1.5\n2,0,2.5\n", "x.csv")
    with pytest.raises(ValueError, match=r"features\.key=COLUMN"):
        convert(write(PLAIN), table)
    got = convert(write(PLAIN), table, options={"features.key": "id"})
    assert got.x.tolist() == [[2.5], [1.5], [0.5]] and "not stored: column 1" in got.notes


@pytest.mark.parametrize(
    "text", [",paper,a\n0,2,2.5\n1,0,.5\n2,1,1.5\n", "a,paper\n2.5,2\n.5,0\n1.5,1\n"]
)
@pytest.mark.parametrize("chosen", [{}, {"features.columns": "a"}])
def test_ids_in_a_column_of_any_name_are_noticed(convert, write, text, chosen):
    inputs = write(PLAIN), write(text, "x.csv")
    with pytest.raises(ValueError, match=r"'paper' could name the node.* features\.key="):
        convert(*inputs, options=chosen)
    got = convert(*inputs, options=chosen | {"features.key": "paper"})
    assert got.x.tolist() == [[0.5], [1.5], [2.5]]


def test_integers_past_the_nodes_are_no_ids(convert, write):
    got = convert(write(PLAIN), write("a,b\n0.5,4\n1.5,6\n2.5,5\n", "x.csv"))
    assert got.x.tolist() == [[0.5, 4], [1.5, 6], [2.5, 5]]


def test_rows_without_a_key_beside_shuffled_rows_with_one(convert, write):
    edges, y = write(PLAIN), np.array([7, 8, 9])
    assert convert(edges, write("id,a\n0,0\n1,1\n2,2\n", "x.csv"), y).y.tolist() == [7, 8, 9]
    shuffled = write("id,a\n2,2\n0,0\n1,1\n", "x.csv")
    with pytest.raises(ValueError, match=r"order of the ids or in that of .* labels\.key=none"):
        convert(edges, shuffled, y)
    got = convert(edges, shuffled, y, options={"labels.key": "none"})
    assert got.x.tolist() == [[0], [1], [2]] and got.y.tolist() == [7, 8, 9]


@pytest.mark.parametrize("num_nodes", [None, 4])
@pytest.mark.parametrize(("last", "first_id"), [(3, 0), (3, 1), (4, 1)])
def test_ids_that_may_count_from_one(convert, write, num_nodes, last, first_id):
    inputs = write(f"1 2\n2 {last}\n"), np.arange(4)
    with pytest.raises(ValueError, match=rf"edges\.first_id={first_id}"):
        convert(*inputs, num_nodes=num_nodes)
    got = convert(*inputs, num_nodes=num_nodes, options={"edges.first_id": first_id})
    assert got.named == [(1, 2), (2, last)]
    assert got.x[got.names.index(2)] == 2 - first_id


def test_one_late_fraction_makes_all_labels_floats(convert, small_pieces, write):
    labels = write("7\n" * 400 + "nan\n", "y.txt")
    got = convert(np.array([[0, 1, 2], [1, 2, 400]]), labels=labels, reorder=True)
    assert got.y.dtype == torch.float32 and (got.y[:400] == 7).all() and got.y[400].isnan()


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("16777217.0\nnan\n" + "7\n" * 400, 1),
        ("-16777217\n" + "7\n" * 400 + "nan\n", 1),
        ("nan\n16777218\n" + "7\n" * 399 + "16777217\n", 402),
    ],
    ids=["beside", "before", "after"],
)
def test_whole_labels_are_not_rounded_unasked(convert, small_pieces, write, text, line):
    edges, labels = np.array([[0, 1, 2], [1, 2, 401]]), write(text, "y.txt")
    with pytest.raises(ValueError, match=rf"line {line}, .* rounded.* labels\.dtype=float64"):
        convert(edges, labels=labels)
    got = convert(edges, labels=labels, options={"labels.dtype": "float64"})
    assert got.y[line - 1].abs().item() == 16_777_217


@pytest.fixture
def parquet(tmp_path):
    def parquet(name, /, **columns):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        pq.write_table(pa.table(columns), tmp_path / name, row_group_size=2)
        return tmp_path / name

    return parquet


def test_parquet(convert, parquet):
    parquet("edges/part-10.parquet", w=[1.0], dst=["7"], src=pa.array(["007"]).dictionary_encode())
    last = parquet(
        "edges/part-2.parquet", w=[1.0], dst=["007"], src=pa.array(["NA"]).dictionary_encode()
    )
    x = parquet("x", x=pa.array(X[::-1], pa.list_(pa.float32())), name=["7", "007", "NA"])
    y = parquet("y", paper=["007", "7", "NA"], label=pa.array([1, 2, 0], pa.int8()))
    got = convert(last.parent, x, y)
    assert got.named == [("NA", "007"), ("007", "7")] and "column 'w'" in got.notes
    assert got.x.tolist() == X and got.y.dtype == torch.int8 and got.y.tolist() == [0, 1, 2]
    got = convert(parquet("e", a=[0, 1], b=[1, 2]), parquet("x", a=[0.5, 1.5, 2.25], b=[1, -2, 30]))
    assert got.named == [(0, 1), (1, 2)] and got.x.tolist() == X


def test_faults_in_parquet(convert, parquet, write):
    edges = parquet("edges", src=[0, 1], dst=[1, 2], at=pa.array([2**62, 0], pa.timestamp("ms")))
    checked = edges.with_name("checked")
    table = pa.table({"src": ["ann"], "dst": ["bob"]})
    pq.write_table(table, checked, compression=None, write_page_checksum=True)
    for inputs, message in [
        ([write(checked.read_bytes().replace(b"ann", b"amy"), "f")], "checksum"),
        ([parquet("g")], "holds no data"),
        ([parquet("a", src=[0, 1, 2], dst=[1, 2, None])], "row 3: the column 'dst' has no value"),
        ([parquet("b", src=[0.0], dst=[1.0])], "integers or strings, got double"),
        ([write(edges.read_bytes()[:-5], "c")], "damaged"),
        ([edges, parquet("d", x=[[1, 2], [3], [4, 5, 6]])], "row 2: .* does not have 2 values"),
        ([edges, parquet("e", id=[0, 1, 2], x=["a", "b", "c"])], "'x' must hold numbers"),
        ([edges, parquet("h", a=[0.5] * 3, b=[2**53, -(2**53) - 1, 0])], "row 2: .*'b'.* round"),
        ([edges, parquet("i", a=[-1] * 3, b=np.uint64([0, 0, 2**63 + 1]))], "row 3: .* round"),
    ]:
        with pytest.raises(ValueError, match=message):
            convert(*inputs)


@pytest.fixture
def ogb(write):
    def ogb(name, **changes):
        files = {"edge": "0,1\n2,2\n", "num-node-list": "3\n", "num-edge-list": "2\n"}
        files |= {"node-feat": "0.5,1\n1.5,-2\n2.25,30\n", "node-label": "4\n5\n6\n"}
        for file, text in (files | changes).items():
            path = write(gzip.compress(text.encode()), f"{name}/raw/{file}.csv.gz")
        return path.parents[1]

    return ogb


def test_ogb_in_text(convert, ogb):
    got = convert(ogb("ogbn_arxiv", node_year="1\n2\n3\n"))
    assert got.named == [(0, 1), (2, 2)] and got.notes.endswith("not stored: node_year.csv.gz")
    assert got.x.tolist() == X and got.y.tolist() == [[4], [5], [6]]
    assert convert(ogb("ogbn_products") / "raw").named == [(0, 1), (1, 0), (2, 2), (2, 2)]
    assert "does not say whether its graph is undirected" in convert(ogb("mine")).notes
    with pytest.raises(ValueError, match="must hold one graph"):
        convert(ogb("ogbg_molhiv", **{"num-node-list": "1\n2\n"}))
    with pytest.raises(ValueError, match="several types"):
        convert(ogb("ogbn_mag", **{"triplet-type-list": "a,b,c\n"}))


def test_ogb_in_binary(convert, small_pieces, tmp_path):
    (raw := tmp_path / "papers/raw").mkdir(parents=True)
    edges, x = np.arange(400).reshape(2, 200) % 99, np.arange(500.0).reshape(100, 5)
    counts = {"num_nodes_list": [100], "num_edges_list": [200]}
    np.savez_compressed(raw / "data.npz", edge_index=edges, node_feat=x, node_year=x, **counts)
    np.savez_compressed(raw / "node-label.npz", node_label=x[:, :1])
    got = convert(raw.parent, reorder=True)
    assert np.array_equal(got.edges, edges) and got.notes.endswith("not stored: node_year")
    assert np.array_equal(got.x, x) and np.array_equal(got.y, x[:, :1])
