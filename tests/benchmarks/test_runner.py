import json
import os
from dataclasses import replace

import numpy as np
import pytest
import torch

import adaptive_gnn as ag
from benchmarks import case, environment, results, run, tables
from benchmarks.suites import SUITES, accuracy, operators

ARXIV = ("--graphs", "synthetic-arxiv")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "results.jsonl"


@pytest.fixture
def launch(out, no_collections):
    small = ("--scale", "0.0005", "--effort", "0.01", "--widths", "16", "--commit", "abc")
    yield lambda suite, *arguments: run.main([suite, *small, "--out", str(out), *arguments])
    torch.backends.cuda.matmul.allow_tf32 = False  # on a GPU the runner turns it on


@pytest.fixture
def measured(monkeypatch):
    """Swaps the large suite's measurement for one that logs its calls and fails on GIN."""
    calls = []

    def measure(case, bench, effort):
        calls.append(case.subject)
        if case.subject == "gin":
            raise RuntimeError("broken")
        return {"status": "ok", "stock_accuracy": [1], "patched_accuracy": [1]}

    monkeypatch.setitem(SUITES, "large", replace(SUITES["large"], measure=measure))
    return calls


def test_every_operator_agrees_with_float64(launch, out):
    assert launch("operators", *ARXIV) == 0
    records = results.read(out)
    assert [record["subject"] for record in records] == list(operators.OPERATORS)
    assert all(record["output_error"] < 1e-4 for record in records)
    assert records[0]["versions"]["torch"] == torch.__version__
    if torch.cuda.is_available():
        assert set(records[0]["cusparse"]) == {"CSR_ALG2", "CSR_ALG3"}


def test_a_wide_sum_is_checked_and_timed_in_bfloat16_too(launch, out, monkeypatch):
    arguments = "operators", *ARXIV, "--operators", "sum", "--widths", "256"
    assert launch(*arguments) == 0
    (record,) = results.read(out)
    assert 0 < record["bfloat16_error"] < 1e-2 and record["bfloat16"]["samples"] >= 2
    gspmm = ag.gspmm
    monkeypatch.setattr(ag, "gspmm", lambda *given: gspmm(*given) * (4 / given[3].itemsize))
    assert launch(*arguments, "--commit", "def") == 1


def test_a_wrong_operator_is_a_mismatch(launch, out, monkeypatch):
    monkeypatch.setattr(ag, "gspmm", lambda graph, op, reduce, x, weight: x)
    assert launch("operators", *ARXIV, "--operators", "mean") == 1
    assert results.read(out)[0]["status"] == "mismatch"


def test_every_suite_runs_on_a_file_and_is_tabulated(launch, out, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(accuracy, "_EPOCHS", 2)
    mask = np.ones(4, bool)
    graph = {"indptr": range(5), "indices": [1, 0, 3, 2], "graph_ptr": [0, 2, 4]}
    np.savez(tmp_path / "pairs.npz", **graph, y=[0, 0, 1, 1], train_mask=mask, test_mask=mask)
    suites = [
        suite for suite in SUITES if not suite.startswith(("dgl-", "sampling", "models", "loops"))
    ]
    for suite in suites:
        subject = "sum" if suite == "operators" else "gcn"
        assert launch(suite, "--graphs", str(tmp_path / "pairs.npz"), "--models", subject) == 0
    assert launch("minibatch", "--graphs", "synthetic-products", "--models", "gcn") == 0
    capsys.readouterr()
    tables.main([str(out)])
    printed = capsys.readouterr().out
    assert all(f"### {suite}\n" in printed for suite in suites)
    assert "synthetic-products (scale 0.0005) | gcn, 16" in printed


def test_a_failure_is_recorded_and_only_it_is_retried(launch, out, measured):
    arguments = ("large", *ARXIV, "--models", "gcn", "gin", "gat")
    assert launch(*arguments) == 1
    assert [record["status"] for record in results.read(out)] == ["ok", "failed", "ok"]
    with out.open("a") as file:
        file.write('{"suite": "cut short')
    launch(*arguments)
    launch(*arguments, "--keep-failed")
    assert measured == ["gcn", "gin", "gat", "gin"]
    assert json.loads(out.read_text().splitlines()[-1])["failure"] == "RuntimeError: broken"
    launch(*arguments, "--commit", "def")
    assert [record["commit"] for record in results.read(out)] == ["def"] * 3


def test_a_lost_gpu_hands_the_rest_to_a_new_process(launch, measured, monkeypatch):
    def execv(program, argv):
        raise SystemExit(run.main(argv[3:]))

    monkeypatch.setattr(environment, "is_usable", lambda device: False)
    monkeypatch.setattr(os, "execv", execv)
    with pytest.raises(SystemExit):
        launch("large", *ARXIV, "--models", "gcn", "gin", "gat")
    assert measured == ["gcn", "gin", "gat"]


def test_each_graph_is_built_once(out, launch, measured, monkeypatch):
    built, build = [], case.synthetic_graph
    monkeypatch.setattr(
        case, "synthetic_graph", lambda name, **how: built.append(name) or build(name, **how)
    )
    graphs = ["synthetic-arxiv", "synthetic-reddit"]
    options = ["--scale", "0.002", "--effort", "0.01", "--widths", "8", "--out", str(out)]
    run.main(["operators", "large", "--graphs", *graphs, "--models", "gcn", "sum", *options])
    assert len(results.read(out)) == 4
    assert built == graphs


def test_no_case_starts_after_the_budget(launch, measured, capsys):
    assert launch("large", *ARXIV, "--budget", "1e-9") == 0
    assert not measured
    assert "8 left" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("large", "--graphs", "cora"), "unknown graph 'cora'; expected artist,"),
        (("large", "--graphs", "absent.npz"), "absent.npz does not exist"),
        (("large", "--models", "gcnn"), "unknown model or operator 'gcnn'"),
        (("large", "--budget", "-1"), "expected a positive number"),
        (("small",), "set ADAPTIVE_GNN_DATA"),
    ],
)
def test_mistakes_stop_the_run_before_it_starts(launch, capsys, monkeypatch, arguments, message):
    monkeypatch.delenv("ADAPTIVE_GNN_DATA", raising=False)
    with pytest.raises(SystemExit):
        launch(*arguments)
    assert message in capsys.readouterr().err
