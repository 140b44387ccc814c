"""A result as JSON, and as a page that needs no script and no other file."""

from __future__ import annotations

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from adaptive_gnn.tables import headings_of, printable
from adaptive_gnn.tools.comparing import wording
from adaptive_gnn.tools.comparing.result import Result

_MOST_BARS = 12


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_json(result: Result) -> str:
    """JSON has no infinity, so such an error is null beside an ``agrees`` that is false."""
    return json.dumps(_finite(asdict(result)), indent=2) + "\n"


def as_html(result: Result) -> str:
    import jinja2

    def shown(value: Any) -> Any:
        return printable(value) if type(value) is str else value

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, finalize=shown, trim_blocks=True
    )
    environment.globals["headings_of"] = headings_of
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    tree = wording.module_tree(result)
    charted = [row for row, _ in wording.module_tree(result, _MOST_BARS) if wording.weight(row)]
    return template.render(
        result=result,
        wording=wording,
        modules=[
            wording.module_cells(row, result) | {"Line": row.location or ""} for row, _ in tree
        ],
        depths=[depth for _, depth in tree],
        charted=charted,
        longest=max(map(wording.weight, charted), default=0.0),
    )
