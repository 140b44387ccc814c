"""Finds the seams at which an installed framework still is what our code stands in for."""

from __future__ import annotations

import importlib
import json
import pkgutil
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

from adaptive_gnn import reporting
from adaptive_gnn.capture.fingerprints import NoSource, fingerprint

KNOWN_CODE = "known_code.json"
"""In each integration: for each seam, its fingerprints in the releases that were checked."""


class Part(NamedTuple):
    """Of a module, whose ``SEAMS`` go in together or not at all, but for a layer's ``forward``."""

    needs: tuple[str, ...] = ()
    """Earlier modules, without whose seams these would be wrong or of no use."""
    replaces: tuple[str, ...] = ()
    """What they pass over and their originals do not name: ``module:function``,
    ``module:Class.method``, or ``package/template``."""


def label(seam: Any) -> str:
    """A seam in a class whose name another one has too brings a ``qualifier``."""
    name = f"{seam.owner.__name__}.{seam.name}" if isinstance(seam.owner, type) else seam.name
    return f"{getattr(seam, 'qualifier', '')}{name}"


class Catalogue:
    """An integration's seams, each with an ``owner`` and a ``name``, by module."""

    def __init__(self, framework: str, package: str, parts: Mapping[str, Part]) -> None:
        self.framework, self.package, self.parts = framework, package, parts
        self._recognised: set[Any] = set()

    def seams_of(self, name: str) -> list[Any]:
        """The modules look the framework's names up as they load."""
        return list(importlib.import_module(f"{self.package}.{name}").SEAMS)

    def fingerprint(self, seam: Any, part: Part) -> str:
        return fingerprint(self.framework, [(seam.owner, seam.name), *self._replaced(part)])

    def _replaced(self, part: Part) -> Iterator[tuple[Any, str] | str]:
        for path in part.replaces:
            if "/" in path:
                package, file = path.split("/")
                yield (resources.files(f"{self.framework}.{package}") / file).read_text("utf-8")
            else:
                owner, _, name = path.replace(":", ":.").rpartition(".")
                yield pkgutil.resolve_name(f"{self.framework}.{owner}".replace(":.", ":")), name

    def _objection(self, seam: Any, part: Part) -> str | None:
        if seam in self._recognised or not hasattr(seam, "owner"):
            return None
        known = _known_code(self.package).get(label(seam))
        try:
            if known is not None and self.fingerprint(seam, part) not in known:
                return f"{label(seam)}, or code that it calls, has changed"
        except (ImportError, AttributeError, OSError, NoSource) as error:
            return _missing(error)
        self._recognised.add(seam)
        return None

    def recognised(self) -> list[Any]:
        """The seams that may be installed. The report is told of the others."""
        seams: list[Any] = []
        skipped: dict[str, str] = {}
        for name, part in self.parts.items():
            if lacking := next((need for need in part.needs if need in skipped), None):
                skipped[name] = f"needs {lacking}"
                continue
            try:
                candidates = self.seams_of(name)
            except (ImportError, AttributeError) as error:
                skipped[name] = _missing(error)
                continue
            objections = {seam: self._objection(seam, part) for seam in candidates}
            for seam, objection in objections.items():
                if objection:
                    skipped.setdefault(label(seam) if seam.name == "forward" else name, objection)
            if name not in skipped:
                seams += [seam for seam in candidates if not objections[seam]]
        reporting.skipped_seams[self.framework] = skipped
        return seams


def _missing(error: Exception) -> str:
    return str(error).partition(" (/")[0]


@cache
def _known_code(package: str) -> dict[str, list[str]]:
    known: dict[str, list[str]] = json.loads((resources.files(package) / KNOWN_CODE).read_bytes())
    return known
