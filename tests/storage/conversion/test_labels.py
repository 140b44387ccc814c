"""Labels for only some nodes, labels that are words, and lists in one cell."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import adaptive_gnn as ag

FIVE = "src,dst\n2,3\n3,4\n4,0\n0,2\n1,4\n3,1\n"
NAMED = "src,dst\nann,bob\nbob,cy\n"


@pytest.fixture
def labelled(convert, write):
    def labelled(text, edges=FIVE, num_nodes=None, **options):
        options = {f"labels.{name}": value for name, value in options.items()}
        return convert(
            write(edges), None, write(text, "y.csv"), options=options, num_nodes=num_nodes
        )

    return labelled


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("id,label\n0,1\n3,2\n", {}),
        ("id;label\r\n3;2\r\n1;\r\n0;1\r\n", {}),
        ("id,label\n0,1\n1,\n2,\n3,2\n4,\n", {}),
        ('label\n1\n""\n""\n2\n""\n', {}),
        ("id,label\n0,1\n1,NA\n3,2\n", {"missing": "NA"}),
        ("id,label\n0,1.0\n1,\n3,2.0\n", {"dtype": "int64"}),
    ],
)
def test_a_node_without_a_label_gets_minus_one(labelled, text, options):
    got = labelled(text, **options)
    assert got.y.dtype == torch.int64 and got.y.tolist() == [1, -1, -1, 2, -1]
    assert "3 of the 5 nodes lack a label; it is -1" in got.notes
    assert got.store.describe()["names"] is None and got.store.classes is None


def test_a_missing_target_is_nan(labelled):
    y = labelled("id,y\n0,-1\n3,2.5\n2,\n").y
    assert y.isnan().tolist() == [False, True, True, False, True] and y[[0, 3]].tolist() == [
        -1,
        2.5,
    ]


def test_minus_one_is_not_both_a_label_and_none(labelled):
    with pytest.raises(ValueError, match=r"has the label -1.* labels\.fill="):
        labelled("id,label\n0,1\n3,-1\n")
    assert labelled("id,label\n0,1\n3,-1\n", fill=-100).y.tolist() == [1, -100, -100, -1, -100]


@pytest.mark.parametrize(
    ("edges", "num_nodes", "text", "labels"),
    [
        ("src,dst\n0,1\n3,4\n", None, "id,label\n3,7\n", {0: -1, 1: -1, 2: -1, 3: 7, 4: -1}),
        ("src,dst\n0,1\n", 4, "id,label\n3,7\n", {0: -1, 1: -1, 2: -1, 3: 7}),
        ("src,dst\n10,20\n20,300\n", None, "id,label\n20,7\n", {10: -1, 20: 7, 300: -1}),
        ("src,dst\n1,2\n2,3\n", None, "id,label\n3,7\n", {1: -1, 2: -1, 3: 7}),
        (NAMED, None, "name,label\ncy,7\n", {"ann": -1, "bob": -1, "cy": 7}),
    ],
)
def test_a_few_labels_leave_the_nodes_as_they_are(
    labelled, convert, write, edges, num_nodes, text, labels
):
    got = labelled(text, edges, num_nodes)
    assert dict(zip(got.names, got.y.tolist(), strict=True)) == labels
    assert got.names == convert(write(edges), num_nodes=num_nodes).names


@pytest.mark.parametrize(
    ("edges", "text", "message"),
    [
        (FIVE, "id,label\n1,0\n2,0\n3,0\n4,0\n5,0\n", "line 6: there is no node '5'"),
        (FIVE, "id,label\n1,0\n1,2\n", "line 3: a second row for the node 1"),
        (NAMED, "name,label\nanne,1\n", "not in .* such as 'anne'"),
        (FIVE, "label\n1\n2\n", "has 2 rows"),
        (FIVE, "id,label\n0,1\n1,NA\n2,3\n", r"line 3, column 2: 'NA' .*labels\.missing="),
        (FIVE, "id,label\n0,1\n1,one\n2,3\n", r"line 3, column 2: 'one' .*labels\.classes=yes"),
        (FIVE, "id,label\n0,10%\n1,20%\n", "'10%' is not a number"),
        (FIVE, "id,label\n0,EU\n1,NA\n", r"'NA' could be a class .*missing=NA.*classes=yes"),
        (FIVE, "id,label\n0,Cat\n1,cat\n", "'Cat' and 'cat' could be one class"),
        (FIVE, ",paper,label\n0,4,1\n1,2,1\n", "'paper' could name the node"),
        (FIVE, ",paper,label\n0,3,cat\n1,4,cat\n", "'paper' could name the node"),
        (FIVE, "0,1\n4,6\n2,2\n", r"header that pandas writes.* labels\.header=yes"),
        (FIVE, "species\ncat\ndog\ncat\ndog\n", "'species', so it could be a header"),
        (NAMED, "paper,topic\nann,x\nbob,x\n", "'topic', so it could be a header"),
        ("src,dst\nkey,b\nb,c\n", "key,noun\nb,verb\nc,noun\n", "or that of the node 'key'"),
        (FIVE, "id,label\n0,tensor(0.5000)\n1,tensor(1.)\n", "or a number"),
        (FIVE, "id,label\n0,1.5 kg\n1,2 kg\n", "or a number"),
        (FIVE, 'id,label\n0,"1,0"\n1,"0,1"\n', "a fraction or a list"),
        (FIVE, "id,label\n0,cat.\n1,cat\n", "could be one class"),
        (FIVE, "id,label\n0,\n1,\n", "has no label for any node"),
        (FIVE, "id,label\n0,cat\n1,cat|dog\n", "could be several labels"),
    ],
)
def test_doubtful_labels_are_refused(labelled, edges, text, message):
    with pytest.raises(ValueError, match=message):
        labelled(text, edges)


def test_a_few_labels_in_many_pieces_beside_features(convert, small_pieces, write):
    rng = np.random.default_rng(0)
    edges, x, some = (
        rng.integers(900, size=(2, 3000)),
        rng.random((900, 2)),
        rng.permutation(900)[:400],
    )
    text = "id,label\n" + "".join(f"{node},c{node % 7}\n" for node in some)
    got = convert(edges, x, write(text, "y.csv"), reorder=True)
    expected = np.full(900, -1)
    expected[some] = some % 7
    assert np.array_equal(got.y, expected) and np.array_equal(got.x, x)


@pytest.mark.parametrize(
    "text",
    [
        "id,label\n0,cat\n1,dog\n2,cat\n3,bird\n4,dog\n",
        "paper_id\tkind\n4\tdog\n1\tdog\n2\tcat\n3\tbird\n0\tcat\n",
        "0 cat\n1 dog\n2 cat\n3 bird\n4 dog\n",
        "label\ncat\ndog\ncat\nbird\ndog\n",
        "cat\ndog\ncat\nbird\ndog\n",
    ],
)
def test_words_are_numbered_and_kept(labelled, text):
    got = labelled(text)
    assert got.y.dtype == torch.int64 and got.y.tolist() == [1, 2, 1, 0, 2]
    assert ag.storage.open(got.store.path).classes == ["bird", "cat", "dog"]


def test_the_options_settle_what_is_a_class(labelled):
    text = "id,label\n0,EU\n1,NA\n2,Asía\n"
    got = labelled(text, missing="NA")
    assert (got.store.classes, got.y.tolist()) == (["Asía", "EU"], [1, -1, 0, -1, -1])
    got = labelled(text, classes="yes")
    assert (got.store.classes, got.y.tolist()) == (["Asía", "EU", "NA"], [1, 2, 0, -1, -1])
    got = labelled("id,label\n0,70\n1,500\n2,70\n", classes="yes")
    assert (got.store.classes, got.y.tolist()) == (["500", "70"], [1, 0, 1, -1, -1])


def test_words_that_begin_below_the_sample(convert, write):
    text = "id,label\n" + "".join(f"{node},\n" for node in range(1500)) + "1500,cat\n"
    got = convert(np.array([[0, 1, 2], [1, 2, 1500]]), None, write(text, "y.csv"))
    assert got.store.classes == ["cat"] and got.y.tolist() == [-1] * 1500 + [0]


def test_more_names_than_a_manifest_holds(convert, write):
    text = "id,label\n" + "".join(f"{node},{'é' * 100}{node}\n" for node in range(2000))
    with pytest.raises(ValueError, match="different labels, and their names take over"):
        convert(np.array([[0, 1, 2], [1, 2, 1999]]), None, write(text, "y.csv"))


@pytest.mark.parametrize(
    ("column", "dtype", "classes"),
    [
        (pa.array([1, None, 0], pa.uint8()), torch.int16, None),
        (pa.array([True, None, False]), torch.int8, None),
        (pa.array(["dog", None, "cat"]), torch.int64, ["cat", "dog"]),
        (pa.array(["dog", None, "cat"]).dictionary_encode(), torch.int64, ["cat", "dog"]),
    ],
)
def test_labels_with_gaps_in_parquet(convert, write, tmp_path, column, dtype, classes):
    pq.write_table(pa.table({"id": [4, 0, 2], "label": column}), tmp_path / "y.parquet")
    got = convert(write(FIVE), None, tmp_path / "y.parquet")
    assert got.y.dtype == dtype and got.y.tolist() == [-1, -1, 0, -1, 1]
    assert got.store.classes == classes


@pytest.mark.parametrize(
    "text",
    [
        "node_id\tfeature\tlabel\n0\t1,0,0.5\t1\n2\t0,1,1\t2\n1\t0,-1,0\t0\n",
        'id,x,label\n0,"[1, 0, 0.5]",1\n2,"[0, 1, 1]",2\n1,"[0, -1, 0]",0\n',
        "id,x,label\n0,[1.  0.  0.5],1\n2,[0. 1. 1.],2\n1,[ 0. -1.  0.],0\n",
        "id;x;label\n0;1 0 .5;b\n2;0 1 1;c\n1;0 -1 0;a\n",
        "id\ta\tb\tlabel\n0\t1\t[0,.5]\t1\n2\t0\t[1,1]\t2\n1\t0\t[-1,0]\t0\n",
    ],
)
def test_a_list_in_a_cell_gives_several_features(convert, write, text):
    table = write(text, "nodes.tsv")
    got = convert(write("src,dst\n0,1\n1,2\n"), table, table)
    assert got.x.tolist() == [[1, 0, 0.5], [0, -1, 0], [0, 1, 1]] and got.y.tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (
            ["1,0,0", "4,7", "0,1,1"],
            "line 3, column 2: a list of 2 values, but the first row's has 3",
        ),
        (["[1, 2]", "[1, ...]", "[0, 1]"], r"line 3, column 2: '\.\.\.' is not a number"),
        (["1,000,000", "2,500,000", "3,000,000"], "line 2, column 2: .* is not a number"),
        (["1 000", "2 500", "3 000"], "line 2, column 2: .* is not a number"),
    ],
)
def test_what_is_no_even_list_is_refused(convert, write, cells, message):
    text = "id\tx\n" + "".join(f"{node}\t{cell}\n" for node, cell in enumerate(cells))
    with pytest.raises(ValueError, match=message):
        convert(write("src,dst\n0,1\n1,2\n"), write(text, "x.tsv"))


def test_true_is_one(labelled):
    got = labelled("id,label\n0,True\n3,True\n")
    assert (got.store.classes, got.y.tolist()) == (["False", "True"], [1, -1, -1, 1, -1])


@pytest.mark.parametrize(
    ("edges", "text"),
    [
        (NAMED, "label,f\ncy,3.5\nann,1.5\nbob,2.5\n"),
        (NAMED, 'word,vec\ncy,"[3.5]"\nann,[1.5]\nbob,[2.5]\n'),
        ("src,dst\n0 a,0 1\n0 1,1 1\n", "cell\tf\n1 1\t3.5\n0 a\t1.5\n0 1\t2.5\n"),
    ],
)
def test_a_first_column_of_names_is_the_key(convert, write, edges, text):
    got = convert(write(edges), write(text, "x.csv"))
    assert got.x.tolist() == [[1.5], [2.5], [3.5]]
