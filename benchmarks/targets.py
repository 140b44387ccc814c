"""The project's speed, memory and accuracy targets, worked out from records."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from statistics import fmean

from adaptive_gnn.tools.workloads.framework import ATTENTION
from benchmarks import ratios
from benchmarks.case import Record
from benchmarks.models import GRAPH_MODELS, WITHOUT_GRAPH
from benchmarks.ratios import Figure, Gap, Ratio, Summary, over, speedup
from benchmarks.suites.operators import BFLOAT16_WIDTH

SUMS = ("sum", "weighted-sum")
SLOWEST = 1 / 1.05
STEPS = {"train": "training step", "infer": "inference"}
SAMPLING = {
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
MODEL_GOALS = {
    **dict.fromkeys(("meshgraphnet", "egnn", "schnet-forces"), 1.8),
    **dict.fromkeys(("cgconv", "edgeconv", "gatedgcn", "nbfnet"), 3),
    **dict.fromkeys(("pna", "link-decoder", "lightgcn"), 5),
}
LOOP_GOALS = (
    ("Cora", ("cora-gcn", "cora-gat"), None, (None, 8)),
    ("molecules", ("molecules-gin", "molecules-gine"), None, (1.4, 5)),
    ("16 edge types", ("typed",), None, (2, 4)),
    ("sampled SAGE", ("sampled-trimmed", "sampled-blocks"), "sampled-blocks", (1.3, 2.5)),
)
"""Each with the loop whose stock run is the peer, and the goals of the patch and of `replay`."""
NO_SLOWER = "none over 5% slower"
_FEWEST_FUSED_LAYERS = 48


@dataclass(frozen=True)
class Outcome:
    """`met` is None for a figure that has no target, or no case. A failed case fails its target."""

    what: str
    measured: str
    target: str
    met: bool | None
    cases: str
    complete: bool = True

    @property
    def verdict(self) -> str:
        if self.met is None:
            return ""
        return ("yes" if self.met else "no") + ("" if self.complete else ", so far")


def outcomes(records: list[Record]) -> Iterator[Outcome]:
    """One outcome for each target that the records bear on."""
    groups = (
        speed,
        safety,
        written_models,
        loops,
        loops_accuracy,
        against_dgl,
        on_the_cpu,
        sampling,
    )
    return (outcome for group in groups for outcome in group(records) if outcome.cases)


def select(records: list[Record], suite: str, subjects: Collection[str] = ()) -> list[Record]:
    return [
        r for r in records if r["suite"] == suite and (not subjects or r["subject"] in subjects)
    ]


def _on_gpu(records: list[Record]) -> list[Record]:
    return [record for record in records if record["device_type"] == "cuda"]


def _by_density(records: list[Record], dense: bool) -> list[Record]:
    """A case that failed before its size was known counts against both groups."""
    return [r for r in records if "edges" not in r or ratios.is_dense(r) == dense]


def speed(records: list[Record]) -> Iterator[Outcome]:
    large, small = select(records, "large"), select(records, "small")
    attention, stock = select(records, "large", ATTENTION), over("stock")
    yield mean("Training step, dense graphs", _by_density(large, True), stock, "stock PyG", 15)
    yield mean("Training step, sparse graphs", _by_density(large, False), stock, "stock PyG", 4)
    best, peer = over("fastest", mode="best"), "the fastest peer"
    yield mean("Training step, large graphs, our better mode", large, best, peer, 2, least=0.95)
    yield mean("Training step, large graphs, eager", large, over("fastest"), peer)
    compiled = over("fastest", mode="compiled")
    yield _noting(
        mean("Training step, large graphs, compiled", large, compiled, peer), large, "compiled"
    )
    yield mean("Inference, large graphs", large, over("stock", "infer"), "stock PyG", 10)
    yield mean("Inference, large graphs, against DGL", large, over("dgl", "infer"), "DGL", 3)
    yield mean("GAT, GATv2 and Transformer steps, our better mode", attention, best, peer, 3)
    yield _share("Those steps with no edges x width tensor", attention, _is_fused)
    operators = _on_gpu(select(records, "dgl-operators", ("max", "dot", "edge-softmax")))
    yield mean("Max, dot and edge softmax", operators, speedup, "DGL", 4)
    sums = _on_gpu(select(records, "operators", SUMS))
    yield mean("Sum and weighted sum", sums, speedup, "cuSPARSE", 1.8, least=0.95)
    wide = [r for r in sums if (r["subject"], r["width"]) == ("sum", BFLOAT16_WIDTH)]
    what = f"bfloat16 sum at width {BFLOAT16_WIDTH}, dense graphs"
    yield mean(what, _by_density(wide, True), ratios.over_float32("bfloat16"), "our float32", 1.5)
    yield mean("Training step, small graphs", small, stock, "stock PyG", 1.25)
    replayed = over("stock", mode="replay")
    yield _noting(
        mean("Training step, small graphs, replayed", small, replayed, "stock PyG", 7),
        small,
        "replay",
    )
    yield mean("Training step, mini-batches", select(records, "minibatch"), stock, "stock PyG", 1.3)
    census, what = select(records, "census"), "PyG layers with no edges x width tensor"
    yield _share(what, census, lambda record: float(record["fused"]), _FEWEST_FUSED_LAYERS)


def safety(records: list[Record]) -> Iterator[Outcome]:
    yield _accuracy("Accuracy, strict", select(records, "accuracy"))
    for label, dense, most in (("dense", True, 1 / 3), ("sparse", False, None)):
        chosen = _by_density(select(records, "large"), dense)
        yield _memory(f"Peak training memory, {label} graphs", chosen, "stock PyG", most)
    for name, label in (("small", "Small"), ("minibatch", "Mini-batch")):
        for step, words in STEPS.items():
            yield no_slower(f"{label} suite, {words}", select(records, name), step)


def written_models(records: list[Record]) -> Iterator[Outcome]:
    """The means leave out TransformerConv, which is a yardstick, and the models with no graph."""
    records = [r for r in _on_gpu(select(records, "models")) if r.get("scale", 1) == 1]
    suite, stock = select(records, "models", GRAPH_MODELS), over("stock")
    yield mean("Models: training step", suite, stock, "stock", 3.5)
    yield _memory("Models: peak memory", suite, "stock", 0.4)
    peer, best = "compiled stock", over("pyg-compile", mode="best")
    yield mean("Models: against torch.compile", suite, over("pyg-compile"), peer, 1.3)
    yield mean("Models: against torch.compile, our better mode", suite, best, peer, least=0.95)
    yield mean("Models: training step, replayed", suite, over("stock", mode="replay"), "stock")
    for name, goal in MODEL_GOALS.items():
        yield mean(f"Models: {name}", select(records, "models", [name]), stock, "stock", goal)
    yield _own_attention(records)
    yield _memory(
        "Models: peak memory of nnconv", select(suite, "models", ["nnconv"]), "stock", 0.25
    )
    for name in WITHOUT_GRAPH:
        summary = Summary.of(select(records, "models", [name]), stock)
        what = f"Models: {name}, identical results"
        yield _time_share(what, summary, "stock", 1.02)


def loops(records: list[Record]) -> Iterator[Outcome]:
    records = [r for r in _on_gpu(select(records, "loops")) if r.get("scale", 1) == 1]
    sides = {(r["subject"], r["device"]): r["loop"] for r in records if "loop" in r}

    def gain(
        mine: str, theirs: str = "stock", part: str = "time", peer: str | None = None
    ) -> Ratio:
        def ratio(record: Record) -> Figure:
            other = sides.get((peer or record["subject"], record["device"]), {})
            if theirs not in other:
                return Gap.MISSING if peer else Gap.INAPPLICABLE
            a, b = other[theirs], record["loop"][mine]
            return (
                a["first_ms"] / b["first_ms"] if part == "first" else a[part]["ms"] / b[part]["ms"]
            )

        return ratio

    for label, names, peer, goals in LOOP_GOALS:
        cases, words = select(records, "loops", names), "DGL" if peer else "stock"
        for side, goal in zip(("patched", "replay"), goals, strict=True):
            yield mean(f"Loops: {label}, {side}", cases, gain(side, peer=peer), words, goal)
    cases = select(records, "loops", LOOP_GOALS[1][1])
    yield mean("Loops: the molecules' loader", cases, gain("patched", part="loader"), "stock", 5)
    cases, ratio = (
        select(records, "loops", ["sampled-on-host"]),
        gain("patched", "patched", peer="sampled-on-gpu"),
    )
    yield _time_share("Loops: data on the host", Summary.of(cases, ratio), "sample_on", 2)
    for side, peer, least in (("patched", "stock", 0.9), ("replay", "patched", 0.8)):
        what = f"Loops: the first 100 steps, {side}"
        yield mean(what, records, gain(side, peer, "first"), peer, least=least)


def loops_accuracy(records: list[Record]) -> Iterator[Outcome]:
    records = _on_gpu(select(records, "loops-accuracy"))
    for side in ("patched", "replay"):
        yield _accuracy(f"Loops: accuracy, {side}", records, side)


def _own_attention(records: list[Record]) -> Outcome:
    """Both patched, at one commit."""

    def speed(record: Record) -> Figure:
        for other in select(records, "models", ["transformerconv"]):
            if other.get("commit") == record["commit"]:
                if other["status"] != "ok":
                    return Gap.FAILED
                theirs, ours = (r["train"]["patched"]["time"]["ms"] for r in (other, record))
                return theirs / ours
        return Gap.MISSING

    summary = Summary.of(select(records, "models", ["own-attention"]), speed)
    return _time_share("Models: own-attention", summary, "TransformerConv", 1.3)


def _time_share(what: str, speedups: Summary, peer: str, most: float) -> Outcome:
    measured = f"{1 / speedups.mean:.3f} of {peer}'s time" if speedups.cases else ""
    met = bool(speedups.cases) and 1 / speedups.mean <= most
    return _outcome(what, speedups, measured, f"≤ {most}", met)


def _memory(what: str, records: list[Record], peer: str, most: float | None) -> Outcome:
    summary = Summary.of(records, ratios.memory_share)
    measured = f"{summary.mean:.2f} of {peer}'s" if summary.cases else ""
    met = bool(summary.cases) and summary.mean <= (most or 0)
    return _outcome(what, summary, measured, f"≤ {most:.2f}" if most else "", met)


def on_the_cpu(records: list[Record]) -> Iterator[Outcome]:
    yield mean("Training step on the CPU", select(records, "cpu"), over("stock"), "stock PyG", 8)
    for step, words in STEPS.items():
        yield no_slower(f"DGL: CPU suite, {words}", select(records, "dgl-cpu"), step)
    for subject, (what, _) in list(SAMPLING.items())[:4]:
        chosen = select(records, "sampling-cpu", [subject])
        yield mean(f"Sampling on the CPU: {what}", chosen, speedup, "DGL", 1)


def against_dgl(records: list[Record]) -> Iterator[Outcome]:
    yield _accuracy("DGL: accuracy, strict", select(records, "dgl-accuracy"))
    sums, heads = (_on_gpu(select(records, "dgl-operators", of)) for of in (SUMS, ["8-head-sum"]))
    yield mean("DGL: sum and weighted sum", sums, speedup, "DGL", 2)
    yield mean("DGL: 8-head sum", heads, speedup, "DGL", 3)
    yield mean("DGL: 8-head sum in float16", heads, ratios.over_float32("half"), "float32", 1)
    large = _on_gpu(select(records, "dgl-large"))
    yield mean("DGL: training step, large", large, over("stock"), "DGL", 1.8)
    yield mean("DGL: inference, large", large, over("stock", "infer"), "DGL")
    yield from small_against_dgl(records)


def small_against_dgl(records: list[Record]) -> Iterator[Outcome]:
    for name, label in (("dgl-small", "small"), ("dgl-minibatch", "mini-batch")):
        for step, words in STEPS.items():
            yield no_slower(f"DGL: {label} suite, {words}", select(records, name), step)


def sampling(records: list[Record]) -> Iterator[Outcome]:
    for subject, (what, target) in SAMPLING.items():
        chosen = _on_gpu(select(records, "sampling", [subject]))
        yield mean(f"Sampling: {what}", chosen, speedup, "DGL", target)
    loaders = ("pyg-loader", "PyG"), ("dgl-loader", "DGL"), ("block-loader", "the store")
    for subject, name in loaders:
        chosen = select(records, "sampling-accuracy", [subject])
        yield _accuracy(f"Sampling: accuracy with {name}'s loader", chosen)


def _outcome(what: str, summary: Summary, measured: str, target: str, met: bool) -> Outcome:
    failed = summary.gaps[Gap.FAILED]
    if not summary.cases and not failed and not summary.gaps[Gap.OUT_OF_MEMORY]:
        return Outcome(what, Gap.MISSING.value, target, None, "")
    verdict = met and not failed if target else None
    complete = not summary.gaps[Gap.MISSING]
    return Outcome(what, measured or "none", target, verdict, summary.counts, complete)


def mean(
    what: str,
    records: list[Record],
    ratio: Ratio,
    peer: str,
    goal: float | None = None,
    least: float = 0,
) -> Outcome:
    """The geometric mean must reach `goal`, and every case `least`."""
    summary, measured, met = Summary.of(records, ratio), "", False
    target = ", ".join([f"≥ {goal}x"] * bool(goal) + [f"none under {least}x"] * bool(least))
    if summary.cases:
        worst = summary.values[0]
        measured = f"{summary.mean:.2f}x {peer}" + (f", worst {worst:.2f}x" if least else "")
        met = summary.mean >= (goal or 0) and worst >= least
    return _outcome(what, summary, measured, target, met)


def no_slower(what: str, records: list[Record], step: str) -> Outcome:
    summary, measured = Summary.of(records, over("stock", step)), ""
    slower = sum(value < SLOWEST for value in summary.values)
    if summary.cases:
        measured = f"{summary.mean:.2f}x, worst {summary.values[0]:.2f}x, {slower} slower"
    return _outcome(what, summary, measured, NO_SLOWER, bool(measured) and not slower)


def _noting(outcome: Outcome, records: list[Record], side: str) -> Outcome:
    """Adds the cases that count although the mode did not do what it is for."""
    steps = [ratios.measurement(r, side, "train") for r in records if r["status"] == "ok"]
    notes = [outcome.cases]
    for key, words in (("replayed", "ran eagerly"), ("our_kernels", "ran without our kernels")):
        if count := sum(not isinstance(s, Gap) and s.get(key) is False for s in steps):
            notes.append(f"{count} {words}")
    return replace(outcome, cases="; ".join(notes))


def _is_fused(record: Record) -> Figure:
    if record["train"]["patched"] is None:
        return 0.0
    if "floats_per_edge" not in record:
        return Gap.MISSING
    return float(record["floats_per_edge"] < record["narrowest"])


def _share(what: str, records: list[Record], holds: Ratio, fewest: int | None = None) -> Outcome:
    summary = Summary.of(records, holds)
    count, total = int(sum(summary.values)), len(summary.cases)
    target = f"≥ {fewest}" if fewest else "all"
    return _outcome(what, summary, f"{count} of {total}", target, count >= (fewest or total))


def _accuracy(what: str, records: list[Record], side: str = "patched") -> Outcome:
    summary = Summary.of(
        records, lambda r: 100 * (fmean(r[f"{side}_accuracy"]) - fmean(r["stock_accuracy"]))
    )
    gap = max(summary.values, key=abs, default=0)
    measured = f"largest gap {gap:+.2f} points" if summary.cases else ""
    return _outcome(what, summary, measured, "within 1 point", abs(gap) <= 1)
