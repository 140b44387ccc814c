"""Features that combine a problem with a schedule, which trees could not multiply out themselves.

They count steps, each a batch of loads by one thread. A kernel ends when the GPU has got through
all steps, and when the team with the longest chain of them has.
"""

from __future__ import annotations

from adaptive_gnn.planning.selector.table import Layout, ceil, least, where

_THREADS_PER_SM, _WARP = 2048, 32
_STEPS_AROUND_A_ROW = 2
_ASSUMED_HUB = 8
"""Times the mean degree, where the largest is not known."""


def add_estimates(f: Layout) -> None:
    define, sorts, is_dot = f.define, f["sorts"] > 0, f["dot"] > 0
    edges, rows, degree, loads = (
        f[name] for name in ("edges_per_sm", "rows_per_sm", "degree", "loads_per_row")
    )
    span, group = f["lanes"] * f["packs"], f["group"]
    tiles = define("whole_tiles", ceil(where(is_dot, f["heads"] / f["split"], loads / span)))
    passes = where(is_dot, ceil(loads / f["heads"] / f["lanes"]), 1)
    chunk = where(sorts, f["chunk"], group * f["unroll"])
    is_profiled = f["max_degree"] > 0
    hub = where(is_profiled, f["max_degree"], degree * _ASSUMED_HUB)
    pieces = where(where(is_profiled, hub, degree) > chunk, edges / chunk, 0)
    tasks = where(sorts, rows + pieces, edges / f["unroll"])
    threads = tasks * f["team"] * tiles
    define("threads_per_sm", threads / group)

    per_task = where(sorts, edges / tasks / f["stride"] + _STEPS_AROUND_A_ROW, passes)
    per_task = define("steps_per_task", per_task)
    define("steps_per_thread", per_task * group)
    steps = define("steps", threads * per_task / _THREADS_PER_SM)
    longest = least(hub, chunk * 1.5) / f["stride"] + _STEPS_AROUND_A_ROW
    longest = define("longest_task", where(sorts, longest, passes))
    merging = where(sorts, hub / chunk / f["split"] / 4, 0)
    chain = define("chain", longest + merging + per_task * (group - 1))
    define("chain_over_steps", chain / steps)
    define("longest_over_steps", longest / steps)
    define("merging_over_steps", merging / steps)

    read = f["col_bytes"] + f["edge_bytes"]
    moved = edges * (read + 16) + rows * f["out_bytes"]
    define("chain_per_byte", chain / moved)
    define("steps_per_byte", steps / moved)
    define("all_steps_per_byte", (steps + chain) / moved)
    define("tile_over_l2", f["gathered_over_l2"] / tiles)
    define("busy_lanes", loads / (tiles * span * passes * where(is_dot, f["split"], 1)))
    define("bytes_side_by_side", span * read / loads)
    define("bytes_in_flight", f["in_flight"] * read / loads)
    held = f["unroll"] * (f["col_loads"] + f["edge_loads"]) + f["ties"] + 1
    define("register_bytes", held * f["packs"] * f["vector"] * f["real_bytes"])

    define("degree_over_stride", degree / f["stride"])
    define("hub_over_chunk", hub / chunk)
    define("long_row_over_chunk", degree * (f["spread"] * f["spread"] + 1) / chunk)
    window = least(f["window"], rows * f["sms"])
    define("ordered_share", window / (rows * f["sms"]))
    define("window_bytes", window * degree * f["col_bytes"] / tiles)
    unequal = where(f["window"] > 0, 0, f["spread"] * per_task)
    define("idle_steps", where(f["team"] > _WARP - 1, 0, unequal))
