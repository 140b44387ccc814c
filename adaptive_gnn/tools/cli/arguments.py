"""Argument types that the commands share."""

from __future__ import annotations

from argparse import ArgumentTypeError

import torch


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected a whole number of at least 1, got {text!r}")
    return int(text)


def positive_float(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = 0.0
    if not 0 < value < float("inf"):
        raise ArgumentTypeError(f"expected a positive number, got {text!r}")
    return value


def device(text: str) -> torch.device:
    """A device that exists. "auto" is the first GPU, or else the CPU."""
    if text == "auto":
        text = "cuda" if torch.cuda.is_available() else "cpu"
    if text == "cpu":
        return torch.device("cpu")
    kind, _, index = ("cuda:0" if text == "cuda" else text).partition(":")
    if kind != "cuda" or not index.isdecimal():
        raise ArgumentTypeError(f"expected auto, cpu, cuda or cuda:N, got {text!r}")
    if int(index) >= torch.cuda.device_count():
        raise ArgumentTypeError(
            f"there is no {text}: PyTorch sees {torch.cuda.device_count()} CUDA devices "
            "(`adaptive-gnn doctor` says why)"
        )
    return torch.device("cuda", int(index))
