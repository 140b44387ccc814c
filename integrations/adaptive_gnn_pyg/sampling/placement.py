"""Decides where a graph is sampled, and counts the calls."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from adaptive_gnn import patching, reporting
from adaptive_gnn.capture.seams import Bypassed
from adaptive_gnn.device import availability

HOST = torch.device("cpu")


class Place(NamedTuple):
    device: torch.device
    pinned: bool = False
    """Whether ``sample_on`` asks for host features to be read from pinned memory."""
    obstacle: str | None = None
    """Why the host stands in for the GPU, if it does."""

    @property
    def on_host(self) -> bool:
        return self.device.type == "cpu"

    def note_obstacle(self, where: str) -> None:
        if self.obstacle:
            reporting.fall_back(where, f"sampled on the host: {self.obstacle}")


def place_for(home: torch.device) -> Place:
    """For a graph whose edges are on ``home``."""
    asked = (patching.options() or {}).get("sample_on") or HOST
    device = asked if home.type == "cpu" else home
    if device.type == "cpu":
        return Place(HOST)
    if home.type == "cpu" and not torch.cuda.is_available():
        raise reporting.Unsupported(f"sample_on is '{asked}', but PyTorch finds no CUDA device")
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    if reason := availability.obstacle(device):
        if device.type == "cuda" and not reporting.strict:
            availability.warn_once_of_missing_kernels()
        return Place(HOST, obstacle=reason)
    return Place(device, pinned=asked.type != "cpu")


def leaves_to(installed: bool, place: Place) -> bool:
    """An extension that the user has installed keeps the work on the host, unless strict."""
    return installed and place.on_host and not reporting.strict


def left_to(package: str, where: str) -> Bypassed:
    return Bypassed(f"{package} is installed, and samples on the host", where)


def count(operator: str, device: torch.device) -> None:
    reporting.operator_calls[operator, device.type] += 1


def moved(tensor: Tensor, device: torch.device) -> Tensor:
    """An upload does not wait for the device. A download must."""
    return tensor.to(device, non_blocking=device.type == "cuda" and tensor.is_cpu)
