"""The ops that compile, and the options that they are compiled with."""

from typing import Any

from numba_tfops._ops import scatter, table
from numba_tfops._ops.gather import gather_nd
from numba_tfops._ops.scatter_nd import scatter_nd

# Numba would otherwise take some of these from the user's function.
OPTIONS = {"fastmath": False, "error_model": "numpy", "forceinline": False, "_nrt": True}
IN_PLACE = {
    getattr(scatter, name): op.combiner
    for name, op in table.OPS.items()
    if op.combiner and "ref" in op.arrays
}
OPS: tuple[Any, ...] = (scatter_nd, gather_nd, *IN_PLACE)
