"""Print a results file as Markdown: the targets first, then every case."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import fmean, pstdev, stdev

from benchmarks import results
from benchmarks.case import Record
from benchmarks.markdown import Row, number, table, verdicts
from benchmarks.targets import outcomes


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tables", description=__doc__)
    parser.add_argument("file", type=Path, help="written by benchmarks.run")
    parser.add_argument("--summary", action="store_true", help="only the targets")
    options = parser.parse_args(argv)
    try:
        records = results.read(options.file)
    except OSError as error:
        parser.error(str(error))
    if not records:
        parser.error(f"{options.file} holds no benchmark records")
    for device, group in _grouped(records, "device").items():
        print("\n\n".join(_sections(device, group, options.summary)), end="\n\n")


def _grouped(records: list[Record], key: str) -> dict[str, list[Record]]:
    groups: dict[str, list[Record]] = {}
    for record in records:
        groups.setdefault(record[key], []).append(record)
    return groups


def _sections(device: str, records: list[Record], summary: bool) -> Iterator[str]:
    versions = dict.fromkeys(f"{k} {v}" for r in records for k, v in r["versions"].items())
    yield f"## {device}"
    yield f"Commit {', '.join(_grouped(records, 'commit'))}; {', '.join(versions)}."
    yield verdicts(outcomes(records))
    if summary:
        return
    for suite, group in _grouped(records, "suite").items():
        figures = _FIGURES.get(suite, _step_figures)
        yield f"### {suite}"
        yield table([_row(record, figures) for record in group])


def _row(record: Record, figures: Callable[[Record], Row]) -> Row:
    scale = "" if record["scale"] == 1 else f" (scale {record['scale']})"
    row = {"Graph": record["graph"] + scale, "Case": f"{record['subject']}, {record['width']}"}
    if "failure" in record:
        return row | {"Problem": record["failure"].splitlines()[0][:100].replace("|", "/")}
    return row | figures(record) | {"Problem": "" if record["status"] == "ok" else record["status"]}


def _mebibytes(count: int | None) -> str:
    return "" if count is None else number(count / 2**20)


def _time(timing: Record) -> str:
    """The median, and half the distance between the quartiles."""
    spread = (timing["high_ms"] - timing["low_ms"]) / 2 / timing["ms"]
    return f"{number(timing['ms'])} ±{spread:.0%}"


def _step_figures(record: Record) -> Row:
    train, infer = record["train"], record["infer"]
    row = {}
    for name, step in (("Train", train), ("Infer", infer)):
        for side in ("stock", "patched"):
            row[f"{name} {side}, ms"] = _time(step[side]["time"]) if step[side] else "out of memory"
        row[f"{name} speed-up"] = number(step["speedup"], "x")
    for side in ("stock", "patched"):
        row[f"Peak {side}, MiB"] = _mebibytes(train[side] and train[side]["peak_bytes"])
    for name, side in record.get("sides", {}).items():
        row[f"{name}, ms"] = _side_figures(side)
    row["Largest tensor, floats an edge"] = number(record.get("floats_per_edge"))
    first = [step["patched"]["first_call_ms"] for step in (infer, train) if step["patched"]]
    return row | {
        "Cache, MiB": _mebibytes(record["cache_bytes"]),
        "First calls, ms": number(sum(first)),
        "Bypassed": "" if record["bypassed"] is None else f"{record['bypassed']:.0%}",
    }


def _side_figures(side: Record) -> str:
    """The training step, and then inference."""
    if side["status"] != "ok":
        return side["status"]
    if "uncompiled" in side:
        return "does not compile"
    steps = [side[step] for step in ("train", "infer") if step in side]
    return "; ".join(
        _time(step["time"]) + " (eager)" * (step.get("replayed") is False)
        if step
        else "out of memory"
        for step in steps
    )


def _model_figures(record: Record) -> Row:
    stock, patched = record["train"]["stock"], record["train"]["patched"]
    row = {
        "Stock, ms": _time(stock["time"]),
        "Patched, ms": _time(patched["time"]),
        "Speed-up": number(record["train"]["speedup"], "x"),
        "Peak stock, MiB": _mebibytes(stock["peak_bytes"]),
        "Peak patched, MiB": _mebibytes(patched["peak_bytes"]),
    }
    for name in ("pyg-compile", "compiled", "replay"):
        side = record.get("sides", {}).get(name, {})
        row[f"{name}, ms"] = _side_figures(side) if side else ""
        row[f"Peak {name}, MiB"] = _mebibytes((side.get("train") or {}).get("peak_bytes"))
    return row | {
        "First call, ms": number(patched["first_call_ms"]),
        "Accelerated": str(patched["accelerated"]),
        "Fell back": str(patched["fallbacks"]),
        "Identical": ", ".join(record.get("identical", ())),
    }


def loop_figures(record: Record) -> Row:
    """A step's mean time, that over the first steps, and the loader's part."""
    row = {}
    for name in ("stock", "patched", "replay"):
        side = record["loop"].get(name)
        is_eager = name == "replay" and not side["replayed"]
        row[f"{name.capitalize()}, ms"] = (
            number(side and side["time"]["ms"]) + " (eager)" * is_eager
        )
    for name in ("stock", "patched", "replay"):
        row[f"First steps, {name}"] = number(record["loop"].get(name, {}).get("first_ms"))
    for name in ("stock", "patched"):
        row[f"Loader, {name}"] = number(record["loop"].get(name, {}).get("loader", {}).get("ms"))
    return row


def _census_figures(record: Record) -> Row:
    return {
        "Largest tensor of stock, floats an edge": number(record.get("stock_floats_per_edge")),
        "Patched": number(record.get("floats_per_edge")),
        "Fused": "yes" if record["fused"] else "no",
        "Note": record["note"],
    }


def _operator_figures(record: Record) -> Row:
    peers = record.get("cusparse", {})
    best = min(peers, key=lambda name: peers[name]["ms"], default=None)
    return {
        "Ours, ms": _time(record["ours"]),
        "cuSPARSE, ms": f"{_time(peers[best])} ({best})" if best else "",
        "Speed-up": number(record.get("speedup"), "x"),
        "Ours in bfloat16, ms": _time(record["bfloat16"]) if "bfloat16" in record else "",
        "Floor, ms": number(record["floor_ms"]),
        "Every gathered row from memory, ms": number(record["gather_ms"]),
        "First call, ms": number(record["first_call_ms"]),
    }


def _dgl_operator_figures(record: Record) -> Row:
    return {
        "DGL, ms": _time(record["dgl"]),
        "Patched, ms": _time(record["ours"]),
        "Speed-up": number(record["speedup"], "x"),
        "Patched in float16, ms": _time(record["half"]) if "half" in record else "",
        "First call, ms": number(record["first_call_ms"]),
    }


def _sampling_figures(record: Record) -> Row:
    units = {"batches": "batches", "walkers": "walks", "seeds": "seeds"}
    job = next(f"{record[key]:,} {unit}" for key, unit in units.items() if key in record)
    if "dgl_walkers" in record:
        job += f"; DGL scaled from {record['dgl_walkers']:,} on {record['dgl_threads']} threads"
    return {
        "Job": job,
        "DGL, ms": _time(record["dgl"]),
        "Ours, ms": _time(record["ours"]),
        "Speed-up": number(record["speedup"], "x"),
        "Rounds": str(record["dgl"]["samples"]),
        "Bypassed": f"{record['bypassed']:.0%}" if "bypassed" in record else "",
    }


def _accuracy_figures(record: Record) -> Row:
    def percent(values: list[float]) -> str:
        return f"{100 * fmean(values):.1f} ±{100 * pstdev(values):.1f}"

    return {
        "Stock, %": percent(record["stock_accuracy"]),
        "Patched, %": percent(record["patched_accuracy"]),
        "Seeds": str(len(record["stock_accuracy"])),
    }


def loop_accuracy_figures(record: Record) -> Row:
    """Means with their standard errors. A difference is taken seed by seed."""

    def percent(values: list[float], sign: str = "") -> str:
        return f"{100 * fmean(values):{sign}.2f} ±{100 * stdev(values) / len(values) ** 0.5:.2f}"

    stock = record["stock_accuracy"]
    row = {"Seeds": str(len(stock)), "Stock, %": percent(stock)}
    for side in ("patched", "replay"):
        ours = record[f"{side}_accuracy"]
        row[f"{side.capitalize()}, %"] = percent(ours)
        gaps = [a - b for a, b in zip(ours, stock, strict=True)]
        row[f"{side.capitalize()} less stock"] = percent(gaps, "+")
    return row | {"Steps replayed": f"{record['replayed']:,} of {record['steps']:,}"}


_FIGURES = {
    "operators": _operator_figures,
    "models": _model_figures,
    "loops": loop_figures,
    "loops-accuracy": loop_accuracy_figures,
    "accuracy": _accuracy_figures,
    "dgl-operators": _dgl_operator_figures,
    "dgl-accuracy": _accuracy_figures,
    "sampling": _sampling_figures,
    "census": _census_figures,
    "compilation": lambda record: {"Seconds": number(record["seconds"])},
    "sampling-others": _sampling_figures,
    "sampling-cpu": _sampling_figures,
    "sampling-accuracy": _accuracy_figures,
}

if __name__ == "__main__":
    main()
