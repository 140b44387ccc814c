import json
from pathlib import Path

import pytest

from benchmarks import results
from benchmarks.page.__main__ import filled, main
from benchmarks.page.sources import Sources

RESULTS = Path(results.__file__).parent
PAGE = "Prose.\n\n<!-- generated: speed-targets -->\nstale\n<!-- end -->\n\nMore prose.\n"


@pytest.fixture
def folder(tmp_path):
    """Holds one case of the large suite, in which every side ran."""

    def step(ms):
        return {"time": {"ms": ms}, "first_call_ms": 9, "peak_bytes": 8, "our_kernels": True}

    both = {"stock": step(40), "patched": step(2), "speedup": 20}
    times = {"compiled": 1, "pyg-compile": 5, "pyg-csr": 7, "dgl": 6}
    record = {
        **{"suite": "large", "graph": "artist", "subject": "gcn", "width": 64, "scale": 1},
        **{"device": "GPU", "device_type": "cuda", "versions": {}, "commit": "abc"},
        **{"status": "ok", "nodes": 10, "edges": 300, "cache_bytes": 600, "bypassed": 0},
        **{"train": both, "infer": both},
        "sides": {
            k: {"status": "ok", "train": step(ms), "infer": step(ms)} for k, ms in times.items()
        },
    }
    (tmp_path / "results.jsonl").write_text(json.dumps(record) + "\n")
    return tmp_path


def test_the_committed_page_matches_the_results(capsys):
    assert main(["--check"]) == 0, capsys.readouterr().out


def test_what_is_missing_is_shown_as_not_measured(folder):
    page = filled(PAGE, Sources.read(folder)).replace("\N{MULTIPLICATION SIGN}", "x")
    assert page.startswith("Prose.\n\n") and page.endswith("-->\n\nMore prose.\n")
    assert "stale" not in page
    row = "| 5.00x the fastest peer, worst 5.00x | ≥ 2x, none under 0.95x: met so far |"
    assert f"our better mode {row} 1; 175 not measured |" in page
    assert "| Training step, small graphs, replayed | not measured | ≥ 7x |  |" in page


def test_cases_in_which_only_compiled_pyg_fits_are_shown_apart(folder):
    (record,) = results.read(folder / "results.jsonl")
    sides = record["sides"]
    huge = {
        "subject": "gatv2",
        "train": record["train"] | {"stock": None, "speedup": None},
        "sides": {
            "compiled": sides["compiled"],
            "pyg-compile": {"status": "ok", "train": {"time": {"ms": 70}}},
            "dgl": {"status": "ok", "train": None},
        },
    }
    results.append(folder / "results.jsonl", record | huge)
    broken = huge | {"width": 256, "sides": huge["sides"] | {"dgl": {"status": "failed"}}}
    results.append(folder / "results.jsonl", record | broken)
    small = {"suite": "small", "graph": "cora", "sides": {"replay": sides["compiled"]}}
    results.append(folder / "results.jsonl", record | small)
    page = filled(PAGE.replace("speed-targets", "behind-the-means"), Sources.read(folder))
    page = page.replace("\N{MULTIPLICATION SIGN}", "x")
    assert "only compiled PyG fits | 70x | 70x | 1 |" in page
    assert "| the other large cases | 5x | 5x | 1; 1 failed; 173 not measured |" in page
    assert "| the attention models among those |  |  | 0; 1 failed; 64 not measured |" in page
    assert "| small graphs, stock PyG | 40 ms |" in page
    assert "| small graphs, replayed | 1 ms |" in page


def test_only_the_gpu_that_ran_a_suite_last_counts(folder):
    (record,) = results.read(folder / "results.jsonl")
    results.append(folder / "results.jsonl", record | {"device": "another", "width": 256})
    assert [r["width"] for r in Sources.read(folder).gpu if r["status"] == "ok"] == [256]


def test_the_whole_page_is_redrawn_for_other_results(folder):
    pytest.importorskip("matplotlib")
    page = folder / "performance.md"
    page.write_text((RESULTS.parent / "docs" / "performance.md").read_text("utf-8"), "utf-8")
    arguments = ["--results", str(folder), "--page", str(page)]
    assert [main([*arguments, *check]) for check in (["--check"], [], ["--check"])] == [1, 0, 0]
    assert "| training, against DGL | 3.00" in page.read_text("utf-8")
    assert "cuSPARSE (not measured)" in (folder / "plots" / "operators.svg").read_text("utf-8")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PAGE.replace("speed-", "sped-"), "unknown region 'sped-targets'"),
        (PAGE.replace("<!-- end -->", "") + PAGE, "lacks its line"),
    ],
)
def test_a_damaged_region_is_refused(folder, text, message):
    with pytest.raises(ValueError, match=message):
        filled(text, Sources.read(folder))
