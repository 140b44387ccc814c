"""What `demo` and `bench` share: the graph, the device, and the integration's models."""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import itertools
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from adaptive_gnn.device import availability
from adaptive_gnn.tools import datasets
from adaptive_gnn.tools.cli import arguments, installation
from adaptive_gnn.tools.cli.errors import CommandError, mistakes
from adaptive_gnn.tools.datasets import DatasetError, GraphData
from adaptive_gnn.tools.workloads.framework import Framework, check_model
from adaptive_gnn.tools.workloads.task import node_task
from adaptive_gnn.tools.workloads.training import fit
from cupy_kernels import disk_cache, runtime

# Nodes and mean degree of the built-in graph. A GPU needs more edges to be kept busy.
_BUILT_IN = {"cpu": (6_000, 50), "cuda": (100_000, 50)}
_PLANETOID = ("cora", "citeseer", "pubmed")
_FRAMEWORKS = {"pyg": "torch_geometric", "dgl": "dgl"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "graph",
        nargs="?",
        help="an .npz file, a name in $ADAPTIVE_GNN_DATA, cora, citeseer, pubmed, or one of "
        f"{', '.join(datasets.SYNTHETIC_GRAPHS)} (default: a built-in graph)",
    )
    parser.add_argument(
        "--models",
        nargs="+",
        metavar="MODEL",
        help="gcn, gin, sage-sum, sage-mean, sage-max, gat, gatv2 or transformer",
    )
    parser.add_argument(
        "--framework",
        choices=_FRAMEWORKS,
        help="whose models to run (default: pyg, or dgl if only that is installed)",
    )
    parser.add_argument(
        "--device",
        type=arguments.device,
        default="auto",
        help="cpu, cuda or cuda:N (default: the GPU if there is one)",
    )


def load_framework(key: str | None = None) -> Framework:
    """For None, PyG unless only DGL is installed."""
    installed = [key for key, name in _FRAMEWORKS.items() if importlib.util.find_spec(name)]
    key = key or next(iter(installed), "pyg")
    if key == "pyg" and key not in installed:
        fix = installation.pip("install", _FRAMEWORKS[key])
        raise CommandError(f"this command needs PyG; install it with: {fix}")
    with mistakes(ImportError):  # that of DGL says what to do
        return importlib.import_module(f"adaptive_gnn_{key}.workloads").FRAMEWORK


def set_up(
    options: argparse.Namespace, models: Sequence[str], widths: Sequence[int]
) -> tuple[Framework, GraphData]:
    """The framework, warmed up, and the graph on its device, with something to train on."""
    framework, device = load_framework(options.framework), options.device
    try:
        with mistakes(ValueError):
            for model, width in itertools.product(models, widths):
                check_model(model, width)
            graph = _read(framework, options.graph, device).to(device)
            node_task(graph)
    except torch.cuda.OutOfMemoryError as error:
        raise CommandError(f"the graph does not fit on {device}; try --device cpu") from error
    _prepare(framework, device, models)
    return framework, graph


def _prepare(framework: Framework, device: torch.device, models: Sequence[str]) -> None:
    """Say if a GPU will go unused, and pay PyTorch's start-up costs before anything is timed."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cuda.matmul.allow_tf32 = True
        if missing := runtime.missing_requirement():
            raise CommandError(
                f"{missing.rstrip('.')}. Use --device cpu, or run: {installation.cupy_fix()}"
            )
        if problem := availability.problem(device):
            raise CommandError(f"{problem}. Or use --device cpu")
    elif not torch.cuda.is_available() and installation.driver_gpus():
        print("PyTorch cannot use this GPU; `adaptive-gnn doctor` says why.", file=sys.stderr)
    tiny = datasets.planted_communities(256, 4, device=framework.stock_device(device))
    for model in models:
        fit(framework, model, tiny, epochs=1)
    if framework.stock_device(device) != device:
        print(f"This {framework.name} has no CUDA, so stock runs on the CPU.", file=sys.stderr)


def describe(graph: GraphData) -> str:
    if graph.device.type == "cuda":
        device = torch.cuda.get_device_name(graph.device)
    else:
        threads = torch.get_num_threads()
        device = f"the CPU ({threads} thread{'s' * (threads > 1)})"
    return f"{graph.name}: {graph.num_nodes:,} nodes, {graph.num_edges:,} edges, on {device}"


def mebibytes(count: int | None) -> str:
    return "" if count is None else f"{count / 2**20:,.0f} MiB"


def _read(framework: Framework, source: str | None, device: torch.device) -> GraphData:
    if source is None:
        return datasets.planted_communities(*_BUILT_IN[device.type], device=device)
    if source in datasets.SYNTHETIC_GRAPHS:
        return datasets.synthetic_graph(source, device=device)
    if source.lower() in _PLANETOID and not (Path(source).is_file() or datasets.find_graph(source)):
        return _download(framework, source.lower())
    try:
        return datasets.load_graph(source)
    except DatasetError as error:
        if os.sep in source or source.endswith(".npz"):
            raise
        known = ", ".join((*_PLANETOID, *datasets.SYNTHETIC_GRAPHS))
        raise DatasetError(f"{error}. These need no file: {known}") from error


def _download(framework: Framework, name: str) -> GraphData:
    """A citation graph from the framework's own downloader, with its edges by destination."""
    root = disk_cache.directory() / "datasets"
    try:
        edges, x, *targets = framework.read_planetoid(name, str(root))
    except ImportError as error:
        package = error.name or "scipy"
        raise DatasetError(
            f"{framework.name} needs another package to read {name}: pip install {package}"
        ) from error
    except (OSError, RuntimeError) as error:
        raise DatasetError(
            f"{framework.name} could not download {name} into {root} ({error}). Without a network, "
            f"give an .npz file, or set ADAPTIVE_GNN_DATA to a folder that holds {name}.npz"
        ) from error
    return GraphData(name, len(x), edges[:, edges[1].argsort(stable=True)], x, *targets)
