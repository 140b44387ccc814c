"""Which of PyG's layers run forward and backward, patched, with no edges x width tensor.

Each layer is built as its test builds it, and its largest allocation is measured on a graph with
a thousand edges a node. Stock PyG is measured too, to show that such a tensor would be seen.
"""

from __future__ import annotations

import argparse
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves
from torch_geometric.nn import conv

import adaptive_gnn as ag
from adaptive_gnn.tools.cli.arguments import device
from adaptive_gnn.tools.workloads.agreement import norm_error
from adaptive_gnn.tools.workloads.comparison import agree
from benchmarks import allocations, environment, results
from benchmarks.case import Record

_NODES, _EDGES = 61, 60_000
_SHARE_OF_EDGES = 0.9
"""A tensor for one edge type, or without the self loops, is a little smaller than the whole."""


def _tests() -> Any:
    return importlib.import_module("tests.pyg.test_layers")


def layers() -> list[str]:
    """All that run without a further package."""
    tests = _tests()
    return sorted({*tests.FUSED, *tests.BUILT, *tests.PASS_NO_FLOATS} - {"MessagePassing"})


def _inputs(on: torch.device) -> dict[str, Any]:
    """Node features need a gradient. Edge features do not, since it would be edges x width.

    Nearly all edges have one type, so that a tensor for that type alone is seen.
    """
    tests, generator = _tests(), torch.Generator().manual_seed(0)

    def features(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator).to(on)

    def ids(below: int, *shape: int) -> Tensor:
        return torch.randint(below, shape, generator=generator).to(on)

    x, y = (features(_NODES, tests.F).requires_grad_() for _ in range(2))
    sides = torch.arange(_EDGES // 4, device=on).repeat_interleave(4)
    return {
        "x": x,
        "edges": ids(_NODES, 2, _EDGES),
        "weight": features(_EDGES).abs().add(0.1).requires_grad_(),
        "attr": features(_EDGES, tests.F),
        "pos": features(_NODES, 3).requires_grad_(),
        "history": features(_NODES, 2, tests.F).requires_grad_(),
        "edge_type": ids(tests.TYPES, _EDGES) * (ids(50, _EDGES) == 0),
        "node_type": ids(tests.TYPES, _NODES),
        "mesh": torch.stack([ids(_EDGES // 4, _EDGES), sides]),
        "mesh_x": features(_EDGES // 4, tests.F).requires_grad_(),
        "x_dict": {"a": x, "b": y},
        "edge_dict": {
            kind: ids(_NODES, 2, _NODES if number else _EDGES)
            for number, kind in enumerate(tests.METADATA[1])
        },
    }


def measure(name: str, on: torch.device) -> Record:
    """A layer is `fused` if stock has a tensor of a row for each edge, and patched has none."""
    tests = _tests()
    header = {"suite": "census", "graph": "random", "subject": name, "width": tests.F}
    if name in tests.PASS_NO_FLOATS:
        return header | {"status": "ok", "fused": False, "note": "has no backward pass"}
    arguments, options, names = (tests.FUSED | tests.BUILT)[name]
    torch.manual_seed(0)
    layer, given = getattr(conv, name)(*arguments, **options).to(on), _inputs(on)
    inputs = [given[key] for key in names.replace("x mesh", "mesh_x mesh").split()]
    leaves = [t for t in (*tree_leaves(inputs), *layer.parameters()) if t.requires_grad]
    outcomes = []

    def step() -> None:
        torch.manual_seed(1)
        out = torch.cat([part.flatten() for part in tree_leaves(layer(*inputs))])
        gradients = torch.autograd.grad(out.square().sum(), leaves, materialize_grads=True)
        outcomes.append((out.detach(), gradients))

    def floats_per_edge() -> float:
        step()
        return max(allocations.sizes(step, on)) / (4 * _EDGES)

    stock = floats_per_edge()
    with ag.patch():
        ag.reset_report()
        patched = floats_per_edge()
        reasons = {entry["reason"] for entry in ag.report().to_dict()["fallback_reasons"]}
    vectors = [(out, torch.cat([g.flatten() for g in grads])) for out, grads in outcomes]
    errors = [
        norm_error(ours, theirs) for ours, theirs in zip(vectors[-1], vectors[0], strict=True)
    ]
    return header | {
        "status": "ok" if agree(*errors) else "mismatch",
        "fused": patched < _SHARE_OF_EDGES * tests.F <= stock,
        "stock_floats_per_edge": stock,
        "floats_per_edge": patched,
        "output_error": errors[0],
        "gradient_error": errors[1],
        "note": "; ".join(sorted(reasons)),
    }


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.census", description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, metavar="FILE", help="a results file to append to")
    add("--layers", nargs="+", choices=layers(), default=layers(), metavar="LAYER")
    add("--device", type=device, default="cpu")
    add("--commit", metavar="SHA", help="the commit to record (default: ask git)")
    options = parser.parse_args(argv)
    setting = {"scale": 1.0, **environment.describe(options.device)}
    setting["commit"] = options.commit or environment.current_commit()
    records = [measure(name, options.device) | setting for name in options.layers]
    for record in records:
        if options.out:
            results.append(options.out, record)
        sizes = (record.get(key, 0) for key in ("stock_floats_per_edge", "floats_per_edge"))
        verdict = "fused" if record["fused"] else "-"
        print(
            f"{record['subject']:22}{'{:6.1f} >{:6.1f}'.format(*sizes)} floats an edge",
            verdict if record["status"] == "ok" else record["status"].upper(),
        )
    fused = sum(record["fused"] and record["status"] == "ok" for record in records)
    print(f"{fused} of {len(records)} layers have no edges x width tensor")
    return int(any(record["status"] != "ok" for record in records))


if __name__ == "__main__":
    sys.exit(main())
