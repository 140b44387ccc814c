from adaptive_gnn.geometry import nearest as nearest
