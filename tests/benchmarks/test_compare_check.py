from argparse import Namespace

import pytest

from benchmarks import compare_check


def answer(stock, patched, first=None):
    return {
        "speedup": stock and stock / patched,
        "agrees": False if first else True if stock else None,
        "stock": {"step_ms": stock},
        "patched": {"step_ms": patched},
        "agreement": {"first_difference": first},
    }


def loop(**times):
    return {"loop": {side: {"time": {"ms": ms}} for side, ms in times.items()}}


@pytest.mark.parametrize(
    ("name", "direct", "found", "verdict"),
    [
        ("typed", loop(stock=4, patched=2), answer(4.4, 2), "ok"),
        ("typed", loop(stock=4, patched=2), answer(4.8, 2), "FAIL"),
        ("typed", loop(stock=4, patched=2), answer(None, 2), "FAIL: not measured"),
        ("typed-loader", loop(patched=2), answer(None, 2.1), "ok"),
        ("wrong-kernel", {}, answer(4, 2), "FAIL: not flagged"),
        ("wrong-kernel", {}, answer(4, 2, {"module": "conv"}), "ok: flagged at conv"),
        ("pna", {}, None, "FAIL: no result"),
    ],
)
def test_an_answer_is_held_to_the_suite(name, direct, found, verdict):
    assert compare_check.judged(name, direct, found)["Verdict"] == verdict


@pytest.mark.parametrize("name", ["pna", "cora-gcn", "wrong-kernel"])
def test_a_script_is_python_that_knows_nothing_of_the_patch(name, tmp_path):
    options = Namespace(folder=tmp_path, device="cpu", scale=0.01)
    source = compare_check.write_script(name, options).read_text()
    compile(source, name, "exec")
    assert "adaptive_gnn" not in source
