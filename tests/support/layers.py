"""A layer of a user's own, whose message is any function."""

from torch_geometric.nn import MessagePassing


class Custom(MessagePassing):
    def __init__(self, function, aggr="sum", **kwargs):
        super().__init__(aggr=aggr, **kwargs)
        self.function = function

    def forward(self, x, edge_index, w):
        return self.propagate(edge_index, x=x, w=w)

    def message(self, x_i, x_j, w):
        return self.function(x_i, x_j, w)
