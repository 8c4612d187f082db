"""What `numba_tfops.torch` adds: an operator for each op, and torch_scatter's functions."""
