"""`adaptive-gnn verify`: reads a whole store and checks it."""

from __future__ import annotations

import argparse
import sys

from tqdm import tqdm

import adaptive_gnn as ag
from adaptive_gnn.tools.cli.errors import CommandError, explain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE")
    parser.epilog = "The exit status is 1 if the store is damaged."


def execute(options: argparse.Namespace) -> int:
    try:
        store = ag.storage.open(options.store)
        size = store.describe()["bytes"]
        with tqdm(total=size, unit="B", unit_scale=True, leave=False, delay=0.3) as bar:
            store.verify(bar.update)
    except ag.storage.StoreError as error:
        print(f"adaptive-gnn verify: {error}", file=sys.stderr)
        return 1
    except OSError as error:
        raise CommandError(explain(error, options.store)) from error
    print(f"{options.store} is whole: {store.num_nodes:,} nodes, {store.num_edges:,} edges")
    return 0
