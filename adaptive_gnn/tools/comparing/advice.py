"""The changes to a script that could gain most, each from something that the patched run showed."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from adaptive_gnn.tools.comparing import timings
from adaptive_gnn.tools.comparing.records import Kind, Run
from adaptive_gnn.tools.comparing.result import Advice, Result

_MOST, _LEAST_SHARE = 5, 0.05
_LARGE_LOADER_SHARE, _LARGE_HOST_SHARE, _LARGE_PRODUCT_SHARE = 0.2, 0.4, 0.25
_BY_CHOICE = ("small input", "there is no CUDA device")
"""Fallbacks that no change to the call would help."""
_FILE_AND_LINE = re.compile(r"\S+\.py:\d+")


def advise(result: Result, run: Run, labels: dict[Kind, str]) -> list[Advice]:
    if not timings.paces(run):
        return []
    adviser = _Adviser(result, run, labels)
    found = [
        *adviser.fallbacks(),
        *adviser.loader(),
        *adviser.host(),
        *adviser.products(),
        *adviser.needless_gradients(),
    ]
    worthwhile = [advice for advice in found if advice.share >= _LEAST_SHARE]
    return sorted(worthwhile, key=lambda advice: -advice.share)[:_MOST]


class _Adviser:
    def __init__(self, result: Result, run: Run, labels: dict[Kind, str]) -> None:
        self._result, self._run, self._labels = result, run, labels
        paces, self._kinds = timings.paces(run), timings.by_kind(run)
        whole = sum(pace.count * pace.seconds for pace in paces.values())
        self._kind_shares = {kind: p.count * p.seconds / whole for kind, p in paces.items()}
        self._shares = defaultdict[str, float](float)
        """Of the run's time, by module."""
        for kind, pace in paces.items():
            for name, seconds in timings.module_seconds(self._kinds[kind]).items():
                self._shares[name] += pace.count * min(sum(seconds), pace.seconds) / whole

    def _location(self, name: str) -> str | None:
        return self._run.parts[name].location if name in self._run.parts else None

    def _own_share(self, name: str) -> float:
        inner = sum(self._shares[row.name] for row in self._result.modules if row.parent == name)
        return max(self._shares[name] - inner, 0.0)

    def fallbacks(self) -> Iterator[Advice]:
        """Only those that outlast the warm-up, or that the loader meets."""
        run, seen = self._run, self._run.fallbacks
        modules = defaultdict[tuple[str, str], set[str]](set)
        for check in run.checks().values():
            for fallback, inside in check.fallbacks.items():
                modules[fallback] |= inside
        lasting = seen.get("steady", seen.get("early", set())) | seen.get("loader", set())
        for where, reason in sorted(lasting):
            if reason.startswith(_BY_CHOICE):
                continue
            names = sorted(modules[where, reason], key=lambda name: (-self._own_share(name), name))
            if names:
                location, share = self._location(names[0]), sum(map(self._own_share, names))
            elif (where, reason) in seen.get("loader", ()):
                location, share = run.loader_location, self._result.patched.loader_share or 0.0
            else:
                called = sum(self._shares[r.name] for r in self._result.modules if not r.parent)
                location, share = None, 1 - called - (self._result.patched.loader_share or 0.0)
            named = _FILE_AND_LINE.search(f"{where} {reason}")
            others = f" and {len(names) - 1} more" if len(names) > 1 else ""
            place = f" in {names[0]}{others}" if names and names[0] != where else ""
            text = f"{where} falls back{place}: {reason}. Avoid that, and it can be accelerated."
            yield Advice(named[0] if named else location, share, text)

    def loader(self) -> Iterator[Advice]:
        share = self._result.patched.loader_share or 0.0
        if share >= _LARGE_LOADER_SHARE:
            text = "Steps wait for the loader. Raise num_workers, or transform data beforehand."
            samples = any("sample" in row["operator"] for row in self._run.report["operators"])
            if samples and self._run.device != "cpu":
                text = (
                    "Steps wait for the sampler. If the graph is on the host, move it to the GPU "
                    'or call adaptive_gnn.patch(sample_on="cuda").'
                )
            yield Advice(self._run.loader_location, share, text)

    def host(self) -> Iterator[Advice]:
        side = self._result.patched
        share = (side.host_share or 0.0) - (side.loader_share or 0.0)
        if share >= _LARGE_HOST_SHARE and "steps" not in self._run.report:
            longest = max(self._kind_shares, key=self._kind_shares.__getitem__)
            text = "The GPU waits for Python. Wrap this step's function in adaptive_gnn.replay."
            yield Advice(self._location(longest.leader), share, text)

    def products(self) -> Iterator[Advice]:
        linear = [row.name for row in self._result.modules if row.type == "Linear"]
        share = sum(self._shares[name] for name in linear)
        is_exact = all(check.precision == "float32" for check in self._run.checks().values())
        host_share = self._result.patched.host_share
        is_gpu_bound = host_share is not None and host_share < _LARGE_HOST_SHARE
        if share >= _LARGE_PRODUCT_SHARE and is_exact and is_gpu_bound:
            text = (
                "Linear layers multiply in full float32. If three digits are enough, call "
                'torch.set_float32_matmul_precision("high").'
            )
            yield Advice(self._location(max(linear, key=self._shares.__getitem__)), share, text)

    def needless_gradients(self) -> Iterator[Advice]:
        for kind, share in self._kind_shares.items():
            steps = self._kinds[kind]
            if not kind.is_learning and all(s.keeps_graph and not s.has_backward for s in steps):
                text = (
                    f"The steps of {self._labels[kind]} prepare a backward pass that never runs. "
                    "Unless you take gradients there, put them under torch.no_grad()."
                )
                yield Advice(self._location(kind.leader), share, text)
