"""What a loader keeps from one epoch to the next."""

from __future__ import annotations

from pathlib import Path

import torch

from adaptive_gnn.storage.loading.block_buffer import BlockBuffer
from adaptive_gnn.storage.loading.bounds import Bounds
from adaptive_gnn.storage.loading.budget import Plan, Wishes
from adaptive_gnn.storage.loading.memory import Recycler
from adaptive_gnn.storage.loading.row_cache import RowCache
from adaptive_gnn.storage.loading.transfers import Transfers
from adaptive_gnn.storage.store import Store


class Setup:
    def __init__(
        self, store: Store, bounds: Bounds, wishes: Wishes, spill_dir: Path, device: torch.device
    ) -> None:
        self.tables = {name: t for name, t in store._tables.items() if not name.startswith("name")}
        self.bounds, self.spill_dir = bounds, spill_dir
        self.plan = plan = Plan(bounds, list(self.tables.values()), wishes)
        bounds.check_numbering()
        self.reads_blocks = "blocks" not in wishes.without
        self.buffer = BlockBuffer(plan.blocks, bounds.manifest.block_size)
        self.cache = RowCache(store.num_nodes, plan.row_size, plan.gpu_rows, plan.cached_rows(0))
        self.batch_room = 0
        """Bytes that are enough for each mini-batch so far."""
        self.recycler = Recycler(plan.x_bytes or 16 * bounds.edges, plan.live_batches)
        self.transfers = None
        if wishes.staged:
            self.transfers = Transfers(device, plan.stage, plan.row_size, plan.gpu_rows)
        self.is_warm = False
        """Whether the last hyperbatch found everything in memory."""
