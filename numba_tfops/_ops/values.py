"""Read the arguments that several families share: assigned values, lists, fills and `dy`."""

from operator import attrgetter
from typing import cast

import numpy as np

from numba_tfops._backends.device import Device
from numba_tfops._backends.dispatch import in_memory, select
from numba_tfops._backends.requests import Region
from numba_tfops._backends.strided import StridedDevice
from numba_tfops._core.arguments import MAX_RANK, show
from numba_tfops._core.arrays import is_python_value
from numba_tfops._core.casting import are_numbers, as_array_of
from numba_tfops._core.dtypes import element_of, kind_of, native
from numba_tfops._core.slices import Slice
from numba_tfops._core.strides import broadcasts
from numba_tfops._core.types import ArrayLike, Scalar, Shape, Strided, T
from numba_tfops._core.view import View
from numba_tfops._gradients.terms import DeviceTerm

NEEDS_MEMORY = "this gradient needs arrays in memory"


def read_value(device: Device[T], value: ArrayLike, where: Slice, dtype: np.dtype) -> Region[T]:
    """`value`, ready to be assigned to a slice of an array of `dtype`."""
    array = device.read_to_copy(value, dtype, "value")
    given, shape = array.shape, where.shape
    extra = max(len(given) - len(shape), 0)  # NumPy's assignment allows leading 1s
    if given != shape and not broadcasts(given, (1,) * extra + shape):
        raise ValueError(f"value of shape {given} does not broadcast to shape {shape}")
    return Region(array, (*(0,) * extra, ...), where.subscript)


def listed(values: ArrayLike, name: str) -> list[ArrayLike]:
    try:
        items = iter(values)
    except TypeError:
        raise TypeError(f"{name} must be a sequence of arrays, got {show(values)}") from None
    return list(items)


def read_alike(device: Device[T], values: list[ArrayLike], name: str) -> list[T]:
    """One array or more, of one dtype."""
    if not values:
        raise ValueError(f"{name} must hold at least one array, got []")
    arrays = device.read_all(values, name)
    dtype = arrays[0].dtype
    for other in dict.fromkeys(map(attrgetter("dtype"), arrays)):
        if native(other) != native(dtype):
            at = [array.dtype for array in arrays].index(other)
            raise TypeError(f"{name}[{at}] has dtype {other}, but {name}[0] has {dtype}")
        if other != dtype and not are_numbers(dtype):  # kernels swap only the bytes of numbers
            arrays = [device.read_as(x, dtype, name) if x.dtype == other else x for x in arrays]
    return arrays


def check_shapes(shapes: list[Shape], name: str, free_axis: int = MAX_RANK) -> None:
    """Check that the arrays in the argument `name` have one shape, but for one axis."""
    first = shapes[0]
    for shape in dict.fromkeys(shapes):
        axes = (axis for axis in range(len(first)) if axis != free_axis)
        if len(shape) != len(first) or any(shape[axis] != first[axis] for axis in axes):
            at = shapes.index(shape)
            raise ValueError(f"{name}[{at}] has shape {shape}, but {name}[0] has {first}")


def read_fill(
    device: Device[T], fill_value: Scalar | None, dtype: np.dtype, name: str = "fill_value"
) -> np.ndarray | None:
    """`fill_value` as a 0-d host array. It need not be on the call's `device`."""
    if fill_value is None:
        return None
    home = device if isinstance(fill_value, View) else select(fill_value)
    if isinstance(home, StridedDevice) and not is_python_value(fill_value):
        fill = home.to_host(home.read_as(fill_value, dtype, name))
    else:
        fill = as_array_of(fill_value, dtype, name)
    if fill.ndim:
        raise ValueError(f"{name} must be a scalar, got shape {fill.shape}")
    return fill.copy()  # it may be a view of `out`


def read_dy(device: Device[T], dy: ArrayLike, shape: Shape, dtype: np.dtype) -> T:
    """The gradient of a result of `shape` and `dtype`."""
    if is_python_value(dy) and kind_of(dtype) in "fc":  # a list has no dtype of its own
        array = device.read_as(dy, native(dtype), "dy")
    else:
        array = device.read(dy, "dy")
    if element_of(array.dtype) in (None, "bool"):
        raise TypeError(f"dy must hold numbers that the ops can add, got dtype {array.dtype}")
    if array.shape != shape:
        raise ValueError(f"dy must have the shape of the op's result, {shape}, got {array.shape}")
    return device.read_as(array, native(array.dtype), "dy")


def term_of(device: Device[T], array: T) -> DeviceTerm:
    """For a gradient that needs arithmetic."""
    return DeviceTerm(in_memory(device, NEEDS_MEMORY), cast(Strided, array))
