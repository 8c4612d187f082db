"""Read the arguments that several families share: assigned values, fills and `use_locking`."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np

from numba_tfops._backends.device import Device
from numba_tfops._backends.dispatch import select
from numba_tfops._backends.requests import Region
from numba_tfops._backends.strided import StridedDevice
from numba_tfops._core.arrays import is_python_value
from numba_tfops._core.casting import as_array_of
from numba_tfops._core.locks import USE_LOCKING
from numba_tfops._core.slices import Slice
from numba_tfops._core.types import ArrayLike, Scalar, T
from numba_tfops._core.views import broadcasts

_UNLOCKED = nullcontext()


def read_value(device: Device[T], value: ArrayLike, where: Slice, dtype: np.dtype) -> Region[T]:
    """`value`, ready to be assigned to a slice of an array of `dtype`."""
    array = device.read_as(value, dtype, "value")
    given, shape = array.shape, where.shape
    extra = max(len(given) - len(shape), 0)  # NumPy's assignment allows leading 1s
    if given != shape and not broadcasts(given, (1,) * extra + shape):
        raise ValueError(f"value of shape {given} does not broadcast to shape {shape}")
    return Region(array, (*(0,) * extra, ...), where.subscript)


def read_fill(fill_value: Scalar | None, dtype: np.dtype) -> np.ndarray | None:
    """`fill_value` as a 0-d host array."""
    if fill_value is None:
        return None
    device = select(fill_value)
    if isinstance(device, StridedDevice) and not is_python_value(fill_value):
        fill = device.to_host(device.read_as(fill_value, dtype, "fill_value"))
    else:
        fill = as_array_of(fill_value, dtype, "fill_value")
    if fill.ndim:
        raise ValueError(f"fill_value must be a scalar, got shape {fill.shape}")
    return fill.copy()  # it may be a view of `out`


def locks(device: Device[T], use_locking: bool) -> tuple[AbstractContextManager[object], ...]:
    """What a call enters for its argument `use_locking`: a lock, then the device's turn.

    The lock is entered by itself, since Ctrl-C could leak it from inside a Python function.
    """
    return (USE_LOCKING.lock, device.turn()) if use_locking else (_UNLOCKED, _UNLOCKED)
