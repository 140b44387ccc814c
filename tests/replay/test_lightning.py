"""The way that the docs give."""

import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

from tests.replay.twins import CALLS, assert_twins


def test_the_documented_module_trains_as_it_would_eagerly(kernels):
    lightning = pytest.importorskip("lightning")
    page = (Path(__file__).parents[2] / "docs/replay.md").read_text()
    code = re.search(r"## Under Lightning.*?```python\n(.*?)```", page, re.DOTALL)[1]

    def scenario(wrap):
        names = {"__name__": "user", "lightning": lightning, "torch": torch, "F": F}
        exec(code.replace("adaptive_gnn.replay", "wrap"), found := names | {"wrap": wrap})
        model, edges = GraphSAGE(4, 4, 2), torch.randint(20, (2, 60))
        batch = Data(torch.randn(20, 4), edges, y=torch.randint(4, (20,))).to(kernels)
        quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
        trainer = lightning.Trainer(accelerator=kernels, devices=1, max_epochs=CALLS, **quiet)
        trainer.fit(found["Task"](model), torch.utils.data.DataLoader([batch], batch_size=None))
        yield list(model.parameters()), trainer.global_step

    assert_twins(scenario, patched=True)
