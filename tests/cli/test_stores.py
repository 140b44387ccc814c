import json

import pytest

import adaptive_gnn as ag
from tests.support.converted import read_back
from tests.support.stores import flip_bit, table_file


@pytest.fixture
def edges(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "edges.csv").write_text("ann;bob;1\ncy;di;2\n")
    (tmp_path / "x.csv").write_text("id,a,label\ndi,0,4\ncy,0,3\nbob,0,2\nann,0,1\n")
    return "edges.csv"


def test_convert_inspect_verify(cli, edges):
    done = cli("convert", edges, "out", "--features", "x.csv", "--labels", "x.csv", "--undirected")
    assert done.code == 0 and "4 nodes, 4 edges" in done.out
    assert "note: edges.csv: not stored: column 3" in done.err
    store = ag.storage.open("out")
    assert read_back(store).y.tolist() == [1, 2, 3, 4]

    facts = json.loads(cli("inspect", "--json", "out").out)
    assert (facts["num_nodes"], facts["num_edges"]) == (4, 4)
    assert "float32 [4, 1]" in cli("inspect", "out").out

    assert cli("verify", "out").code == 0
    flip_bit(file := table_file(store, "features"), 0)
    damaged = cli("verify", "out")
    assert damaged.code == 1 and file.name in damaged.err


def test_a_refusal_names_an_option_that_the_command_takes(cli, edges, tmp_path):
    (tmp_path / "ratings.csv").write_text("user,movie\n1,1\n1,2\n")
    refused = cli("convert", "ratings.csv", "out")
    assert refused.code == 2 and "edges.kinds=two" in refused.err
    done = cli("convert", "ratings.csv", "out", "--option", "edges.kinds=two")
    assert "3 nodes, 2 edges" in done.out


def test_a_store_is_replaced_only_when_asked(cli, edges):
    assert cli("convert", edges, "out").code == 0
    assert "already a store" in cli("convert", edges, "out").err
    flags = "--overwrite", "--no-reorder", "--option", "edges.skip_rows=1"
    assert "2 nodes, 1 edges" in cli("convert", edges, "out", *flags).out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["convert", "absent.csv", "out"], "No such file or directory: absent.csv"),
        (["convert", "edges.csv", "out", "--memory-budget", "1MB"], "needs at least"),
        (["convert", "edges.csv", "out", "--option", "header=no"], "must begin with edges."),
        (["convert", "edges.csv", "edges.csv", "--overwrite"], "only a store is ever replaced"),
        (["inspect", "."], "not a store"),
        (["verify", "absent"], "there is no store"),
    ],
)
def test_mistakes(cli, edges, tmp_path, arguments, message):
    done = cli(*arguments)
    assert done.code == 2 and message in done.err
    assert sorted(file.name for file in tmp_path.iterdir()) == ["edges.csv", "x.csv"]
