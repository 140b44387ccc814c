"""GCN, SAGE, GIN, attention and R-GCN: each once, for both frameworks, eager and compiled."""
