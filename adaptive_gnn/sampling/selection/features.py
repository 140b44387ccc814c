"""What a model sees of a sampling call, and of each method that could serve it.

It cannot tell seeds from a later hop, nor node2vec from a plain walk.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adaptive_gnn.device.devices import Gpu
from adaptive_gnn.planning.selector.table import Layout, Table, ceil, least, where
from adaptive_gnn.sampling.methods import LANES, WEIGHTED_ALGORITHMS, Method, Problem
from adaptive_gnn.sampling.weights import WeightProfile

MOST_USES = 4096
"""From here on, tables count as free."""

_EVEN = WeightProfile(1.0, 0.0, 1.0)
_TABLE_BYTES = {"alias": 16, "inverse": 8}
_FIXED_EDGES = 2**20
"""The launches that build a table take about as long as a pass over so many edges."""


class Likeness(NamedTuple):
    """A rounded problem. A decision depends on nothing else, so never on earlier calls."""

    kind: str
    """``uniform``, ``weighted`` or ``walk``. Each has its own trees."""
    pinned: bool
    replace: bool
    fanout: int
    entries: int
    num_rows: int
    num_edges: int
    max_degree: int
    uses: int
    profile: WeightProfile


def _rounded(size: int) -> int:
    """Down to three binary digits."""
    if size < 8:
        return size if size > 0 else 1
    shift = size.bit_length() - 3
    return size >> shift << shift


def likeness(problem: Problem) -> Likeness | None:
    """The problem, rounded. None where there is no choice, or it is unlike any that was timed."""
    _, walk, replace, fanout, entries, rows, edges, hub, weighted, _, uses, pinned = problem[:12]
    if (
        (weighted and problem.profile is None)
        or (walk and not weighted)
        or (replace and fanout < 0)
    ):
        return None
    return Likeness(
        "walk" if walk else "weighted" if weighted else "uniform",
        pinned and weighted,
        replace,
        -1 if fanout < 0 else _rounded(fanout),
        _rounded(entries),
        _rounded(rows),
        _rounded(edges),
        _rounded(hub),
        MOST_USES if pinned or not weighted else _rounded(min(uses, MOST_USES)),
        problem.profile or _EVEN,
    )


def _layout() -> Layout:
    given = ("replace", "fanout", "entries", "rows", "edges", "max_degree", "uses")
    method = (*WEIGHTED_ALGORITHMS, "lanes", "table_bytes")
    x = Layout((*given, *WeightProfile._fields, "sms", "l2_bytes", *method))
    degree = x.define("degree", x["edges"] / x["rows"])
    x.define("hub_over_degree", x["max_degree"] / degree)
    x.define("bytes_over_l2", x["edges"] * (x["table_bytes"] + 8) / x["l2_bytes"])
    wanted = where(x["fanout"] > 0, x["fanout"], x["max_degree"])
    picks = x.define("picks", where(x["replace"] > 0, wanted, least(degree, wanted)))
    x.define("fanout_over_drawable", wanted / (degree * (x["drawable"] + 1 / 32)))
    x.define("picks_per_lane", picks / x["lanes"])
    threads = x.define("threads_per_sm", x["entries"] * x["lanes"] / x["sms"])

    steps = {}
    for name, length in (("steps", degree), ("hub_steps", x["max_degree"])):
        draws = ceil(where(x["replace"] > 0, wanted, least(length, wanted)) / x["lanes"])
        passes = where(x["replace"] > 0, draws * length, ceil(length / x["lanes"]))
        tried = where(x["rejection"] > 0, draws * least(length, x["tries"]), draws)
        steps[name] = x.define(name, where(x["reservoir"] > 0, passes, tried))
    work = x.define("steps_per_sm", threads * steps["steps"])
    x.define("hub_over_work", steps["hub_steps"] / work)
    building = (x["edges"] + _FIXED_EDGES) / x["uses"] / x["sms"]
    x.define("building_per_sm", building * x["table_bytes"])
    x.define("building_over_picks", building * x["sms"] / (x["entries"] * picks))
    x.define("building_over_work", building / work)
    return x


LAYOUT = _layout()
NAMES = tuple(LAYOUT.names)


def fill(table: Table, like: Likeness, gpu: Gpu, methods: Sequence[Method]) -> None:
    """Gives each method a column of the given features."""
    shared = *like[2:-1], *like.profile, gpu.sms, gpu.l2_bytes
    columns = [
        (
            *shared,
            *(algorithm == name for name in WEIGHTED_ALGORITHMS),
            *(LANES[granularity], _TABLE_BYTES.get(algorithm, 0)),
        )
        for algorithm, granularity in methods
    ]
    table.values[: LAYOUT.num_given, : len(methods)] = np.array(columns, np.float32).T
