"""Read `dy`, and settle the dtype of the gradients."""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, ParamSpec

import numpy as np

from numba_tfops._backends.device import Device
from numba_tfops._backends.dispatch import select_in_memory
from numba_tfops._backends.strided import StridedDevice
from numba_tfops._core.arrays import is_python_value
from numba_tfops._core.dtypes import element_of, kind_of, native
from numba_tfops._core.types import ArrayLike, Shape, Strided, T

P = ParamSpec("P")


def select_eager(*values: ArrayLike) -> StridedDevice[Strided]:
    return select_in_memory("this gradient needs arrays in memory", *values)


def lazy(gradients: Callable[P, Iterator[Any]]) -> Callable[P, Any]:
    """A function that gives a generator's one gradient, or its tuple of them.

    A caller that needs only the first few can take those from its `__wrapped__`.
    """

    @wraps(gradients)
    def vjp(*args: P.args, **kwargs: P.kwargs) -> Any:
        found = tuple(gradients(*args, **kwargs))
        return found if found[1:] else found[0]

    return vjp


def read_dy(device: Device[T], dy: ArrayLike, shape: Shape, dtype: np.dtype) -> T:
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
