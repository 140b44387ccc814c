import json

from benchmarks import search


def test_every_case_gives_a_record(capsys, monkeypatch):
    monkeypatch.setattr(search, "BATCHES", [(4, 20, 3)])
    monkeypatch.setattr(search, "_SECONDS", 0)
    monkeypatch.setattr(search, "_TURNS", 1)
    search.main(["--device", "cpu", "--points", "400"])
    records = [*map(json.loads, capsys.readouterr().out.splitlines())]
    assert sum("ours_range_ms" in record for record in records) == 7
    assert sum("memory_growth" in record for record in records) == 10
