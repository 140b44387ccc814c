"""A PyG layer around any message of ``x_i`` and ``x_j``."""

from torch_geometric.nn import MessagePassing


class Layer(MessagePassing):
    def __init__(self, function, aggr="sum"):
        super().__init__(aggr)
        self.function = function

    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_i, x_j):
        return self.function(x_i, x_j)
