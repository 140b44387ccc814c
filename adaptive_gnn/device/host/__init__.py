"""Compiles vector code for the CPU, and runs it on a pool of threads."""
