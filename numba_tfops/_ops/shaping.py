"""Copies between views: as they are, cast, broadcast or reversed."""

from typing import Any

from numba_tfops._backends.device import Device
from numba_tfops._backends.dispatch import select
from numba_tfops._backends.requests import Copy, Region
from numba_tfops._core.arguments import check_allocatable, shape_of
from numba_tfops._core.casting import is_open, settled
from numba_tfops._core.dtypes import dtype_of, kind_of, widened
from numba_tfops._core.slices import Slice, reversal
from numba_tfops._core.types import ALL, A, ArrayLike, DTypeLike, ShapeLike, T
from numba_tfops._core.views import broadcasts

from .table import op
from .values import read_value


@op(Copy)
def copy(
    view: A,
    *,
    dtype: DTypeLike | None = None,
    scale: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    out: A | None = None,
) -> A:
    """Copy any strided view to a C-contiguous array: `view.astype(dtype) * scale + offset`.

    >>> import numpy as np
    >>> copy(np.arange(6).reshape(2, 3).T[::-1])
    array([[2, 5],
           [1, 4],
           [0, 3]])
    >>> copy(np.uint8([0, 51, 255]), dtype="float32", scale=1 / 255)
    array([0.        , 0.20000002, 1.        ], dtype=float32)
    """
    device = select(view, scale, offset, out)
    return device.result(read_copy(device, view, dtype, scale, offset), out)


def read_copy(
    device: Device[T], view: ArrayLike, dtype: Any, scale: ArrayLike, offset: ArrayLike
) -> Copy[T]:
    if dtype is None:
        view = device.read(view, "view")
    dtype = view.dtype if dtype is None else dtype_of(dtype)
    if scale is None and offset is None:
        if is_open(dtype):
            view = device.read(view, "view")
            dtype = settled(dtype, view, "view")
        source = device.read_to_copy(view, dtype, "view")
        return Copy(source.shape, dtype, (Region(source),), name="view")
    if kind_of(dtype) != "f":
        raise TypeError(f"scale and offset need a float result, got dtype {dtype}; pass dtype=")
    source, factors = device.read_to_copy(view, widened(dtype), "view"), []
    for name, given in ("scale", scale), ("offset", offset):
        factor = None if given is None else device.read_as(given, widened(dtype), name)
        if factor is not None and not broadcasts(factor.shape, source.shape):
            raise ValueError(
                f"{name} of shape {factor.shape} does not broadcast to view's shape {source.shape}"
            )
        factors.append(factor)
    return Copy(source.shape, dtype, (Region(source),), False, "view", *factors)


@op(Copy)
def copyto(destination: A, value: ArrayLike) -> A:
    """Do `destination[...] = value` for any strided view, and return `destination`.

    >>> import numpy as np
    >>> x = np.arange(4)
    >>> _ = copyto(x[1:], x[:-1])
    >>> x
    array([0, 0, 1, 2])
    """
    device = select(destination, value)
    target = device.writable(destination, "destination")
    region = read_value(device, value, Slice(ALL, target.shape), target.dtype)
    device.run(Copy(target.shape, target.dtype, (region,)), target)
    return device.deliver(target, destination)


@op(Copy)
def broadcast_to(input: A, shape: ShapeLike, *, out: A | None = None, name: str | None = None) -> A:
    """Repeat `input` along its missing and size-1 axes, into a real array of `shape`.

    >>> broadcast_to([1, 2, 3], [2, 3])
    array([[1, 2, 3],
           [1, 2, 3]])
    """
    device = select(input, out)
    return device.result(read_broadcast(device, input, shape), out)


def read_broadcast(device: Device[T], input: ArrayLike, shape: ShapeLike) -> Copy[T]:
    source, shape = device.read(input, "input"), shape_of(shape)
    check_allocatable(shape, source.dtype.itemsize)
    if not broadcasts(source.shape, shape):
        raise ValueError(f"input of shape {source.shape} does not broadcast to shape {shape}")
    return Copy.of(source, shape=shape)


@op(Copy)
def reverse(tensor: A, axis: ShapeLike, *, out: A | None = None, name: str | None = None) -> A:
    """Reverse `tensor` along an axis, a list of axes, or the axes marked in a list of bools.

    >>> reverse([[1, 2, 3], [4, 5, 6]], axis=-1)
    array([[3, 2, 1],
           [6, 5, 4]])
    """
    device = select(tensor, out)
    source = device.read(tensor, "tensor")
    return device.result(Copy.of(source, reversal(axis, source.ndim)), out)
