"""The ids that were looked up last, among which a copy of an index is found by its content.

``repeat`` copies an index on every call, and so does transposing or casting a sparse matrix.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from torch import Tensor

from adaptive_gnn.graph import records
from adaptive_gnn.graph.content import Reading
from adaptive_gnn.graph.records import Known

_MOST = 16


def _of_length(count: int) -> list[list[Known]]:
    """Those of each storage."""
    latest: list[records.Record] = []
    with suppress(RuntimeError):  # a storage may die at any moment
        latest += islice(reversed(records._with_ids.values()), _MOST)
    return [[k for k in record.views.copy().values() if k.ids.count == count] for record in latest]


def is_empty() -> bool:
    return not records._with_ids


def has_pair(count: int) -> bool:
    """Whether there is an ``edge_index`` with so many edges."""
    return any(len(found) == 2 for found in _of_length(count))


def has_heavy(count: int) -> bool:
    """Whether there are so many ids whose gathers were worth following."""
    return any(known.ids.usage.is_heavy for found in _of_length(count) for known in found)


def originals(index: Tensor) -> Sequence[Known] | None:
    """For an index, or each row of a pair, if all are copies. Not in a replayed step."""
    by_digest = {known.digest: known for found in _of_length(index.shape[-1]) for known in found}
    if not by_digest:
        return None
    digests = Reading(index).digests()
    return [by_digest[d] for d in digests] if all(d in by_digest for d in digests) else None


def lookup(index: Tensor) -> Known:
    found = originals(index)
    return found[0] if found else records.lookup(index)
