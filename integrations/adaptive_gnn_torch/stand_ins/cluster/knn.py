from torch import Tensor

from adaptive_gnn import geometry


def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """For each point of ``y``, the ``k`` nearest of ``x``. It needs no ``batch_size``."""
    return geometry.knn(x, y, k, batch_x, batch_y, cosine)


def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """The edges to each point from its ``k`` nearest."""
    return geometry.knn_graph(x, k, batch, loop, flow, cosine)
