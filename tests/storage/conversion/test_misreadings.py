"""Files that could be taken for another graph, or other values, than they hold."""

import gzip
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import torch

from adaptive_gnn.tools.datasets import load_graph

EDGES = [(2, 3), (3, 4), (4, 0), (0, 2), (1, 4), (3, 1)]
F, Y = [0.0, 0.5, 1.0, 1.5, 2.0], [0, 1, 0, 1, 1]
RATINGS = [
    (1, 1, 4.0, 964982703),
    (1, 2, 3.0, 964982704),
    (2, 2, 5.0, 964982705),
    (3, 3, 1.0, 964982706),
    (3, 1, 2.0, 964982707),
]
TRIPLES = [(3, 0, 4), (5, 0, 6), (4, 1, 6), (7, 2, 4), (2, 2, 6), (0, 1, 1)]
FORMS = {
    "comma": {"index": False},
    "tab": {"index": False, "sep": "\t"},
    "semicolon": {"index": False, "sep": ";", "decimal": ","},
    "space": {"index": False, "sep": " "},
    "index": {},
    "parquet": None,
}
TEXT = ["comma", "tab", "semicolon", "space"]


@pytest.fixture
def save(tmp_path):
    """Saves as pandas does. Names of None give its numbered header, and of False no header."""

    def save(rows, names=None, form="comma", stem="table"):
        frame, path = pd.DataFrame(rows, columns=names or None), tmp_path / stem
        if form == "parquet":
            frame.rename(columns=str).to_parquet(path)
        else:
            frame.to_csv(path, header=names is not False, **FORMS[form])
        return path

    return save


@pytest.fixture
def edges(save):
    return save(EDGES, ["src", "dst"], stem="edges")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("names", ["id f label", "Class f node_id", "y id f", "id x y", "f target"])
def test_one_file_is_divided_into_features_and_labels(convert, save, edges, form, names):
    values = {"id": range(5), "node_id": range(5), "f": F, "x": F}
    table = save({name: values.get(name, Y) for name in names.split()}, names.split(), form)
    (link := table.with_name("link")).symlink_to(table)
    got = convert(edges, table, link)
    assert got.x.tolist() == [[f] for f in F] and got.y.tolist() == Y
    assert got.y.dtype == torch.int64 and "column 'f'" not in got.notes


@pytest.mark.parametrize("names", ["id a b c", "id label class c", "id x y z", None])
def test_without_one_name_for_the_label_it_is_asked_for(convert, save, edges, names):
    table = save(list(zip(range(5), F, Y, F, strict=True)), names.split() if names else False)
    known = {} if names else {"features.header": False}
    with pytest.raises(ValueError, match=r"is the label\? .*labels\.columns="):
        convert(edges, table, table, options=known)
    for option in ({"labels.columns": "3"}, {"features.columns": "2,4"}):
        got = convert(edges, table, table, options=known | option)
        assert got.x.tolist() == [[f, f] for f in F] and got.y.tolist() == Y
    got = convert(
        edges, table, table, options=known | {"labels.columns": "3", "features.columns": "3"}
    )
    assert got.x.flatten().tolist() == got.y.tolist() == Y


def test_a_label_is_no_feature_in_a_file_for_one_of_them(convert, save, edges):
    table = save(list(zip(range(5), F, Y, strict=True)), ["id", "f", "label"])
    got = convert(edges, table)
    assert got.x.tolist() == [[f] for f in F] and "not stored: column 'label'" in got.notes
    assert convert(edges, labels=table).y.tolist() == Y
    points = save(list(zip(F, Y, strict=True)), ["x", "y"])
    assert convert(edges, points).x.shape == (5, 2)


def test_several_features_named_like_labels_are_not_dropped(convert, save, edges):
    table = save(list(zip(F, Y, Y, strict=True)), ["age", "class_1", "class_2"])
    with pytest.raises(ValueError, match=r"'class_2' could be labels.*features\.columns="):
        convert(edges, table)
    assert convert(edges, table, options={"features.columns": "1-3"}).x.shape == (5, 3)


@pytest.mark.parametrize(
    "graph",
    [
        EDGES,
        [(u + 1, v + 1) for u, v in EDGES],
        [(u + 1, v + 1) for u, v in EDGES[::2] + EDGES[3:4]],
    ],
    ids=["from 0", "from 1", "fewer edges"],
)
@pytest.mark.parametrize("width", [1, 2, 3])
@pytest.mark.parametrize("stated", [None, 5])
def test_a_numbered_header_above_values(convert, save, graph, width, stated):
    inputs = save(graph, ["src", "dst"], stem="edges"), None, save([[y] * width for y in Y])
    with pytest.raises(ValueError, match=r"header that pandas .*labels\.header=yes") as error:
        convert(*inputs, num_nodes=stated)
    assert "num_nodes" not in str(error.value)
    got = convert(*inputs, num_nodes=stated, options={"labels.header": "yes"})
    assert got.y.reshape(5, -1)[:, 0].tolist() == Y


@pytest.mark.parametrize("first", [0, 1])
def test_a_numbered_header_above_keys(convert, save, first):
    edges = save([(u + first, v + first) for u, v in EDGES], ["src", "dst"], stem="edges")
    labels = save([(node + first, Y[node]) for node in (4, 2, 0, 1, 3)])
    with pytest.raises(ValueError, match=r"labels\.header=yes"):
        convert(edges, labels=labels)
    assert convert(edges, labels=labels, options={"labels.header": True}).y.tolist() == Y


def test_values_that_begin_as_a_header_would(convert, save, edges):
    assert convert(edges, labels=save(Y, False)).y.tolist() == Y
    assert convert(edges, labels=save([*Y, 2], False), num_nodes=6).y.tolist() == [*Y, 2]
    keyed = save(list(enumerate([1, *Y])), False)
    assert convert(edges, labels=keyed).y.tolist() == [1, *Y]


@pytest.mark.parametrize("form", TEXT)
@pytest.mark.parametrize("weights", [(), (7,)])
def test_a_numbered_header_above_edges(convert, save, form, weights):
    path = save([edge + weights for edge in EDGES], None, form)
    with pytest.raises(ValueError, match=r"pandas .*edges\.header=yes.*edges\.header=no"):
        convert(path)
    assert convert(path, options={"edges.header": "yes"}).named == EDGES
    assert convert(path, options={"edges.header": "no"}).named == [(0, 1), *EDGES]


def test_sorted_rows_do_not_make_a_header_an_edge(convert, save):
    both_ways = sorted(EDGES + [edge[::-1] for edge in EDGES])
    path, dense = [(i, i + 1) for i in range(1, 40)], list(combinations(range(20), 2))[1:]
    trees = ([(i + first, i // 2 + first) for i in range(1, 40)] for first in (0, 1))
    dense = [(u, v) for u, v in dense if v < 5 or (u + v) % 2 == 0]
    for rows in (sorted(EDGES), both_ways, path, [(0, 1), (1, 0)], dense, *trees):
        with pytest.raises(ValueError, match=r"edges\.header=yes"):
            convert(save(rows))


@pytest.mark.parametrize(
    "rows",
    [
        sorted(EDGES + [edge[::-1] for edge in EDGES]),
        sorted((u + 1, v + 1) for u, v in EDGES),
        sorted([(0, 0), *EDGES]),
    ],
    ids=["both ways", "from 1", "out of order"],
)
def test_a_numbered_header_above_sorted_edges_with_spaces(convert, save, rows):
    path = save(rows, None, "space")
    with pytest.raises(ValueError, match=r"pandas .*edges\.header=yes"):
        convert(path)
    assert convert(path, options={"edges.header": "yes"}).named == rows


@pytest.mark.parametrize("rows", [sorted(EDGES), [(1, 2), (2, 3), (3, 4)]])
def test_a_first_edge_that_nothing_settles_is_named(convert, save, rows):
    path = save([(0, 1), *rows], False, "space")
    got = convert(path)
    assert got.named == [(0, 1), *rows] and "edges.header=yes" in got.notes
    assert not convert(path, options={"edges.header": "no"}).notes


@pytest.mark.parametrize(
    ("rows", "names", "form"),
    [
        ([("ann", "bob"), ("cy", "di")], None, "comma"),
        ([(*edge, 1.0) for edge in EDGES], None, "tab"),
        ([(*edge, 1) for edge in EDGES], None, "index"),
        ([(*edge, 1) for edge in EDGES], None, "parquet"),
        (EDGES, ["a", "b"], "index"),
        ([(0, 1), (2, 1), (1, 0), (1, 2)], False, "comma"),
        ([(i, i + 1) for i in range(0, 40, 2)], False, "comma"),
        ([(0, 1), (0, 2), (1, 2)], False, "space"),
        ([(i, (i + 1) % 20) for i in range(20)], False, "comma"),
        ([(0, v) for v in range(1, 5)] + [(u, 50 - u) for u in range(1, 20)], False, "tab"),
    ],
)
def test_the_other_rows_settle_the_first(convert, save, rows, names, form):
    assert convert(save(rows, names, form)).named == [row[:2] for row in rows]


@pytest.mark.parametrize(
    ("names", "form"),
    [
        *(("userId movieId rating timestamp", form) for form in FORMS),
        ("customer shop score time", "comma"),
        ("uid iid rating ts", "comma"),
        ("u i weight ts", "comma"),
        ("source_user target_item weight ts", "comma"),
        (False, "tab"),
        (None, "parquet"),
    ],
)
def test_users_and_items_are_not_merged_unasked(convert, save, names, form):
    path = save(RATINGS, names and names.split(), form)
    with pytest.raises(ValueError, match=r"two kinds of node.*edges\.kinds=one.*edges\.kinds=two"):
        convert(path)
    assert convert(path, options={"edges.kinds": "one"}).named == [row[:2] for row in RATINGS]
    got = convert(path, options={"edges.kinds": "two"})
    user, item = names.split()[:2] if names else ("source", "destination")
    assert got.named == [(f"{user}:{u}", f"{item}:{i}") for u, i, *_ in RATINGS]
    assert got.store.num_nodes == 6


def test_ratings_by_as_many_users_as_there_are_items(convert, save):
    rows = np.random.default_rng(0).integers(1, [41, 41, 6], (600, 3))
    with pytest.raises(ValueError, match=r"edges\.kinds=two"):
        convert(save(rows, False, "tab"))
    links = rows[rows[:, 0] != rows[:, 1]]
    for graph in (links, np.vstack([links, [(node, node, 1) for node in range(1, 41)]])):
        assert convert(save(graph, False, "tab")).store.num_nodes == 40


def test_two_kinds_show_only_in_the_whole_file(convert, save):
    pairs = [(user, item) for user in range(12) for item in range(300) if (user + item) % 3]
    late = [(user, 5000 + user) for user in range(1100)] + [(7, 7)]
    for path in (save(pairs[1:], False), save(late, ["student", "course"], stem="late")):
        with pytest.raises(ValueError, match=r"edges\.kinds=two"):
            convert(path)
    assert convert(save(late[:-1], ["student", "course"])).named == late[:-1]


@pytest.mark.parametrize(
    "names",
    [
        "x y",
        "paper_a paper_b",
        "citing cited",
        "user_id friend_id",
        "caller callee",
        "fromUser toUser",
        "srcip dstip",
        "subject object",
        "column_0 column_1",
        "author coauthor",
        "paper_id ref_id",
        "init_node term_node",
    ],
)
def test_names_for_one_kind_of_node(convert, save, names):
    assert convert(save(EDGES, names.split())).named == EDGES


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2)], ids=["middle", "first"])
@pytest.mark.parametrize(
    ("names", "form"), [(False, "tab"), (None, "parquet"), (["V1", "V2", "V3"], "comma")]
)
@pytest.mark.parametrize("size", ["small", "sorted", "sparse", "worded"])
def test_the_ends_of_triples_are_asked_for(convert, save, order, names, form, size):
    drawn = np.random.default_rng(0).integers([900, 20, 900], size=(3000, 3)).tolist()
    triples = {
        "small": TRIPLES,
        "sorted": sorted(drawn),
        "sparse": [(h, r * 47, t) for h, r, t in drawn],
        "worded": [(h, "abc"[r], t) for h, r, t in TRIPLES],
    }[size]
    path = save([[triple[i] for i in order] for triple in triples], names, form)
    with pytest.raises(ValueError, match=r"edges\.columns="):
        convert(path)
    head = order.index(0) + 1
    got = convert(path, options={"edges.columns": f"{head}-{head},3-3"})
    assert got.named == [(h, t) for h, _, t in triples]


def test_a_few_triples(convert, save):
    triples = [(3, 0, 4), (4, 1, 3), (2, 2, 4), (3, 1, 2)]
    path = save(triples, False, "tab")
    with pytest.raises(ValueError, match=r"head, relation, tail.*edges\.columns="):
        convert(path)
    assert convert(path, options={"edges.columns": "1,3"}).named == [t[::2] for t in triples]
    weighted = [(*edge, weight) for weight, edge in enumerate(EDGES, 1)]
    assert convert(save(weighted, False, "tab")).named == EDGES


@pytest.mark.parametrize("high", [2, 6, 20, 900, 10**9])
@pytest.mark.parametrize("by", [None, 0, 1])
def test_a_third_column_of_integers_is_usually_a_value(convert, save, high, by):
    rows = np.random.default_rng(0).integers([900, 900, high], size=(4000, 3))
    rows = rows if by is None else rows[rows[:, by].argsort()]
    assert np.array_equal(convert(save(rows, False, "space")).edges.T, rows[:, :2])


@pytest.mark.parametrize(
    "cells",
    [
        [f"{1_700_000_001 + i}" for i in range(5)],
        [f"{1_700_000_001 + i:.18e}" for i in range(5)],
        [f"{1_700_000_000.25 + i}" for i in range(5)],
        [f"1.70000000{i}e9" for i in range(5)],
        [f"40.712775{i}" for i in range(5)],
        [f"{i}e-60" for i in range(5)],
        ["0", "1", "-16777217", "2", "3"],
    ],
    ids=lambda cells: cells[2],
)
@pytest.mark.parametrize("role", ["features", "labels"])
def test_values_are_not_merged_unasked(convert, write, edges, cells, role):
    table = write("id,a,b\n" + "".join(f"{i},0.5,{c}\n" for i, c in enumerate(cells)), "x.csv")
    with pytest.raises(ValueError, match=rf"column 3: .* rounded .*{role}\.dtype=float64"):
        convert(edges, **{role: table})
    for dtype in ("float64", "float32"):
        got = convert(edges, **{role: table}, options={f"{role}.dtype": dtype})
        stored = got.x if role == "features" else got.y
        assert stored[:, 1].tolist() == np.array(cells, float).astype(dtype).tolist()


def test_integers_in_an_npz_graph_are_not_rounded(tmp_path):
    np.savez(tmp_path / "g.npz", indptr=[0, 0, 1], indices=[0], x=[[3], [1_700_000_001]])
    with pytest.raises(ValueError, match=r"x\[1, 0\] is 1700000001, which float32 would round"):
        load_graph(tmp_path / "g.npz")


def test_ordinary_rounding_is_no_fault(convert, save):
    x = np.random.default_rng(0).normal([0, 100, 1e9, 0, 0], [1, 1, 1e8, 0, 0], (5000, 5))
    x[:, 3], x[::2, 3] = 0.3, 0.1 + 0.2
    x[:, 4] = 1 / (1 + np.exp(20 * x[:, 0]))
    got = convert(np.array([[0, 1, 2], [1, 2, 4999]]), save(x, list("abcde")))
    assert np.array_equal(got.x, x.astype(np.float32))


@pytest.mark.parametrize(
    ("text", "remaining"),
    [
        ("% asym dynamic\n% 3 3 3\n1 2 +1 100\n2 3 +1 200\n1 2 -1 300\n", [(2, 3)]),
        ("% asym dynamic\n1 2 -1 300\n2 1 1 5\n1 2 1 100\n", [(2, 1)]),
        ("% asym dynamic\n1 2 1\n2 3 1\n1 2 -1\n1 2 1\n", [(2, 3), (1, 2)]),
        ("% sym dynamic\n1 2 1 -5\n2 3 1 0\n2 1 -1 -2.5\n", [(2, 3), (3, 2)]),
        ("% asym dynamic\n1 2 1 1\n1 2 -1 1\n", []),
        ("% asym signed\n1 2 1\n2 3 -1\n", [(1, 2), (2, 3)]),
    ],
)
def test_konect_keeps_the_edges_that_remain(convert, write, text, remaining):
    got = convert(write(text), reorder=True)
    assert got.named == remaining and ("column 3" in got.notes) == ("signed" in text)


def test_a_long_history_of_edges(convert, small_pieces, write):
    events = np.random.default_rng(0).integers([1, 1, 0, 0], [12, 12, 2, 300], (600, 4)).tolist()
    last = {(u, v): row for _, row, u, v in sorted((e[3], i, *e[:2]) for i, e in enumerate(events))}
    text = "".join(f"{u} {v} {2 * adds - 1:+} {time}\n" for u, v, adds, time in events)
    expected = [tuple(events[row][:2]) for row in sorted(last.values()) if events[row][2]]
    assert convert(write("% asym dynamic\n" + text)).named == expected
    with pytest.raises(ValueError, match="line 602, column 3: '2' neither adds"):
        convert(write("% asym dynamic\n" + text + "1 2 2 5\n"))


@pytest.mark.parametrize(
    ("folder", "nodes", "count"),
    [
        *((name, 3, 4) for name in ("ppassoc", "ogbl_ppa_pyg", "ogbl-ddi", "ppassoc_v5")),
        *((name, 3, 2) for name in ("citation-v2", "wikikg-v2", "ogbl_citation2")),
        ("renamed", 4267, 4),
    ],
)
def test_ogb_is_known_under_any_of_its_names(convert, write, folder, nodes, count):
    files = {"edge": "0,1\n1,2\n", "num-node-list": f"{nodes}\n", "num-edge-list": "2\n"}
    for name, text in files.items():
        write(gzip.compress(text.encode()), f"{folder}/raw/{name}.csv.gz")
    got = convert(write("", f"{folder}/RELEASE_v1.txt").parent)
    assert got.store.num_edges == count and not got.notes
