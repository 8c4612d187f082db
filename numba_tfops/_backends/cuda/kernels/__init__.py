"""The kernel factories. Only a compilation imports this package, and with it numba-cuda."""

import importlib

import numpy as np


def _import_numba_cuda() -> None:
    """numba-cuda 0.30 registers an overload of `np.row_stack`, which NumPy 2.5 removed."""
    missing = not hasattr(np, "row_stack")
    if missing:
        vars(np)["row_stack"] = lambda tup: np.vstack(tup)
    try:
        importlib.import_module("numba.cuda.np.arrayobj")
    finally:
        if missing:
            del vars(np)["row_stack"]


_import_numba_cuda()
