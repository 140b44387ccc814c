"""The command line, and the workloads, datasets and tuning behind it."""
