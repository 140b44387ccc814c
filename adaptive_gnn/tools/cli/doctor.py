"""`adaptive-gnn doctor`: what is installed, whether kernels run, and how to fix what does not."""

from __future__ import annotations

import argparse
import importlib
import os
import platform
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch

import adaptive_gnn as ag
from adaptive_gnn import import_hook
from adaptive_gnn.device import availability
from adaptive_gnn.device.devices import Gpu, describe
from adaptive_gnn.patching import EXTENSIONS
from adaptive_gnn.planning.selector import locations
from adaptive_gnn.planning.selector.choice import Selector
from adaptive_gnn.tools.cli import installation, workload
from adaptive_gnn.tools.cli.installation import pip, version_of
from adaptive_gnn.tools.datasets import planted_communities
from adaptive_gnn.tools.workloads.training import fit
from cupy_kernels import disk_cache, runtime
from cupy_kernels.errors import KernelError


@dataclass(frozen=True)
class _Finding:
    subject: str
    detail: str
    level: str = "ok"  # or "note", or "FAIL"
    fix: str | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(execute=_execute)
    parser.epilog = "The exit status is 1 if anything has to be fixed."


def _execute(options: argparse.Namespace) -> int:
    failures = 0
    for finding in _examine():
        print(f"{finding.level:<5} {finding.subject:<17} {finding.detail}", flush=True)
        if finding.fix:
            print(f"{'':<5} {'':<17} fix: {finding.fix}")
        failures += finding.level == "FAIL"
    print(f"\nProblems to fix: {failures}." if failures else "\nEverything works.")
    return 1 if failures else 0


def _examine() -> Iterator[_Finding]:
    yield _Finding("adaptive-gnn", version_of("adaptive-gnn") or "running from source")
    yield _Finding("Python", f"{platform.python_version()}, {platform.platform(terse=True)}")
    build = f"built for CUDA {torch.version.cuda}" if torch.version.cuda else "built without CUDA"
    yield _Finding("PyTorch", f"{torch.__version__}, {build}")
    yield _package("llvmlite", "llvmlite")
    frameworks = {"pyg": _package("PyG", "torch_geometric"), "dgl": _package("DGL", "dgl")}
    installed = [key for key, finding in frameworks.items() if finding.level == "ok"]
    yield from (frameworks[key] for key in installed or ["pyg"])
    yield from map(_extension, EXTENSIONS)
    yield _kernel_cache()

    devices = [torch.device("cpu")]
    if not torch.cuda.is_available():
        yield _why_no_gpu()
    else:
        gpus = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
        yield from map(_gpu, gpus)
        for gpu in dict.fromkeys(describe(device.index) for device in gpus):
            yield from _selector(gpu)
        yield (cupy := _cupy())
        for device in gpus if cupy.level == "ok" else ():
            if problem := availability.problem(device):
                yield _Finding(f"{device} kernel", problem.reason, "FAIL", problem.fix)
            else:
                devices.append(device)
    for device in devices:
        yield _attempt(f"{device} kernel", partial(_check_kernel, device))
    for framework in installed:
        yield _attempt("patch", partial(_check_patch, framework, devices[-1]))
    for skipped in ag.report().to_dict().get("skipped_seams", ()):
        fix = "upgrade adaptive-gnn, or go back to an earlier release of the framework"
        yield _Finding("not patched", f"{skipped['seam']}: {skipped['reason']}", "note", fix)


def _package(subject: str, distribution: str) -> _Finding:
    if version := version_of(distribution):
        return _Finding(subject, version)
    return _Finding(subject, "not installed", "FAIL", pip("install", distribution))


def _extension(name: str) -> _Finding:
    subject, version = name.replace("_", "-"), version_of(name)
    with ag.patch():
        module = importlib.import_module(name)
        if not import_hook.is_stand_in(name):
            return _Finding(subject, f"{version or module.__file__}, the real one")
        error = import_hook.failures.get(name)
    if error is None:
        return _Finding(subject, "not installed; under the patch we stand in for it")
    detail = f"{version or 'it'} does not load ({error}); under the patch we stand in for it"
    return _Finding(subject, detail, "note", pip("uninstall", subject))


def _kernel_cache() -> _Finding:
    folder = disk_cache.directory()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        detail = f"cannot write to {folder} ({error.strerror}); every run will compile anew"
        return _Finding("kernel cache", detail, "note", "export ADAPTIVE_GNN_CACHE=$PWD/.kernels")
    return _Finding("kernel cache", str(folder))


def _why_no_gpu() -> _Finding:
    gpus = installation.driver_gpus()
    if not gpus:
        return _Finding("GPU", "no NVIDIA GPU found; the CPU back end is used", "note")
    if not torch.version.cuda:
        detail = f"{gpus[0]}; but this PyTorch has no CUDA support"
        return _Finding("GPU", detail, "FAIL", pip("install", "--force-reinstall", "torch"))
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        detail = f"{gpus[0]}; but PyTorch sees none, and CUDA_VISIBLE_DEVICES is {visible!r}"
        return _Finding("GPU", detail, "FAIL", "unset CUDA_VISIBLE_DEVICES")
    fix = f"update NVIDIA's driver to one for CUDA {torch.version.cuda}"
    if torch.version.cuda.startswith("13."):
        fix += f", or take a PyTorch built for CUDA 12: {pip('install', 'torch==2.10.*')}"
    return _Finding("GPU", f"{gpus[0]}; but PyTorch cannot start CUDA on it", "FAIL", fix)


def _gpu(device: torch.device) -> _Finding:
    gpu = torch.cuda.get_device_properties(device)
    memory = f"{gpu.total_memory / 2**30:.0f} GiB"
    return _Finding(str(device), f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {memory}")


def _selector(gpu: Gpu) -> Iterator[_Finding]:
    tune, tuned = "adaptive-gnn tune", locations.tuned_model(gpu)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        selector = Selector(gpu)
        selector.models()
    for path, reason in selector.ignored.items():
        level, fix = ("note", tune) if path == tuned else ("FAIL", "install adaptive-gnn again")
        yield _Finding("selector", f"{path} is ignored: {reason}", level, fix)
    trained_on = {name: path for path, h in reversed(selector.headers.items()) for name in h.gpus}
    if not selector.kinds:
        yield _Finding("selector", f"no model for {gpu.name}; a rule picks schedules", "note", tune)
    elif gpu.name not in trained_on:
        detail = f"trained on {', '.join(trained_on)}, not on {gpu.name}; it works, but "
        yield _Finding("selector", detail + "may miss the fastest schedules", "note", tune)
    else:
        yield _Finding("selector", f"trained on {gpu.name}: {trained_on[gpu.name]}")


def _cupy() -> _Finding:
    if missing := runtime.missing_requirement():
        return _Finding("CuPy", missing, "FAIL", installation.cupy_fix())
    packages = installation.installed_cupy()
    return _Finding("CuPy", ", ".join(f"{name} {version}" for name, version in packages.items()))


def _attempt(subject: str, check: Callable[[], str]) -> _Finding:
    try:
        return _Finding(subject, check())
    except KernelError as error:
        return _Finding(subject, error.reason, "FAIL", error.fix)
    except Exception as error:  # noqa: BLE001 - whatever went wrong is the diagnosis
        return _Finding(subject, f"{type(error).__name__}: {error}", "FAIL")


def _check_kernel(device: torch.device) -> str:
    data = planted_communities(2048, 16)
    src, dst = data.edge_index
    x, weight = torch.randn(data.num_nodes, 48), torch.randn(data.num_edges, 1)
    expected = torch.zeros_like(x).index_add_(0, dst, x[src] * weight)
    graph = ag.Graph.from_edges(src.to(device), dst.to(device), data.num_nodes, data.num_nodes)
    actual = ag.gspmm(graph, "mul", "sum", x.to(device), weight.to(device))
    torch.testing.assert_close(actual.cpu(), expected, rtol=1e-3, atol=1e-3)
    return "a weighted sum was compiled, and agrees with PyTorch"


def _check_patch(key: str, device: torch.device) -> str:
    framework = workload.load_framework(key)
    name = framework.name
    graph = planted_communities(2048, 16, device=device)
    with ag.patch(strict=True):
        ag.reset_report()
        for model in ("gcn", "gat"):
            fit(framework, model, graph, epochs=1)
        calls = ag.report().accelerated
    if not calls:
        raise RuntimeError(f"{name}'s layers ran, but none of their calls reached our kernels")
    return f"{name}'s GCN and GAT train on {device}, with {calls} calls on our kernels"
