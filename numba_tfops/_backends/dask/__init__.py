"""Lazy ops on Dask arrays: task graphs whose tasks run the host's kernels on single chunks."""
