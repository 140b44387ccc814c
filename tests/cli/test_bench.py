import json
import re

from adaptive_gnn.tools.workloads import comparison

QUICK = ("--models", "gcn", "--seconds", "0.01")


def test_prints_a_row_for_each_step(cli, graph_file):
    done = cli("bench", graph_file, *QUICK)
    assert done.code == 0
    for step in ("training", "inference"):
        assert re.search(rf"gcn, 64, {step} +[\d.]+ ms +[\d.]+ ms +[\d.]+x", done.out)


def test_json_is_all_that_reaches_standard_output(cli, graph_file):
    done = cli("bench", graph_file, *QUICK, "--widths", "8", "16", "--json")
    cases = [json.loads(line) for line in done.out.splitlines()]
    assert [(case["width"], case["agrees"]) for case in cases] == [(8, True), (16, True)]


def test_a_wrong_result_fails_the_command(cli, graph_file, monkeypatch):
    monkeypatch.setattr(comparison, "row_error", lambda actual, expected: 1.0)
    done = cli("bench", graph_file, *QUICK)
    assert done.code == 1
    assert "differ from stock PyG's: gcn at width 64" in done.err
