"""The one line that is printed for each case."""

from __future__ import annotations

from statistics import fmean

from benchmarks.case import Record


def line(record: Record) -> str:
    label = " ".join(str(record[key]) for key in ("suite", "graph", "subject", "width"))
    flag = "" if record["status"] == "ok" else record["status"].upper() + " "
    return f"{label}: {flag}{_figures(record)} [{record['wall_seconds']:.1f}s]"


def _figures(record: Record) -> str:
    if "failure" in record:
        return record["failure"].splitlines()[0][:160]
    if record["suite"] == "compilation":
        return f"compiled in {record['seconds']:.1f}s, tuned in {record['tuning_seconds']:.1f}s"
    if "dgl" in record:
        return f"{record['dgl']['ms']:.3g}>{record['ours']['ms']:.3g}ms {record['speedup']:.2f}x"
    if "ours" in record:
        peer = f" {record['speedup']:.2f}x cuSPARSE" if "speedup" in record else ""
        return f"{record['ours']['ms']:.3g}ms floor {record['floor_ms']:.2g}{peer}"
    if "loop" in record:
        return ", ".join(f"{name} {_loop(side)}" for name, side in record["loop"].items())
    if "stock_accuracy" in record:
        means = [f"{fmean(runs):.1%}" for key, runs in record.items() if key.endswith("_accuracy")]
        replayed = (
            f", {record['replayed']} of {record['steps']} replayed" if "replayed" in record else ""
        )
        return " > ".join(means) + replayed
    sides = [f"{name} {_side(side)}" for name, side in record.get("sides", {}).items()]
    if record["suite"] == "models":
        return ", ".join([_step(record["train"]), *_model(record), *sides])
    return ", ".join([f"train {_step(record['train'])} infer {_step(record['infer'])}", *sides])


def _loop(side: Record) -> str:
    loader = f" loader {side['loader']['ms']:.3g}" if "loader" in side else ""
    return f"{side['time']['ms']:.3g}ms first {side['first_ms']:.3g}{loader}"


def _model(record: Record) -> list[str]:
    stock, patched = record["train"]["stock"], record["train"]["patched"]
    words = [f"{patched['accelerated']} accelerated", f"{patched['fallbacks']} fell back"]
    if stock["peak_bytes"]:
        words.insert(0, f"{stock['peak_bytes'] >> 20}>{patched['peak_bytes'] >> 20}MiB")
    if record["status"] != "ok":
        words.append(f"errors {record['output_error']:.2g} and {record['gradient_error']:.2g}")
    return words


def _side(side: Record) -> str:
    if "failure" in side:
        return f"FAILED {_figures(side)}"
    if "uncompiled" in side:
        return "does not compile"
    steps = [side[step] for step in ("train", "infer") if step in side]
    words = ["/".join(f"{step['time']['ms']:.4g}" if step else "oom" for step in steps)]
    if any(step and step.get("replayed") is False for step in steps):
        words.append("NOT REPLAYED")
    return " ".join(words if side["status"] == "ok" else [*words, side["status"].upper()])


def _step(step: Record) -> str:
    sides = (step["stock"], step["patched"])
    times = ">".join(f"{side['time']['ms']:.4g}" if side else "oom" for side in sides)
    return f"{times}ms {step['speedup']:.2f}x" if step["speedup"] else times
