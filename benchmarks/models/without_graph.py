"""Models with no graph in them, which the patch must leave as they are."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from adaptive_gnn.tools.datasets import GraphData

from .workload import Workload, regression

VOCABULARY, LENGTH, CLASSES = 8192, 256, 16


class TextTransformer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, width)
        self.places = nn.Parameter(0.02 * torch.randn(LENGTH, width))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 8, 4 * width, dropout=0.0, batch_first=True)
            for _ in range(2)
        )
        self.head = nn.Linear(width, CLASSES)

    def forward(self, ids: Tensor, places: Tensor, masked: Tensor) -> Tensor:
        x = self.tokens(ids) + self.places[places]
        for layer in self.layers:
            x = layer(x)
        return self.head(x.flatten(0, 1)[masked])


def transformer(examples: GraphData, width: int) -> Workload:
    """It labels one token in seven."""
    ids = torch.randint(VOCABULARY, (examples.num_nodes, LENGTH))
    masked = torch.randperm(ids.numel())[: ids.numel() // 7]
    inputs = ids, torch.arange(LENGTH).repeat(len(ids), 1), masked
    return regression(examples, TextTransformer(width), inputs, (len(masked), CLASSES))


class Mixture(nn.Module):
    def __init__(self, width: int, experts: int = 8, chosen: int = 2) -> None:
        super().__init__()
        self.chosen = chosen
        self.router = nn.Linear(width, experts, bias=False)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
            for _ in range(experts)
        )

    def forward(self, x: Tensor) -> Tensor:
        weights, choices = self.router(x).softmax(dim=-1).topk(self.chosen, dim=-1)
        weights = weights / weights.sum(dim=-1, keepdim=True)
        out = torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            tokens, rank = torch.where(choices == number)
            out.index_add_(0, tokens, expert(x[tokens]) * weights[tokens, rank, None])
        return x + out


def experts(examples: GraphData, width: int) -> Workload:
    tokens = examples.num_nodes * LENGTH
    module = nn.Sequential(Mixture(width), Mixture(width), nn.Linear(width, CLASSES))
    return regression(examples, module, (torch.randn(tokens, width),), (tokens, CLASSES))


def cnn(examples: GraphData, width: int) -> Workload:
    layers: list[nn.Module] = []
    for inputs, outputs in ((3, width), (width, 2 * width), (2 * width, 4 * width)):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs)]
        layers += [nn.ReLU(), nn.MaxPool2d(2)]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4 * width, CLASSES)
    images = torch.randn(examples.num_nodes, 3, 128, 128)
    return regression(examples, nn.Sequential(*layers, *head), (images,), (len(images), CLASSES))
