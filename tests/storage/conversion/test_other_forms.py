"""Adjacency lists, folders of parts, SciPy's matrices, and casts."""

import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import torch
from torch_geometric.data import Data

LISTS = {"edges.format": "adjacency"}
PATH = np.array([[0, 1], [1, 2], [2, 0]])


@pytest.mark.parametrize(
    "text",
    [
        "0 1 2 4\n1 0\n2\n3 2 4\n4 0 3\n5\n",
        "#prog\n# GMT Mon\n# \n0 1 2 4\r\n1 0\r\n\r\n2 \r\n3 2 4\r\n4 0 3\r\n5",
        "0: 1, 2, 4\n1: 0\n2:\n3: 2, 4\n4: 0, 3\n5:\n",
        "0,1,2,4\n1,0,,\n2,,,\n3,2,4,\n4,0,3,\n5,,,\n",
        "0\t[1, 2, 4]\n1\t[0]\n2\t[]\n3\t[2, 4]\n4\t[0, 3]\n5\t[]\n",
        '0,"[1, 2, 4]"\n1,[0]\n2,[]\n3,"[2, 4]"\n4,"[0, 3]"\n5,[]\n',
    ],
)
def test_an_adjacency_list(convert, write, text):
    got = convert(write(text), options=LISTS)
    assert got.named == [(0, 1), (0, 2), (0, 4), (1, 0), (3, 2), (3, 4), (4, 0), (4, 3)]
    assert got.names == list(range(6))


def test_an_adjacency_list_of_names_in_many_pieces(convert, small_pieces, write):
    lists = {f"n {i}": [f"n {j}" for j in range(i % 4)] for i in range(300)}
    text = "node,neighbours\n" + "".join(",".join([u, *vs]) + "\n" for u, vs in lists.items())
    options = LISTS | {"edges.delimiter": "comma", "edges.header": True}
    got = convert(write(text), options=options, reorder=True)
    assert got.named == [(u, v) for u, vs in lists.items() for v in vs] and got.names == [*lists]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("0 1 2 4\n1 0\n2 0 3\n3 2 4\n4 0 3\n", {}, r"adjacency list.* edges\.format=adjacency"),
        ("0 1 2\n1 0 2\n2 0 1\n3 0 1\n", {}, r"adjacency list.* edges\.format=adjacency"),
        ("4 4\n2 3\n1 4\n1 4\n2 3\n", LISTS, "line 4: a second list for the node '1'"),
        ("0 1:3 2:4\n1 0\n2 0 1\n", LISTS, "line 1: '1:3' does not look like one node"),
        ("1\t2,10\t3,5\n2\t3,7\n", LISTS, "line 1: what separates"),
        ("1 2 -1\n2 1 3\n", LISTS, "'-1' does not look"),
        ("a -> b c\n", LISTS, "'->' does not look"),
        ("a b c # hi\n", LISTS, "'#' does not look"),
        ("a\tb,c\n", LISTS | {"edges.delimiter": "tab"}, "'b,c' does not look"),
        ("ann,bob\nbob,cy\n", LISTS, r"line 1: what separates .* edges\.delimiter="),
        ("node friends\nann bob\n", LISTS, r"could be a header.* edges\.header=yes"),
        ("# nothing\n", LISTS, "holds no data"),
    ],
)
def test_doubtful_adjacency_lists(convert, write, text, options, message):
    with pytest.raises(ValueError, match=message):
        convert(write(text), options=options)


@pytest.fixture
def folder(write):
    def folder(name, parts, pattern="part-{}.csv"):
        write("", f"{name}/_SUCCESS")
        for number, content in enumerate(parts, 8):
            path = write(
                b"" if isinstance(content, np.ndarray) else content,
                f"{name}/{pattern.format(number)}",
            )
            if isinstance(content, np.ndarray):
                np.save(path, content)
        return path.parent

    return folder


@pytest.mark.parametrize(
    "parts",
    [
        ["src,dst\n2,0\n1,2\n", "src,dst\n0,2\n", "src,dst\n1,0\n"],
        ["", "src,dst\n", "src,dst\n2,0\n", gzip.compress(b"src,dst\r\n1,2\r\n0,2\r\n1,0")],
        ["sep=,\nsrc,dst\n2,0\n1,2\n", "sep=,\nsrc,dst\n0,2\n1,0\n"],
        ["2,0\n1,2", "0,2\n", "", "1,0\n"],
        ["2,0\n", "1,2\n", "0,2\n", "1,0\n"],
    ],
)
def test_a_folder_of_text_parts(convert, folder, parts):
    x = folder("x", ["id;a\n2;2,5\n0;0,5\n", "id;a\n1;1\n"])
    y = folder("y", ["id,label\n1,dog\n", "id,label\n0,cat\n"])
    got = convert(folder("edges", parts), x, y)
    assert got.named == [(2, 0), (1, 2), (0, 2), (1, 0)]
    assert got.x.tolist() == [[0.5], [1], [2.5]] and got.y.tolist() == [0, 1, -1]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (["src,dst\na,b\n", "dst,src\nc,d\n"], r"part-9\.csv does not begin with the header of"),
        (["src,dst\na,b\n", "c,d\n"], r"part-9\.csv does not begin with the header of"),
        (["a,b\nb,c\nc,a\n", "source,target\nc,d\n"], r"part-9\.csv begins with what looks like"),
        (["% sym unweighted\n1 2\n2 3\n"], "KONECT file; pass that file"),
        (["a,b\nb,c\nc,a\n", "a,b\nc,d\n"], r"each part begins with 'a,b'.* edges\.header=yes"),
        (["src,dst\n1,2\n", "src,dst\n3,4\n5,x\n"], r"part-9\.csv, line 3, column 2: 'x'"),
        (["src,dst\n1,2\n", "src,dst\n3,4,5\n"], r"part-9\.csv, line 2: expected 2 fields"),
    ],
)
def test_parts_that_disagree(convert, folder, parts, message):
    with pytest.raises(ValueError, match=message):
        convert(folder("edges", parts))


def test_a_folder_of_different_things_or_with_a_gap(convert, folder, write):
    edges = folder("edges", ["1,2\n2,3\n", "3,1\n"])
    write("3,2\n", "edges/part-11.csv")
    assert "no part between part-9.csv and part-11.csv" in convert(edges).notes
    write("1,2\n", "edges/nodes.csv")
    with pytest.raises(ValueError, match=r"holds nodes\.csv and part-8\.csv"):
        convert(edges)


def test_a_later_parts_fraction_does_not_round_an_earlier_label(convert, folder):
    with pytest.raises(ValueError, match=r"part-8\.csv, line 2.* would be rounded"):
        convert(PATH, None, folder("y", ["y\n16777217\n3\n", "y\n0.5\n"]))


@pytest.mark.parametrize("by_column", [False, True])
def test_shards(convert, small_pieces, folder, by_column):
    rng = np.random.default_rng(0)
    edges, x = rng.integers(300, size=(900, 2)), rng.random((300, 3), np.float32)
    parts = [part.T if by_column else part for part in np.split(edges, [2, 2, 500])]
    x_parts = folder("x", np.split(x, [1, 1, 200]), "x_{}.npy")
    got = convert(folder("edges", parts, "{}.npy"), x_parts, reorder=True)
    assert np.array_equal(got.edges.T, edges) and np.array_equal(got.x, x)


@pytest.mark.parametrize("second", [np.zeros((1, 3)), np.zeros((1, 2), np.float32), np.array(0.0)])
def test_shards_that_disagree(convert, folder, second):
    with pytest.raises(ValueError, match=r"9\.npy is .* cannot continue"):
        convert(PATH, folder("x", [np.zeros((2, 2)), second], "{}.npy"))


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
@pytest.mark.parametrize("saved", [False, True])
def test_scipys_matrices(convert, small_pieces, tmp_path, layout, saved):
    graph = scipy.sparse.random(200, 200, 0.02, layout, random_state=0)
    x = scipy.sparse.random(200, 30, 0.1, "csr", np.float32, random_state=1)
    inputs = [graph, x.asformat(layout)]
    if saved:
        inputs = [tmp_path / "graph.npz", tmp_path / "x.npz"]
        scipy.sparse.save_npz(inputs[0], graph)
        scipy.sparse.save_npz(inputs[1], x, compressed=layout == "csr")
    got, entries = convert(*inputs, reorder=True), graph.tocoo()
    assert np.array_equal(got.edges, [entries.row, entries.col])
    assert got.x.dtype == torch.float32 and np.array_equal(got.x, x.toarray())
    assert "not stored: the values of its entries" in got.notes


def test_the_zeros_in_a_block_are_no_edges(convert):
    blocks = scipy.sparse.bsr_array(np.array([[0, 1], [1, 0]]), blocksize=(2, 2))
    assert convert(blocks).named == [(0, 1), (1, 0)]


def test_a_matrix_keeps_its_empty_rows(convert):
    got = convert(scipy.sparse.csr_array((4, 4)), scipy.sparse.csr_array((4, 2)))
    assert got.named == [] and got.x.tolist() == [[0, 0]] * 4 and not got.notes


def test_faults_in_matrices(convert, tmp_path):
    def saved(name, **changes):
        keys = {"format": b"csr", "shape": [3, 3], "data": [1, 1], "indices": [1, 2]}
        np.savez(tmp_path / name, **keys | {"indptr": [0, 1, 2, 2]} | changes)
        return tmp_path / f"{name}.npz"

    assert convert(saved("good")).named == [(0, 1), (1, 2)]
    for inputs, message in [
        ([saved("a", shape=[3, 4])], "3 by 4"),
        ([saved("b", indptr=[0, 2, 1, 2])], "offsets do not ascend"),
        ([saved("c", indptr=[0, 2])], "do not fit its shape"),
        ([saved("d", indices=[1, 3])], "has the id 3"),
        ([PATH, saved("e", indices=[1, 3])], "outside its columns"),
        ([PATH, saved("f", format=b"csc")], r"\.tocsr\(\)"),
        ([saved("g", format=b"dia")], r"\.tocsr\(\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            convert(*inputs)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
@pytest.mark.parametrize("form", ["tensor", "npy", "text", "parquet", "matrix", "data"])
def test_features_are_cast_to_16_bits(convert, write, tmp_path, name, form):
    x = torch.tensor([[0.1, -3.3], [1e-3, 1000.7], [float("nan"), float("inf")]])
    np.save(tmp_path / "x.npy", x)
    pq.write_table(pa.table({"a": x[:, 0].numpy(), "b": x[:, 1].numpy()}), tmp_path / "x.parquet")
    inputs = {
        "tensor": (PATH, x),
        "npy": (PATH, tmp_path / "x.npy"),
        "text": (PATH, write("id,a,b\n2,nan,inf\n0,.1,-3.3\n1,1e-3,1000.7\n", "x.csv")),
        "parquet": (PATH, tmp_path / "x.parquet"),
        "matrix": (PATH, scipy.sparse.csr_array(x.numpy())),
        "data": (Data(x, torch.tensor(PATH.T)),),
    }
    got = convert(*inputs[form], options={"features.dtype": name}, reorder=True)
    torch.testing.assert_close(got.x, x.to(getattr(torch, name)), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("x", "name", "message"),
    [
        (torch.tensor([1, 2, 7e4]), "float16", "row 3: float16 cannot hold 70000"),
        (torch.tensor([1, 2**17, 0], dtype=torch.bfloat16), "float16", "row 2: .* cannot hold"),
        (np.array([0, 1e39, 0]), "bfloat16", "row 2: bfloat16 cannot hold"),
        (np.array([0, 1, 0.5]), "int64", r"row 3: int64 cannot hold 0\.5"),
        (np.zeros(3, complex), "float32", "complex"),
    ],
)
def test_a_cast_loses_only_precision(convert, x, name, message):
    with pytest.raises(ValueError, match=message):
        convert(PATH, x, options={"features.dtype": name})
