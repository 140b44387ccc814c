"""The project's speed, memory and accuracy targets, worked out from records."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean, geometric_mean

from benchmarks.case import Record

_DENSE_DEGREE = 20
_SAMPLING = {
    "neighbors": ("an epoch of neighbours", 8),
    "neighbors-weighted": ("an epoch of weighted neighbours", 8),
    "loader": ("DGL's DataLoader", 3),
    "loader-weighted": ("DGL's DataLoader, weighted", 3),
    "ladies": ("LADIES", 5),
    "walks": ("uniform walks", 4),
    "walks-weighted": ("weighted walks, with their tables", 12),
    "node2vec": ("node2vec, against all CPU cores", 50),
    "training": ("a training epoch", None),
}


@dataclass(frozen=True)
class Outcome:
    """`met` is None for a figure that has no target."""

    what: str
    measured: str
    target: str
    met: bool | None
    cases: str


def outcomes(records: list[Record]) -> Iterator[Outcome]:
    """One outcome for each target that the records bear on. A failed case fails its target."""

    def suite(name: str) -> list[Record]:
        return [record for record in records if record["suite"] == name]

    yield from _accuracy("Accuracy, strict", suite("accuracy"))
    # A case that failed before its size was known counts against both groups.
    dense = [r for r in suite("large") if "edges" not in r or _is_dense(r)]
    sparse = [r for r in suite("large") if "edges" not in r or not _is_dense(r)]
    yield from _mean_speedup("Training step, dense graphs", dense, "train", 8)
    yield from _memory("Peak training memory, dense graphs", dense, 1 / 3)
    yield from _mean_speedup("Training step, sparse graphs", sparse, "train", 2.5)
    yield from _memory("Peak training memory, sparse graphs", sparse, None)
    yield from _mean_speedup("Inference, dense graphs", dense, "infer", None)
    yield from _mean_speedup("Inference, sparse graphs", sparse, "infer", None)
    for name, label in (("small", "Small"), ("minibatch", "Mini-batch")):
        for step, words in (("train", "training step"), ("infer", "inference")):
            yield from _worst_case(f"{label} suite, {words}", suite(name), step)
    yield from _against_cusparse(suite("operators"))
    yield from _mean_speedup("Training step on the CPU", suite("cpu"), "train", 8)
    yield from _against_dgl(suite)
    yield from _sampling(suite)


def _against_dgl(suite: Callable[[str], list[Record]]) -> Iterator[Outcome]:
    yield from _accuracy("DGL: accuracy, strict", suite("dgl-accuracy"))
    operators, large = (
        [record for record in suite(name) if record["device_type"] == "cuda"]
        for name in ("dgl-operators", "dgl-large")
    )
    for what, subjects, target in (
        ("sum and weighted sum", ("sum", "weighted-sum"), 2),
        ("max, dot, 8-head sum, edge softmax", ("max", "dot", "8-head-sum", "edge-softmax"), 3),
    ):
        chosen = [record for record in operators if record["subject"] in subjects]
        ratios = [record["speedup"] for record in _ok(chosen)]
        yield from _mean(f"DGL: {what}", chosen, ratios, "DGL", target)
    halves = [record for record in operators if "half" in record]
    ratios = [record["ours"]["ms"] / record["half"]["ms"] for record in _ok(halves)]
    yield from _mean("DGL: 8-head sum in float16", halves, ratios, "float32", 1)
    yield from _mean("DGL: training step, large", large, _speedups(large, "train"), "DGL", 1.8)
    yield from _mean("DGL: inference, large", large, _speedups(large, "infer"), "DGL", None)
    for name, label in (("small", "small"), ("minibatch", "mini-batch"), ("cpu", "CPU")):
        for step, words in (("train", "training step"), ("infer", "inference")):
            yield from _worst_case(f"DGL: {label} suite, {words}", suite(f"dgl-{name}"), step)


def _sampling(suite: Callable[[str], list[Record]]) -> Iterator[Outcome]:
    on_gpu = [record for record in suite("sampling") if record["device_type"] == "cuda"]
    for where, records in (("", on_gpu), (" on the CPU", suite("sampling-cpu"))):
        for subject, (what, target) in _SAMPLING.items():
            chosen = [record for record in records if record["subject"] == subject]
            ratios = [record["speedup"] for record in _ok(chosen)]
            yield from _mean(
                f"Sampling{where}: {what}", chosen, ratios, "DGL", 1 if where else target
            )
    loaders = ("pyg-loader", "PyG"), ("dgl-loader", "DGL"), ("block-loader", "the store")
    for subject, name in loaders:
        chosen = [record for record in suite("sampling-accuracy") if record["subject"] == subject]
        yield from _accuracy(f"Sampling: accuracy with {name}'s loader", chosen)


def _is_dense(record: Record) -> bool:
    return record["edges"] >= _DENSE_DEGREE * record["nodes"]


def _ok(records: list[Record]) -> list[Record]:
    return [record for record in records if record["status"] == "ok"]


def _outcome(
    what: str, measured: str, target: str, met: bool | None, records: list[Record], used: int
) -> Outcome:
    failed = len(records) - len(_ok(records))
    cases = [str(used)]
    if left_out := len(records) - failed - used:
        cases.append(f"{left_out} left out: stock ran out of memory")
    if failed:
        cases.append(f"{failed} failed")
    return Outcome(what, measured, target, met and not failed, "; ".join(cases))


def _speedups(records: list[Record], step: str) -> list[float]:
    return [r[step]["speedup"] for r in _ok(records) if r[step]["speedup"]]


def _mean(
    what: str, records: list[Record], ratios: list[float], peer: str, target: float | None
) -> Iterator[Outcome]:
    if records:
        mean = geometric_mean(ratios) if ratios else 0
        measured = f"{mean:.2f}x {peer}" if ratios else "none"
        goal, met = (f"≥ {target}x", mean >= target) if target else ("", None)
        yield _outcome(what, measured, goal, met, records, len(ratios))


def _mean_speedup(
    what: str, records: list[Record], step: str, target: float | None
) -> Iterator[Outcome]:
    return _mean(what, records, _speedups(records, step), "stock PyG", target)


def _against_cusparse(records: list[Record]) -> Iterator[Outcome]:
    sums = [
        r for r in records if r["subject"] in ("sum", "weighted-sum") and r["device_type"] == "cuda"
    ]
    ratios = [record["speedup"] for record in _ok(sums)]
    return _mean("Sum and weighted sum", sums, ratios, "cuSPARSE", 1.6)


def _memory(what: str, records: list[Record], target: float | None) -> Iterator[Outcome]:
    steps = [record["train"] for record in _ok(records) if record["train"]["speedup"]]
    shares = [
        step["patched"]["peak_bytes"] / step["stock"]["peak_bytes"]
        for step in steps
        if step["stock"]["peak_bytes"]
    ]
    if shares:
        mean = geometric_mean(shares)
        goal, met = (f"≤ {target:.2f}", mean <= target) if target else ("", None)
        yield _outcome(what, f"{mean:.2f} of stock PyG's", goal, met, records, len(shares))


def _worst_case(what: str, records: list[Record], step: str) -> Iterator[Outcome]:
    if records:
        ratios = _speedups(records, step)
        slower = sum(1 / ratio > 1.05 for ratio in ratios)
        measured = "none"
        if ratios:
            measured = f"{geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x, {slower} slower"
        met = bool(ratios) and not slower
        yield _outcome(what, measured, "none over 5% slower", met, records, len(ratios))


def _accuracy(what: str, records: list[Record]) -> Iterator[Outcome]:
    if records:
        gaps = [
            100 * (fmean(record["patched_accuracy"]) - fmean(record["stock_accuracy"]))
            for record in _ok(records)
        ]
        measured = f"largest gap {max(gaps, key=abs):+.2f} points" if gaps else "none"
        met = all(abs(gap) <= 1 for gap in gaps)
        yield _outcome(what, measured, "within 1 point", met, records, len(gaps))
