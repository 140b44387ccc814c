from benchmarks.targets import outcomes


def step_record(suite, speedup, degree=30, memory=0.25, status="ok"):
    stock = {"peak_bytes": 1000} if speedup else None
    step = {"speedup": speedup, "stock": stock, "patched": {"peak_bytes": 1000 * memory}}
    size = {"nodes": 10, "edges": 10 * degree}
    return {"suite": suite, "status": status, "train": step, "infer": step, **size}


def judge(*records):
    return {o.what: (o.measured, o.met, o.cases) for o in outcomes(list(records))}


def test_large_graphs_are_split_by_degree_and_averaged_geometrically():
    judged = judge(
        step_record("large", 4, degree=20, memory=0.1),
        step_record("large", 25, memory=0.4),
        step_record("large", None),
        step_record("large", 2, degree=19),
    )
    cases = "2; 1 left out: stock ran out of memory"
    assert judged["Training step, dense graphs"] == ("10.00x stock PyG", True, cases)
    assert judged["Peak training memory, dense graphs"] == ("0.20 of stock PyG's", True, cases)
    assert judged["Training step, sparse graphs"] == ("2.00x stock PyG", False, "1")


def test_a_wrong_result_fails_its_target_however_fast():
    judged = judge(step_record("large", 10), step_record("large", 99, status="mismatch"))
    assert judged["Training step, dense graphs"] == ("10.00x stock PyG", False, "1; 1 failed")


def test_one_slow_case_fails_the_small_suite():
    what = "Small suite, training step"
    assert judge(step_record("small", 3), step_record("small", 0.96))[what][1]
    assert not judge(step_record("small", 3), step_record("small", 0.95))[what][1]


def test_only_the_two_sums_are_held_against_cusparse():
    common = {"suite": "operators", "status": "ok", "device_type": "cuda"}
    judged = judge(
        common | {"subject": "sum", "speedup": 1.0},
        common | {"subject": "weighted-sum", "speedup": 2.89},
        common | {"subject": "max"},
    )
    assert judged == {"Sum and weighted sum": ("1.70x cuSPARSE", True, "2")}


def test_accuracy_is_judged_by_its_largest_gap():
    common = {"suite": "accuracy", "status": "ok", "stock_accuracy": [0.80, 0.82]}
    judged = judge(common | {"patched_accuracy": [0.815]}, common | {"patched_accuracy": [0.79]})
    assert judged == {"Accuracy, strict": ("largest gap -2.00 points", False, "2")}
