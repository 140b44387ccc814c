"""The targets of training from disk, worked out from records."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from benchmarks.case import Record

_GB = 1e9
_PEERS = {"direct_rows": "row-at-a-time direct reads", "memmap": "np.memmap"}
Row = tuple[str, str, str]


def _part(record: Record, whole: int) -> str:
    return (
        "" if record["batches"] == whole else f", from {record['batches']} of {whole} mini-batches"
    )


def _reading(record: Record) -> str:
    stats = record["stats"]
    spilled = f"{stats['spill_bytes_written'] / _GB:.1f} GB spilled"
    hits = f"{stats['feature_hit_rate']:.0%} of rows cached"
    return f"{stats['bytes_read'] / _GB:.1f} GB in {stats['reads']:,} reads, {spilled}, {hits}"


def _ratio(record: Record, ours: Record) -> str:
    if record["digest"] != ours["digest"]:
        return "MISMATCH: another mini-batch"
    ratio = record["seconds_per_batch"] / ours["seconds_per_batch"]
    return f"{ratio:.1f}x as long{_part(record, ours['epoch_batches'])}"


def _ablations(ours: Record, steps: Mapping[str, Record]) -> Iterator[Row]:
    """They have a baseline of their own, since a shared disk's rate drifts."""
    seconds = ours["seconds_per_batch"] * ours["epoch_batches"]
    yield "With all parts", f"{seconds:.1f} s; {_reading(ours)}", ""
    for step, record in steps.items():
        if step.startswith("without"):
            yield step.capitalize(), f"{_ratio(record, ours)}; {_reading(record)}", ""


def _preparation(ours: Record, steps: Mapping[str, Record]) -> Iterator[Row]:
    each, whole, stats = ours["seconds_per_batch"], ours["epoch_batches"], ours["stats"]
    yield "An epoch's data", f"{each * whole:.1f} s{_part(ours, whole)}; {_reading(ours)}", ""
    for step, name in _PEERS.items():
        if step in steps:
            yield f"The same by {name}", _ratio(steps[step], ours), "≥ 15x"
    rate = (stats["bytes_read"] + stats["spill_bytes_read"]) / stats["read_seconds"]
    disk = ours["disk_bytes_per_second"]
    yield "Read rate while reading", f"{rate / disk:.0%} of {disk / _GB:.2f} GB/s", "≥ 70%"


def _rows(steps: Mapping[str, Record]) -> Iterator[Row]:
    for step, record in steps.items():
        if step.startswith("convert"):
            yield step.capitalize(), f"{record['seconds']:.0f} s", ""
        if step in ("convert", "loader"):
            peak = f"{record['peak_bytes'] / _GB:.2f} GB"
            yield f"Peak memory: {step}", peak, f"≤ {record['budget'] / _GB:.2f} GB"
        if step.startswith("epoch"):
            seconds, waited = record["seconds"], record["stats"]["wait_seconds"]
            ratio = f"{seconds / record['memory_seconds']:.2f}x that from RAM"
            measured = f"{seconds:.1f} s, {ratio}; {waited / seconds:.0%} waiting"
            yield step.capitalize(), f"{measured}; {_reading(record)}", "≤ 2x"
    if "loader" in steps:
        yield from _preparation(steps["loader"], steps)
    if "with all parts" in steps:
        yield from _ablations(steps["with all parts"], steps)


def tables(records: Sequence[Record]) -> str:
    """One for each machine and size, from the last record of each step."""
    groups: dict[tuple[str, float], dict[str, Record]] = {}
    for record in records:
        groups.setdefault((record["device"], record["scale"]), {})[record["step"]] = record
    lines = []
    for (device, _), steps in groups.items():
        size = next(iter(steps.values()))["input_bytes"] / _GB
        commits = ", ".join(sorted({record["commit"] for record in steps.values()}))
        lines += [f"## {size:.1f} GB on {device}", "", f"Commit {commits}.", ""]
        rows = [("What", "Measured", "Target"), ("---",) * 3, *_rows(steps)]
        lines += [*(f"| {' | '.join(row)} |" for row in rows), ""]
    return "\n".join(lines)
