"""What each pass of a sampler program gains: an epoch without it, over an epoch with all.

python -m benchmarks.sampling.passes --device cuda --graph synthetic-reddit
"""

from __future__ import annotations

import argparse
import json
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

import adaptive_gnn as ag
from adaptive_gnn.sampling.programs.plan import PASSES
from adaptive_gnn.tools.datasets.synthetic import SYNTHETIC_GRAPHS, synthetic_graph
from adaptive_gnn.tools.workloads.meters import Timing, repeat_for, time_once
from benchmarks import environment


def untidy_ladies(A: Any, frontier: Any, size: int) -> Any:
    """With dead and repeated work, which the built-in programs lack."""
    sub = A[:, frontier]
    sub.max("src")
    picked = sub.select_layer(size, (sub**2).sum("src"), keep_seeds=True) / (sub**2).sum("src")
    return picked / picked.sum("dst")


def latest(A: Any, frontier: Any, k: int, time: Any, until: Any) -> Any:
    return A[:, frontier].select_until(A.edges(time), until).select_top(k, A.edges(time))


PROGRAMS: dict[str, tuple[Any, list[int]]] = {
    **{name: (name, [10, 10, 10]) for name in ("graphsage", "graphsage-weighted", "labor")},
    **{name: (name, [2048, 2048, 2048]) for name in ("fastgcn", "ladies")},
    "untidy-ladies": (untidy_ladies, [2048, 2048, 2048]),
    "hgt": ("hgt", [1024, 1024, 1024, 0]),
    "latest": (latest, [10, 10]),
}


def measure(options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """A record for each program and omission. ``groups`` is sampling one mini-batch at a time."""
    device = torch.device(options.device)
    data = synthetic_graph(options.graph, device=device, scale=options.scale)
    g = ag.Graph.from_edges(data.edge_index[0], data.edge_index[1], data.num_nodes)
    generator = torch.Generator(device).manual_seed(0)
    weights = torch.rand(g.num_edges, generator=generator, device=device) + 0.1
    count = options.batches * options.batch_size
    seeds = torch.randint(g.num_dst, (count,), generator=generator, device=device)
    time, until = (
        torch.randint(2**40, (rows,), generator=generator, device=device)
        for rows in (g.num_edges, count)
    )
    inputs = {"latest": {"constants": {"time": time}, "per_seed": {"until": until}}}

    def build(name: str, passes: Collection[str], group_size: int | None) -> Any:
        kind = type("Sampler", (ag.sampling.ProgramSampler,), {"_passes": passes})
        arguments = g, seeds, *PROGRAMS[name], options.batch_size
        return kind(*arguments, weights=weights, group_size=group_size, **inputs.get(name, {}))

    def epoch(sampler: Any) -> Timing:
        def once() -> float:
            return time_once(lambda: deque(sampler, maxlen=0), device)

        once()  # compiles, builds tables and sizes the groups
        return Timing.of(repeat_for(options.seconds, once))

    for name in options.programs:
        full = build(name, PASSES, None)
        plan, best = full.explain(), epoch(full)
        del full
        yield {"program": name, "without": None, **asdict(best), "gain": None}
        for omitted in (*PASSES, "groups"):
            passes = [step for step in PASSES if step != omitted]
            sampler = build(name, passes, 1 if omitted == "groups" else None)
            if omitted == "groups" or sampler.explain() != plan:
                timing = epoch(sampler)
                gain = timing.ms / best.ms
                yield {"program": name, "without": omitted, **asdict(timing), "gain": gain}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--graph", default="synthetic-arxiv", choices=SYNTHETIC_GRAPHS)
    parser.add_argument("--scale", type=float, default=1.0, help="of the graph")
    parser.add_argument("--programs", nargs="+", default=list(PROGRAMS), choices=PROGRAMS)
    parser.add_argument("--batches", type=int, default=64, help="in an epoch")
    parser.add_argument("--batch-size", type=int, default=1024)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each timing")
    parser.add_argument("--out", type=Path, help="a file to append JSON lines to")
    parser.add_argument("--commit", metavar="SHA", help="the commit to record (default: ask git)")
    options = parser.parse_args(arguments)
    setting = {key: vars(options)[key] for key in ("graph", "scale", "batches", "batch_size")}
    setting |= environment.describe(torch.device(options.device))
    setting["commit"] = options.commit or environment.current_commit()
    print(f"{options.graph} on {setting['device']}. A pass that changes nothing is left out.")
    print(f"{'program':20}{'without':10}{'ms an epoch':>12}{'gain':>8}")
    for record in measure(options):
        gain = f"{record['gain']:7.2f}x" if record["gain"] else ""
        print(f"{record['program']:20}{record['without'] or '':10}{record['ms']:12.2f}{gain}")
        if options.out:
            with options.out.open("a") as file:
                print(json.dumps(record | setting), file=file)


if __name__ == "__main__":
    main()
