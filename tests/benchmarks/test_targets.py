import pytest

from benchmarks.targets import outcomes

BEST = "Training step, large graphs, our better mode"
PEERS = {"pyg-compile": 6, "pyg-csr": 5, "dgl": 4}


def step_record(suite, speedup, degree=30, memory=0.25, status="ok", subject="gcn"):
    """Patched takes 1 ms."""
    stock = {"peak_bytes": 1000, "time": {"ms": speedup}} if speedup else None
    patched = {"peak_bytes": 1000 * memory, "time": {"ms": 1}}
    step = {"speedup": speedup, "stock": stock, "patched": patched}
    size = {"nodes": 10, "edges": 10 * degree, "device_type": "cuda", "subject": subject}
    return {"suite": suite, "status": status, "train": step, "infer": step, **size}


def side(ms, **facts):
    """`ms` may be None for out of memory, or a status."""
    if isinstance(ms, str):
        return {"status": ms}
    step = ms and {"time": {"ms": ms}, "our_kernels": True, **facts}
    return {"status": "ok", "train": step, "infer": step}


def with_sides(times, suite="large", stock=20, subject="gcn"):
    sides = {name: ms if isinstance(ms, dict) else side(ms) for name, ms in times.items()}
    return step_record(suite, stock, subject=subject) | {"sides": sides}


def judge(*records):
    return {o.what: (o.measured, o.met, o.cases) for o in outcomes(list(records))}


def test_large_graphs_are_split_by_degree_and_averaged_geometrically():
    judged = judge(
        step_record("large", 8, degree=20, memory=0.1),
        step_record("large", 32, memory=0.4),
        step_record("large", None),
        step_record("large", 2, degree=19),
    )
    cases = "2; 1 left out: out of memory"
    assert judged["Training step, dense graphs"] == ("16.00x stock PyG", True, cases)
    assert judged["Peak training memory, dense graphs"] == ("0.20 of stock PyG's", True, cases)
    assert judged["Training step, sparse graphs"] == ("2.00x stock PyG", False, "1")


def test_a_wrong_result_fails_its_target_however_fast():
    judged = judge(step_record("large", 20), step_record("large", 99, status="mismatch"))
    assert judged["Training step, dense graphs"] == ("20.00x stock PyG", False, "1; 1 failed")


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ({}, "4.00x"),
        ({"compiled": 0.5}, "8.00x"),
        ({"compiled": 2}, "4.00x"),
        ({"compiled": "failed"}, "4.00x"),
        ({"compiled": side(0.5, our_kernels=False)}, "4.00x"),
        ({"compiled": "mismatch"}, "none"),
        ({"dgl": None}, "5.00x"),
        ({"dgl": "failed"}, "none"),
        ({"pyg-compile-static": 3}, "3.00x"),
        (dict.fromkeys(PEERS), "20.00x"),
    ],
)
def test_our_better_mode_is_held_against_the_fastest_peer(times, expected):
    measured, met, _ = judge(with_sides(PEERS | times))[BEST]
    assert (measured.split()[0], met) == (expected, expected != "none")


def test_the_fastest_peer_is_unknown_until_all_that_apply_were_tried():
    assert BEST not in judge(with_sides({"pyg-compile": 6, "dgl": 4}))
    assert BEST in judge(with_sides({"pyg-compile": 6, "dgl": 4}, subject="gat"))


def test_one_case_behind_a_peer_fails_the_target():
    fast, slow = with_sides(dict.fromkeys(PEERS, 10)), with_sides(PEERS | {"dgl": 0.9})
    assert judge(fast, slow)[BEST] == ("3.00x the fastest peer, worst 0.90x", False, "2")


def test_running_out_of_memory_where_a_peer_does_not_is_a_failure():
    record = with_sides(PEERS, stock=None)
    record["train"]["patched"] = None
    assert judge(record)[BEST] == ("none", False, "0; 1 failed")


def test_a_step_that_was_not_replayed_counts_at_its_time():
    records = (
        with_sides({"replay": side(ms, replayed=ms < 1)}, suite="small", stock=4)
        for ms in (0.25, 4)
    )
    judged = judge(*records)["Training step, small graphs, replayed"]
    assert judged == ("4.00x stock PyG", False, "2; 1 ran eagerly")


def test_an_attention_step_is_fused_if_no_tensor_has_its_narrowest_width():
    records = (
        step_record("large", 9, subject="gat") | {"floats_per_edge": floats, "narrowest": 16}
        for floats in (8, 16)
    )
    assert judge(*records)["Those steps with no edges x width tensor"] == ("1 of 2", False, "2")


def test_one_slow_case_fails_the_small_suite():
    what = "Small suite, training step"
    assert judge(step_record("small", 3), step_record("small", 0.96))[what][1]
    assert not judge(step_record("small", 3), step_record("small", 0.95))[what][1]


def test_only_the_two_sums_are_held_against_cusparse():
    common = {"suite": "operators", "status": "ok", "device_type": "cuda", "width": 256}
    common |= {"nodes": 1, "edges": 20, "ours": {"ms": 3}}
    judged = judge(
        common | {"subject": "sum", "speedup": 1.0, "bfloat16": {"ms": 1.5}},
        common | {"subject": "weighted-sum", "speedup": 4.0},
        common | {"subject": "max"},
    )
    assert judged == {
        "Sum and weighted sum": ("2.00x cuSPARSE, worst 1.00x", True, "2"),
        "bfloat16 sum at width 256, dense graphs": ("2.00x our float32", True, "1"),
    }


def test_accuracy_is_judged_by_its_largest_gap():
    common = {"suite": "accuracy", "status": "ok", "stock_accuracy": [0.80, 0.82]}
    judged = judge(common | {"patched_accuracy": [0.815]}, common | {"patched_accuracy": [0.79]})
    assert judged == {"Accuracy, strict": ("largest gap -2.00 points", False, "2")}
