"""Modules that only count, and readers of the report by module."""

import inspect

from torch import nn

import adaptive_gnn as ag
from adaptive_gnn import reporting

ROW = ("sum u -> v", "cpu")


class Counter(nn.Module):
    def __init__(self, row=ROW, table=reporting.operator_calls):
        super().__init__()
        self.row, self.table, self.calls = row, table, 1

    def forward(self):
        for _ in range(self.calls):
            self.table[self.row] += 1


class Stack(nn.Module):
    def __init__(self, depth, **options):
        super().__init__()
        self.layers = nn.ModuleList(Counter(**options) for _ in range(depth))

    def forward(self):
        for layer in self.layers:
            layer()


def modules():
    return ag.report().to_dict()["modules"]


def by_module():
    return {row["module"]: row["accelerated"] for row in modules()}


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(i for i, line in enumerate(lines) if text in line)
