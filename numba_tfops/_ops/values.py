"""Read the values that ops write: assigned arrays and fills."""

import numpy as np

from numba_tfops._backends.device import Device
from numba_tfops._backends.dispatch import select
from numba_tfops._backends.strided import StridedDevice
from numba_tfops._core.casting import as_array_of
from numba_tfops._core.types import Array, ArrayLike, Shape
from numba_tfops._core.views import broadcasts


def read_value(device: Device, value: ArrayLike, shape: Shape, dtype: np.dtype) -> Array:
    """`value`, ready to be assigned to an array of `shape` and `dtype`."""
    array = device.read_as(value, dtype, "value")
    given = array.shape
    if given == shape:
        return array
    extra = len(given) - len(shape)
    if extra > 0 and given[:extra] == (1,) * extra:  # NumPy's assignment allows these
        array = array[(*(0,) * extra, ...)]
    if not broadcasts(array.shape, shape):
        raise ValueError(f"value of shape {given} does not broadcast to shape {shape}")
    return array


def read_fill(fill_value: ArrayLike, dtype: np.dtype) -> np.ndarray:
    """`fill_value` as a 0-d host array."""
    device = select(fill_value)
    if isinstance(device, StridedDevice):
        fill = device.to_host(device.read_as(fill_value, dtype, "fill_value"))
    else:
        fill = as_array_of(fill_value, dtype, "fill_value")
    if fill.ndim:
        raise ValueError(f"fill_value must be a scalar, got shape {fill.shape}")
    return fill.copy()  # it may be a view of `out`
