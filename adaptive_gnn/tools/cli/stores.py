"""`adaptive-gnn convert`, `inspect` and `verify`: make a store, describe it and check it."""

from __future__ import annotations

import argparse
import json
import sys
import warnings

from tqdm import tqdm

import adaptive_gnn as ag
from adaptive_gnn.storage.readers.sources import InputNote, listing, shown
from adaptive_gnn.storage.sizes import format_size
from adaptive_gnn.tools.cli.arguments import positive_int
from adaptive_gnn.tools.cli.errors import mistakes


def _option(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected one such as edges.header=no, got {text!r}")
    return name, value


def add_convert(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(execute=_convert)
    add = parser.add_argument
    add("edges", metavar="EDGES", help="an edge list, a .npy, .npz or Parquet file, or a folder")
    add("out", metavar="OUT", help="the folder of the new store")
    add("--features", metavar="FILE", help="a row for each node, in any of those forms")
    add("--labels", metavar="FILE", help="likewise")
    add("--undirected", action="store_true", help="add the reverse of each edge that has none")
    add("--num-nodes", type=positive_int, metavar="N", help="counting those without edges")
    add("--memory-budget", default="4GiB", metavar="SIZE", help="default: 4GiB")
    add("--block-size", default="1MiB", metavar="SIZE", help="default: 1MiB")
    add("--no-reorder", action="store_true", help="store the nodes in the order of their ids")
    add("--overwrite", action="store_true", help="replace the store at OUT")
    add(
        "--option",
        type=_option,
        action="append",
        default=[],
        metavar="INPUT.NAME=VALUE",
        help="how to read a file, such as edges.header=no; INPUT is edges, features or labels, and "
        "NAME is encoding, delimiter, skip_rows, comments, header, columns, ids, first_id, kinds, "
        "format, key, decimal, dtype, classes, missing or fill",
    )


def _convert(options: argparse.Namespace) -> int:
    with warnings.catch_warnings(), mistakes(ValueError, OSError, path=options.out):
        warnings.simplefilter("always", InputNote)
        warnings.showwarning = lambda note, *_, **__: tqdm.write(f"note: {note}", sys.stderr)
        store = ag.storage.convert(
            options.out,
            options.edges,
            options.features,
            options.labels,
            num_nodes=options.num_nodes,
            undirected=options.undirected,
            memory_budget=options.memory_budget,
            block_size=options.block_size,
            reorder=not options.no_reorder,
            overwrite=options.overwrite,
            options=dict(options.option),
        )
    size = format_size(store.describe()["bytes"])
    print(f"{options.out}: {store.num_nodes:,} nodes, {store.num_edges:,} edges, {size}")
    return 0


def add_inspect(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(execute=_inspect)
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _rows(kind: dict | None, count: int) -> str:
    return f"{kind['dtype']} {[count, *kind['shape']]}" if kind else "none"


def _inspect(options: argparse.Namespace) -> int:
    with mistakes(ag.storage.StoreError, OSError, path=options.store):
        facts = ag.storage.open(options.store).describe()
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
        **({"classes": listing(map(shown, facts["classes"]))} if facts["classes"] else {}),
        "names": facts["names"] or "none; the ids are the input's own",
        "size": f"{format_size(facts['bytes'])} in blocks of {format_size(facts['block_size'])}",
    }
    print("\n".join(f"{name:<11} {text}" for name, text in lines.items()))
    return 0


def add_verify(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(execute=_verify)
    parser.add_argument("store", metavar="STORE")
    parser.epilog = "The exit status is 1 if the store is damaged."


def _verify(options: argparse.Namespace) -> int:
    with mistakes(OSError, path=options.store):
        try:
            store = ag.storage.open(options.store)
            size = store.describe()["bytes"]
            with tqdm(total=size, unit="B", unit_scale=True, leave=False, delay=0.3) as bar:
                store.verify(bar.update)
        except ag.storage.StoreError as error:
            print(f"adaptive-gnn verify: {error}", file=sys.stderr)
            return 1
    print(f"{options.store} is whole: {store.num_nodes:,} nodes, {store.num_edges:,} edges")
    return 0
