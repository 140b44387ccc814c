"""DGL's samplers and its ``DataLoader``, on our sampling kernels."""

from adaptive_gnn_dgl.sampling import (
    blocks,
    labor,
    loader,
    neighbor_sampler,
    neighbors,
    pinsage,
    subgraphs,
    unserved,
    walks,
)

_MODULES = (neighbors, labor, blocks, neighbor_sampler, subgraphs, walks, pinsage, loader, unserved)
SEAMS = [seam for module in _MODULES for seam in module.SEAMS]
