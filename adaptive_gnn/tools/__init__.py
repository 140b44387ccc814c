"""The command line, and the workloads, datasets, tuning and comparing behind it."""
