from adaptive_gnn.geometry import grid_cluster as grid_cluster
