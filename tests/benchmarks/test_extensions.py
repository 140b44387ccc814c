import json

from adaptive_gnn.tools.datasets import planted_communities
from benchmarks import public_names, scatters


def test_each_scatter_is_timed_on_our_kernels(capsys, monkeypatch):
    monkeypatch.setattr(scatters, "_SECONDS", 0)
    monkeypatch.setattr(scatters, "load_graph", lambda name: planted_communities(2048, 16))
    scatters.main(["--device", "cpu", "--width", "32"])
    records = [*map(json.loads, capsys.readouterr().out.splitlines())]
    assert [record["is_ours"] for record in records if "case" in record] == [True] * 3


def test_no_public_name_of_pygs_needs_an_extension(capsys):
    assert public_names.main([]) == 0
    assert "fail as stock, and 0 patched" in capsys.readouterr().out
