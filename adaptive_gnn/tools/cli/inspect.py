"""`adaptive-gnn inspect`: what a store holds."""

from __future__ import annotations

import argparse
import json
from typing import Any

import adaptive_gnn as ag
from adaptive_gnn.storage.sizes import format_size
from adaptive_gnn.tools.cli.errors import CommandError, explain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _rows(kind: dict[str, Any] | None, count: int) -> str:
    return f"{kind['dtype']} {[count, *kind['shape']]}" if kind else "none"


def execute(options: argparse.Namespace) -> int:
    try:
        facts = ag.storage.open(options.store).describe()
    except (ag.storage.StoreError, OSError) as error:
        raise CommandError(explain(error, options.store)) from error
    if options.json:
        print(json.dumps(facts, indent=2))
        return 0
    lines = {
        "store": f"{facts['path']}, format {facts['version']}",
        "num_nodes": f"{facts['num_nodes']:,}",
        "num_edges": f"{facts['num_edges']:,}",
        "max_degree": f"{facts['max_degree']:,}",
        "features": _rows(facts["features"], facts["num_nodes"]),
        "labels": _rows(facts["labels"], facts["num_nodes"]),
        "names": facts["names"] or "none; the ids are the input's own",
        "size": f"{format_size(facts['bytes'])} in blocks of {format_size(facts['block_size'])}",
    }
    print("\n".join(f"{name:<11} {text}" for name, text in lines.items()))
    return 0
