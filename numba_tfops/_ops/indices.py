"""Read the `indices` argument in each of its forms."""

from typing import Any

import numpy as np

from numba_tfops._backends.device import Device
from numba_tfops._core.arguments import show
from numba_tfops._core.arrays import as_array, is_python_value
from numba_tfops._core.casting import python_integers
from numba_tfops._core.dtypes import native
from numba_tfops._core.indexing import common_shape
from numba_tfops._core.types import Array

_INT64 = np.dtype(np.int64)


def is_per_axis(indices: Any) -> bool:
    """Whether `indices` is NumPy's form: a tuple that holds an array, with an entry per axis."""
    return isinstance(indices, tuple) and any(
        hasattr(entry, "shape") and not isinstance(entry, np.generic) for entry in indices
    )


def read_integers(device: Device, indices: Any, name: str = "indices") -> Array:
    """An array of any integer dtype."""
    if type(indices) is not np.ndarray and is_python_value(indices):
        indices = _from_python(indices, name)
    array = device.read(indices, name)
    if array.dtype.kind not in "iu":
        raise TypeError(f"{name} must be integers, got dtype {array.dtype}")
    return array


def stack_per_axis(device: Device, indices: tuple[Any, ...]) -> Array:
    """NumPy's form as one array of index tuples."""
    names = [f"indices[{axis}]" for axis in range(len(indices))]
    arrays = [read_integers(device, *pair) for pair in zip(indices, names, strict=True)]
    shape = common_shape([array.shape for array in arrays])
    dtype = native(np.result_type(*(array.dtype for array in arrays)))
    if dtype.kind == "f":  # uint64 beside a signed dtype
        dtype = _INT64
    try:
        arrays = [device.read_as(x, dtype, name) for x, name in zip(arrays, names, strict=True)]
    except ValueError as error:
        raise IndexError(str(error)) from None
    return device.stack_indices(arrays, shape, dtype)


def _from_python(indices: Any, name: str) -> np.ndarray:
    array = as_array(indices, name)
    if not array.size:
        return array.astype(_INT64)
    exact = python_integers(indices) if array.dtype.kind in "fO" else None
    if exact is None:
        return array
    try:
        return exact.astype(np.uint64 if exact.min() >= 0 else _INT64)
    except OverflowError:
        raise IndexError(f"{name} = {show(indices)} does not fit in 64-bit integers") from None
