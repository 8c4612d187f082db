"""Read `dy`, and settle the dtype of the gradients."""

import numpy as np

from numba_tfops._backends.device import Device
from numba_tfops._backends.dispatch import select
from numba_tfops._backends.strided import StridedDevice
from numba_tfops._core.arrays import is_python_value
from numba_tfops._core.dtypes import element_of, kind_of, native
from numba_tfops._core.types import Array, ArrayLike, Shape


def select_in_memory(*values: ArrayLike) -> StridedDevice:
    device = select(*values)
    if not isinstance(device, StridedDevice):
        kinds = ", ".join(type(value).__name__ for value in values)
        raise TypeError(f"this gradient needs arrays in memory, got {kinds}; compute them first")
    return device


def read_dy(device: Device, dy: ArrayLike, shape: Shape, dtype: np.dtype) -> Array:
    """`dy`, for an op whose result has `shape` and `dtype`."""
    if is_python_value(dy) and kind_of(dtype) in "fc":  # a list has no dtype of its own
        array = device.read_as(dy, native(dtype), "dy")
    else:
        array = device.read(dy, "dy")
    if element_of(array.dtype) in (None, "bool"):
        raise TypeError(f"dy must hold numbers that the ops can add, got dtype {array.dtype}")
    if array.shape != shape:
        raise ValueError(f"dy must have the shape of the op's result, {shape}, got {array.shape}")
    return device.read_as(array, native(array.dtype), "dy")


def fractional(dtype: np.dtype) -> np.dtype:
    """A dtype that can hold quotients of `dtype`."""
    return native(dtype) if kind_of(dtype) in "fc" else np.dtype(np.float64)
