import json

from adaptive_gnn.sampling.programs.plan import PASSES
from benchmarks.sampling import passes


def test_every_pass_is_measured(tmp_path):
    sizes = ["--scale", "0.001", "--batches", "2", "--batch-size", "8", "--seconds", "0"]
    out = tmp_path / "passes.jsonl"
    passes.main([*sizes, "--device", "cpu", "--programs", "untidy-ladies", "--out", str(out)])
    records = [json.loads(line) for line in out.read_text().splitlines()]
    assert [record["without"] for record in records] == [None, *PASSES, "groups"]
    assert {record["device_type"] for record in records} == {"cpu"}
