"""Edge lists in text, as people publish and save them."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from adaptive_gnn.storage.readers import lines
from adaptive_gnn.storage.readers.opening import open_inputs
from adaptive_gnn.storage.readers.sources import InputError

NUMBERS = [(0, 1), (1, 2), (2, 0)]
NAMES = [("NA", "007"), ("007", "Zoë B"), ("Zoë B", "NA")]
CLEAN = "source,target\nNA,007\n007,Zoë B\nZoë B,NA\n"
MATRIX = "%%MatrixMarket matrix coordinate real {}\n% a remark\n{}\n2 1 .5\n3 3 1\n"

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
few = settings(
    max_examples=30,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def read(path, **options):
    options = {f"edges.{name}": value for name, value in options.items()}
    ends = []
    for ids in open_inputs(path, {}, options, False, path.parent)[0].pieces():
        ends += ids.decode().split("\0") if isinstance(ids, bytes) else ids.tolist()
    return list(zip(ends[::2], ends[1::2], strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "0 1\n1 2\n2 0",
        "# Nodes: 3\n#From To\n0\t1\r\n\r\n  1   2 \r# a remark\n2\t0\n",
        "node_1,node_2,\n0,1,\n1,2,\n2,0,\n,,\n",
        "a;b;weight\n0;1;0,5\n1;2;1,5\n2;0;2\n",
        "0 1 0,5\n1 2 1,5\n2 0 2,5\n",
        "0 1 {'a': 1, 'b': 2}\n1 2 {'a': 1, 'b': 2}\n2 0 {'a': 1, 'b': 2}\n",
        "My graph, as of May,\nBy me\n\nx,y\n0,1\n1,2\n2,0\n",
        'sep=;\n"a";"b"\n"0";"1"\n"1";"2"\n"2";"0"\n',
        ",Target ID,Source ID\n0,1,0\n1,2,1\n2,0,2\n",
        "a , b\n0 , 1\n1 , 2\n2 , 0\n",
        "a,\tb\n0,\t1\n1,\t2\n2,\t0\n",
        "0.0|1.0\n1.0|2.0\n2.0|0.0\n",
        "".join(f"{u:f} {v:f}\n" for u, v in NUMBERS),
        ",0,1\n0,0,1\n1,1,2\n2,2,0\n",
        "# dst src\n1 0\n2 1\n0 2\n",
        "".join(f"{u:.18e} {v:.18e}\n" for u, v in NUMBERS),
    ],
)
def test_numbers_in_any_dress(write, text):
    assert read(write(text)) == NUMBERS


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-32")),
        *(CLEAN.encode(name) for name in ("utf-16-le", "utf-16-be")),
        *(module.compress(CLEAN.encode("utf-16")) for module in (gzip, bz2, lzma)),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("ë", "e\u0308", 1),
        CLEAN.replace("Zoë B", '"Zoë B"').replace(",", " "),
        CLEAN.removeprefix("source,target\n"),
        CLEAN.replace(" ", "\xa0", 1),
        "Friends,\n,\n" + CLEAN,
        "".join(f'"{u}" "{v}" {{}}\n' for u, v in NAMES),
    ],
    ids=lambda content: "",
)
def test_names_in_any_dress(write, content):
    assert read(write(content)) == NAMES


@pytest.mark.parametrize("module", [gzip, bz2, lzma], ids=lambda module: module.__name__)
def test_every_stream_of_a_compressed_file_counts(write, module):
    empty, first, last = map(module.compress, (b"", b"0 1\n1 2\n", b"2 0\n"))
    assert read(write(empty + first + last)) == NUMBERS
    faults, padded = [b"?" + last[1:], last[:3], last[:-1]], bytes(4) + last + bytes(8)
    if module is bz2:  # the only one of the formats that has no padding
        faults.append(padded)
    else:
        assert read(write(empty + first + padded)) == NUMBERS
    for damaged in faults:
        with pytest.raises(InputError, match="damaged or truncated"):
            read(write(first + damaged))


def test_round_ids_as_r_writes_them(write):
    text = '"","from","to"\n"1",1e+05,99999\n"2",-3,1.2e+07\n'
    assert read(write(text)) == [(100_000, 99_999), (-3, 12_000_000)]


def test_a_first_edge_that_looks_like_a_header_is_kept(write):
    assert read(write("v1,v2\nv3,v4\n")) == [("v1", "v2"), ("v3", "v4")]
    assert read(write("source,target\nu,v\na,b\n")) == [("u", "v"), ("a", "b")]


@pytest.mark.parametrize(
    ("content", "message", "options", "edges"),
    [
        ("ann,bob\ncy,di\n", "line 1: .* header or an edge", {"header": "yes"}, [("cy", "di")]),
        ("My graph\n0,1\n1,2\n2,0\n", "line 1: expected 2 fields", {"skip_rows": 1}, NUMBERS),
        ("id,a,b\n7,0,1\n", "which of the columns", {"columns": "a,3"}, [(0, 1)]),
        ("a likes b\nb likes a\n", "which of the", {"columns": [1, 3]}, [("a", "b"), ("b", "a")]),
        (
            "1,2\n2,3\n3,x\n",
            "line 3, column 2: 'x'",
            {"ids": "text"},
            [*zip("123", "23x", strict=True)],
        ),
        (
            "#a,b\nb,b\n",
            "line 1: .* comment or a row",
            {"comments": "no"},
            [("#a", "b"), ("b", "b")],
        ),
        (
            "a,b\n0,1\n#N/A,5\n1,2\n2,0\n",
            "line 3: .* comment or a row",
            {"comments": True},
            NUMBERS,
        ),
        (CLEAN.encode("cp1252"), "line 3: not valid UTF-8", {"encoding": "cp1252"}, NAMES),
        (f"中\n{CLEAN}".encode("utf-16-le"), "2: the control", {"encoding": "utf-16-le"}, NAMES),
        ("0,0,1\n1,1,2\n2,2,0\n", "first column counts the rows", {"columns": "2,3"}, NUMBERS),
        ("0 1 2\n1 2 0\n", "must be transposed", {"columns": "1,2"}, NUMBERS[:2]),
        ("0 1 1\n1 0 0\n1 0 0\n", "a matrix", {"columns": "1,2"}, [(0, 1), (1, 0), (1, 0)]),
        ("3 3\n0 1\n1 2\n2 0\n", "numbers of nodes and edges", {"header": "yes"}, NUMBERS),
        ("0,1\nann,bob\n", "header or an edge", {"header": "yes"}, [("ann", "bob")]),
        ("a,b,start,end\n0,1,1990,1995\n", "which of the", {"columns": "a,b"}, NUMBERS[:1]),
        ("A 1,2\nA 3,2\n", "commas and spaces", {"delimiter": ","}, [("A 1", "2"), ("A 3", "2")]),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_doubt_names_the_option_that_settles_it(write, content, message, options, edges):
    with pytest.raises(InputError, match=message) as error:
        read(write(content))
    assert f"edges.{next(iter(options))}=" in str(error.value)
    assert read(write(content), **options) == edges


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no data"),
        ("0\n1\n2\n", "one column"),
        ("# a\n\n0,1\n1\n2,0\n", "line 4: expected 2 fields, got 1"),
        ("0\n1,2\n2,0\n", "line 1: expected 2 fields"),
        ("0,1\n1,\n2,0\n", "line 2, column 2: a node's name is empty"),
        ("0,1\n1,2\n2,1.23E+11\n", "line 3, column 2"),
        (CLEAN + 'a,"b\nc,d"\n', "line 5: unbalanced quotes"),
        ("0;1\xa0000\n1;2\xa0000\n", "line 1, column 2: .* not a whole number"),
        (CLEAN + CLEAN, "line 5, column 1: the header again"),
        ("from,to,n\ncode,code,trips\na,b,1\nb,c,2\n", "line 2: .* second row of headings"),
        ("0,1\n" + "1" * 2**21, "line 2: longer than the limit of 1,048,576"),
        (gzip.compress(b"0,1\n" * 100)[:-9], "damaged or truncated"),
        (bz2.compress(b"0,1\n") + b"damage" * 2**16, "damaged or truncated"),
        ("35\t1.033\n35\t1.050.679\n", "line 1, column 2: .* not a whole number"),
        ("origin,count\nABE,853\nABQ,1\n", "which of the columns"),
        (MATRIX.format("general", "3 3 3"), "declared to hold 3 edges, but holds 2"),
        (MATRIX.format("general", "2 2 2"), "line 5, column 1: 3 is outside 1 to 2"),
        (MATRIX.format("general", "3 4 2"), "two kinds of node"),
        (MATRIX.format("general", "3 3").replace("coordinate", "array"), "'matrix coordinate'"),
        ("% bip unweighted\n1 1\n", "bipartite"),
    ],
    ids=lambda value: "",
)
def test_a_fault_is_named(write, content, message):
    with pytest.raises(InputError, match=message):
        read(write(content))


@pytest.mark.parametrize(
    ("text", "names", "edges", "note"),
    [
        ("0 1\n1 3\n", [0, 1, 2, 3], [(0, 1), (1, 3)], "1 of the ids up to 3 have no edge"),
        ("9 -5 0.5\n0 9 1\n", [-5, 0, 9], [(9, -5), (0, 9)], "not stored: column 3"),
        ("7 007\n7 07\n", ["7", "007", "07"], [("7", "007"), ("7", "07")], "store.names"),
        ("# Undirected graph\n0 1\n", [0, 1], [(0, 1)], "calls the graph undirected"),
        (MATRIX.format("symmetric", "4 4 2"), [1, 2, 3, 4], [(2, 1), (3, 3), (1, 2)], "column 3"),
        (MATRIX.format("general", "3 3 2"), [1, 2, 3], [(2, 1), (3, 3)], "store.names"),
        ("% sym unweighted\n1 3\n", [1, 2, 3], [(1, 3), (3, 1)], "store.names"),
        ("% asym weighted\n% 1 4 4\n1 3  2.5 \n", [1, 2, 3, 4], [(1, 3)], "column 3"),
    ],
)
def test_which_nodes_there_are(convert, write, text, names, edges, note):
    got = convert(write(text))
    assert (got.names, got.named) == (names, edges) and note in got.notes


def test_a_column_called_by_a_number(write):
    path = write(",0,1\n0,5,6\n")
    with pytest.raises(InputError, match="such as 3-3"):
        read(path, columns="1,2")
    assert read(path, columns="0,1") == read(path, columns="2-3") == [(5, 6)]
    with pytest.raises(InputError, match="two different columns"):
        read(path, columns="2,2")


def test_one_late_name_makes_all_ids_names(convert, small_pieces, write):
    edges = [(str(i % 50), str(i % 7)) for i in range(400)] + [("9" * 30, "3")]
    got = convert(write("".join(f"{u} {v}\n" for u, v in edges)), reorder=True)
    assert got.named == edges
    assert got.names == list(dict.fromkeys(name for edge in edges for name in edge))


def test_published_files(convert):
    if not (folder := os.environ.get("ADAPTIVE_GNN_DATA")):
        pytest.skip("ADAPTIVE_GNN_DATA is not set")
    for facts in json.loads(Path(folder, "catalog.json").read_text())["edge_lists"].values():
        got = convert(Path(folder, facts["file"]), undirected=not facts["directed"])
        assert (got.store.num_nodes, got.store.num_edges) == (facts["nodes"], facts["edges"])


names = st.text("ab07 é中\",;|\t'.-", min_size=1, max_size=6).filter(lambda s: s == s.strip())


@few
@given(
    edges=st.lists(st.tuples(names, names), min_size=1, max_size=8),
    delimiter=st.sampled_from(",;\t| "),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    batch=st.integers(5, 60),
)
def test_what_csv_writes_is_read_back(
    write, monkeypatch, edges, delimiter, quoting, newline, encoding, batch
):
    assume(delimiter != " " or quoting == csv.QUOTE_ALL)
    monkeypatch.setattr(lines, "BATCH_CHARACTERS", batch)
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=newline)
    writer.writerows([("source", "target"), *edges])
    assert read(write(text.getvalue().encode(encoding)), ids="text") == edges


@few
@given(
    count=st.integers(6, 20),
    place=st.integers(0, 20),
    delimiter=st.sampled_from(",;\t "),
    bad=st.sampled_from(["5", "5_6_7", "5_x", "x_5", '"5_6', "5_6.5", "5_\0"]),
    batch=st.integers(5, 60),
)
def test_a_bad_row_is_named_wherever_it_is(write, monkeypatch, count, place, delimiter, bad, batch):
    monkeypatch.setattr(lines, "BATCH_CHARACTERS", batch)
    rows = [f"{i}_{i + 2}" for i in range(count)]
    rows.insert(place := min(place, count), bad)
    with pytest.raises(InputError, match=rf"line {2 * place + 1}\b"):
        read(write("\n\n".join(rows).replace("_", delimiter)))


@few
@given(st.text('01a,; \t"#%\n\n-.', max_size=30))
def test_any_text_gives_edges_or_a_message(write, text):
    path = write(text)
    try:
        assert 0 < len(read(path)) <= len(text.splitlines())
    except InputError as error:
        assert str(path) in str(error)
