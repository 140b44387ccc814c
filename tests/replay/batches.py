"""Whole runs on batches of changing sizes, replayed and eager, in float64."""

import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.data import Batch, Data

from tests.replay.twins import assert_twins, counts

STEPS, WIDTH, CLASSES = 24, 4, 3


def graph(nodes, edges):
    return Data(
        x=torch.randn(nodes, WIDTH, dtype=torch.float64),
        edge_index=torch.randint(max(nodes, 1), (2, edges)),
        edge_attr=torch.randn(edges, WIDTH, dtype=torch.float64),
        kind=torch.randint(5, (nodes,)),
        label=torch.randint(CLASSES, (nodes,)),
        y=torch.randint(CLASSES, (1,)),
    )


def molecules(device, graphs=6, most=14):
    sizes = torch.randint(most // 3, most, (graphs,)).tolist()
    members = [graph(n, int(torch.randint(n, 3 * n, ()))) for n in sizes]
    return Batch.from_data_list(members).to(device)


def stream(device, steps=STEPS):
    return [molecules(device) for _ in range(steps)]


def training(device, make, forward, batches=stream):
    """``forward(model, batch)`` gives the loss, or that and further results."""

    def scenario(wrap):
        model = make().double().to(device)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01, eps=1e-4)

        @wrap
        def step(batch):
            optimizer.zero_grad()
            results = forward(model, batch)
            (results[0] if isinstance(results, tuple) else results).backward()
            optimizer.step()
            return results

        for batch in batches(device):
            yield step(batch)
        yield model.state_dict()
        yield optimizer.state_dict()["state"]

    return scenario


def assert_padded(scenario, patched=False, captures=1, least=4):
    assert_twins(scenario, captures, patched=patched, tolerance=1e-8)
    assert counts()["replayed"] >= least, counts()


def assert_eager(scenario, reason, patched=False):
    assert_twins(scenario, 0, reason, patched, tolerance=1e-8)


def on_rows(device, function):
    """Trains a linear map and a vector through ``function(h, batch, vector)``."""

    def make():
        return nn.ParameterDict({"w": torch.randn(WIDTH, WIDTH), "v": torch.randn(200, WIDTH)})

    def forward(model, batch):
        out = function(F.linear(batch.x, model["w"]), batch, model["v"])
        return out.sin().sum(), out

    return training(device, make, forward)
