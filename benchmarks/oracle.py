"""Float64 PyTorch on a sample of rows: a check that fits in memory for any graph."""

from __future__ import annotations

import torch
from torch import Tensor

from adaptive_gnn.tools.workloads.agreement import row_error


class SampledRows:
    """Evenly spaced destinations, the last among them, and the one with the most edges."""

    def __init__(self, indptr: Tensor, sources: Tensor, count: int = 256) -> None:
        spaced = torch.arange(count, device=indptr.device) * (len(indptr) - 2) // (count - 1)
        self._rows = torch.cat([spaced, indptr.diff().argmax().view(1)]).unique()
        starts, ends = indptr[self._rows], indptr[self._rows + 1]
        self._edges = torch.cat([*map(torch.arange, starts.tolist(), ends.tolist())]).to(starts)
        self._owner = torch.repeat_interleave(ends - starts)
        self._sources = sources[self._edges]

    def aggregation_error(
        self, out: Tensor, reduce: str, x: Tensor, weight: Tensor | None
    ) -> float:
        messages = x[self._sources].double()
        if weight is not None:
            messages = messages * weight[self._edges]
        return row_error(out[self._rows], self._reduce(messages, reduce))

    def dot_error(self, out: Tensor, x: Tensor, y: Tensor) -> float:
        products = x[self._sources].double() * y[self._rows[self._owner]]
        return row_error(out[self._edges].flatten(), products.sum(1))

    def softmax_error(self, out: Tensor, scores: Tensor) -> float:
        weights = scores[self._edges].double().exp()
        return row_error(out[self._edges], weights / self._reduce(weights, "sum")[self._owner])

    def _reduce(self, messages: Tensor, reduce: str) -> Tensor:
        rows = messages.new_zeros(len(self._rows), *messages.shape[1:])
        index = self._owner.view(-1, *[1] * (messages.dim() - 1)).expand_as(messages)
        reduce = "amax" if reduce == "max" else reduce
        return rows.scatter_reduce_(0, index, messages, reduce, include_self=False)
