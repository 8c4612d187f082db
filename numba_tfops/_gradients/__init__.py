"""The work behind `numba_tfops.gradients`."""
