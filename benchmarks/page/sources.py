"""The records that the page is drawn from."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

from benchmarks import results
from benchmarks.case import Record
from benchmarks.ratios import Gap
from benchmarks.suites import SUITES

_FILES = ("results.jsonl", "results-dgl.jsonl", "results-sampling.jsonl")
_PASSES, _REVISIONS = "results-passes.jsonl", "results-revisions.jsonl"


@dataclass(frozen=True)
class Sources:
    """A suite's records come from one GPU and one CPU: those on which it ran last. So do a loop's.

    `gpu` also has a record, with the status "not measured", for each case that its suite lacks,
    and the census, wherever that ran.
    """

    gpu: list[Record]
    cpu: list[Record]
    passes: list[Record]
    revisions: list[Record]

    @classmethod
    def read(cls, folder: Path) -> Sources:
        paths = [folder / name for name in _FILES if (folder / name).exists()]
        if not paths:
            raise FileNotFoundError(f"{folder} holds none of {', '.join(_FILES)}")
        records = [record for path in paths for record in results.read(path)]
        census = [record for record in records if record["suite"] == "census"]
        others = [record for record in records if record["suite"] != "census"]
        gpu = _latest([r for r in others if r["device_type"] == "cuda" and r["scale"] == 1])
        cpu = _latest([r for r in others if r["device_type"] == "cpu"])
        gpu = [
            r for r in gpu if r["suite"] not in SUITES or r["graph"] in SUITES[r["suite"]].graphs
        ]
        gpu += _missing(gpu) + _latest(census)
        return cls(gpu, cpu, _lines(folder / _PASSES), _lines(folder / _REVISIONS))


def _lines(path: Path) -> list[Record]:
    lines = path.read_text().splitlines() if path.exists() else []
    return [json.loads(line) for line in lines if line.strip()]


def measured(records: list[Record]) -> list[Record]:
    return [record for record in records if record["status"] != Gap.MISSING.value]


def _latest(records: list[Record]) -> list[Record]:
    def group(record: Record) -> tuple[str, str]:
        return record["suite"], record["subject"] if record["suite"] == "loops" else ""

    devices = {group(record): record["device"] for record in records}
    return [record for record in records if record["device"] == devices[group(record)]]


def _missing(records: list[Record]) -> list[Record]:
    sizes = {
        r["graph"]: {"nodes": r["nodes"], "edges": r["edges"]} for r in records if "edges" in r
    }
    present = {(r["suite"], r["graph"], r["subject"], r["width"]) for r in records}
    return [
        {"suite": name, "graph": graph, "subject": subject, "width": width}
        | {"status": Gap.MISSING.value, "device_type": "cuda", **sizes.get(graph, {})}
        for name, suite in SUITES.items()
        if not suite.cpu_only
        for graph in suite.graphs
        for subject in suite.subjects
        if suite.runs(subject, graph)
        for width in suite.widths_of(subject)
        if (name, graph, subject, width) not in present
    ]
