"""Runs a function in many threads at once. On a GPU, half of them have a stream of their own."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import torch

THREADS = 6


def in_threads(work, device):
    """The results of ``work(number)``. The inputs on the device are complete before it starts."""
    on_gpu, start = device == "cuda", threading.Barrier(THREADS)
    if on_gpu:
        torch.cuda.synchronize()

    def run(number):
        with torch.cuda.stream(torch.cuda.Stream()) if on_gpu and number % 2 else nullcontext():
            start.wait()
            if on_gpu:
                torch.cuda._sleep(10**6 * (number % 3))  # so that the streams are out of step
            return work(number)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(run, range(THREADS)))
    finally:
        sys.setswitchinterval(interval)
