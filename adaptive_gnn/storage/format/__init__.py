"""The files of a store, as docs/storage-format.md defines them. Nothing here needs Numba."""
