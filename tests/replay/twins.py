"""Runs a scenario twice from one seed, as it is and with its steps replayed, and compares."""

import torch
import torch.nn.functional as F
from torch import nn

import adaptive_gnn as ag

CALLS = 8
"""Enough to warm up, capture and replay."""


def counts():
    found = dict.fromkeys(("warm-up", "captured", "replayed", "eager"), 0)
    for row in ag.report().to_dict().get("steps", ()):
        found[row["how"]] += row["calls"]
    return found


def reasons():
    rows = ag.report().to_dict()["fallback_reasons"]
    return " | ".join(row["reason"] for row in rows if row["where"].startswith("replay"))


def assert_twins(scenario, captures=1, reason=None, patched=False, tolerance=1e-4):
    """``scenario(wrap)`` yields what to compare. All is compared at the end, so a result that a
    later call overwrites shows. With ``patched``, the eager twin is still stock."""
    torch.manual_seed(0)
    expected = list(scenario(lambda step: step))
    ag.reset_report()
    if patched:
        ag.patch()
    torch.manual_seed(0)
    actual = list(scenario(ag.replay))
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance / 10)
    assert captures is None or counts()["captured"] == captures, ag.report()
    assert not captures or counts()["replayed"] >= captures, ag.report()
    assert reason is None or reason in reasons(), ag.report()


def adam(parameters, **options):
    return torch.optim.Adam(parameters, **{"lr": 0.01, "fused": True, "capturable": True} | options)


def sgd(parameters):
    return torch.optim.SGD(parameters, lr=0.05, momentum=0.9)


class Training:
    def __init__(self, device, optimizer=sgd, dropout=0.0):
        layers = nn.Linear(5, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(dropout), nn.Linear(8, 3)
        self.model = nn.Sequential(*layers).to(device)
        self.model[0].bias = None  # its gradient is rounding noise, which Adam would amplify
        self.optimizer = optimizer(self.model.parameters())
        self.x, self.y = torch.randn(12, 5).to(device), torch.randint(3, (12,)).to(device)
        self.log = []

    def loss(self, x=None):
        return F.cross_entropy(self.model(self.x if x is None else x), self.y)

    def step(self, x=None):
        self.optimizer.zero_grad()
        loss = self.loss(x)
        loss.backward()
        self.optimizer.step()
        return loss

    def train(self):
        """Shares its name with a method that steps call, and is no part of any."""
        self.log.append(len(self.log))

    def weights(self):
        return [value.clone() for value in self.model.state_dict().values()]

    def gradients(self):
        return [parameter.grad for parameter in self.model.parameters()]


def repeat(step, *args, times=CALLS):
    return [step(*args) for _ in range(times)]
