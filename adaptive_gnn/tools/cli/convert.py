"""`adaptive-gnn convert`: from files to a store."""

from __future__ import annotations

import argparse
import sys
import warnings

from tqdm import tqdm

import adaptive_gnn as ag
from adaptive_gnn.storage.readers.sources import InputNote
from adaptive_gnn.storage.sizes import format_size
from adaptive_gnn.tools.cli.arguments import positive_int
from adaptive_gnn.tools.cli.errors import CommandError, explain


def _option(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected one such as edges.header=no, got {text!r}")
    return name, value


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("edges", metavar="EDGES", help="an edge list, a .npy or Parquet file, or an OGB folder")
    add("out", metavar="OUT", help="the folder of the new store")
    add("--features", metavar="FILE", help="a row for each node: .npy, Parquet or text")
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
        "key, decimal or dtype",
    )


def execute(options: argparse.Namespace) -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("always", InputNote)
        warnings.showwarning = lambda note, *_, **__: tqdm.write(f"note: {note}", sys.stderr)
        try:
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
        except (ValueError, OSError) as error:
            raise CommandError(explain(error, options.out)) from error
    size = format_size(store.describe()["bytes"])
    print(f"{options.out}: {store.num_nodes:,} nodes, {store.num_edges:,} edges, {size}")
    return 0
