"""The spill lends slabs to one hyperbatch while the one before gives them back."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from adaptive_gnn.storage.loading.crew import Signals, Stopped
from adaptive_gnn.storage.loading.memory import mapped
from adaptive_gnn.storage.loading.meter import Meter
from adaptive_gnn.storage.loading.spill import Shelf, Spill

SLAB = 4 * 4096


@pytest.fixture
def signals():
    return Signals(threading.Condition())


@pytest.fixture
def spill(tmp_path, signals):
    spill = Spill(2 * SLAB, 6 * SLAB, SLAB, tmp_path, Meter(), signals)
    yield spill
    spill.close()


def put(spill, shelf, size):
    buffer = mapped(8 * SLAB)
    buffer[:size] = np.random.default_rng(size).integers(256, size=size)
    return spill.write(shelf, buffer, size), buffer[:size].tobytes()


def test_pieces_cross_slabs_and_the_border_of_memory(spill):
    shelves = Shelf(), Shelf()
    sizes = 5000, 1, 0, 2 * SLAB + 1, SLAB + 7, 4096
    written = [put(spill, shelves[i % 2], size) for i, size in enumerate(sizes)]
    assert spill.used == 5 * SLAB
    for piece, content in written:
        assert spill.read(piece, mapped(8 * SLAB)).tobytes() == content


def test_a_hyperbatch_cannot_take_more_than_the_room(spill):
    discarded = Shelf()
    put(spill, discarded, 5 * SLAB)
    spill.discard([discarded])
    put(spill, Shelf(), 8 * SLAB)
    with pytest.raises(OSError, match="outgrew spill_budget"):
        put(spill, Shelf(), 1)


@pytest.mark.parametrize("is_left", [False, True])
def test_a_full_spill_waits_for_a_served_batch(spill, signals, is_left):
    served, waiting = Shelf(), Shelf()
    put(spill, served, 3 * SLAB)
    kept, kept_content = put(spill, waiting, 5 * SLAB)
    spill.used = 0
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(put, spill, Shelf(), 2 * SLAB + 9)
        while not spill.used:
            pass
        assert not writing.done()
        if is_left:
            signals.post(signals.stop.set)
            assert isinstance(writing.exception(), Stopped)
        else:
            spill.free(served)
            piece, content = writing.result()
            assert spill.read(piece, mapped(8 * SLAB)).tobytes() == content
    assert spill.read(kept, mapped(8 * SLAB)).tobytes() == kept_content
