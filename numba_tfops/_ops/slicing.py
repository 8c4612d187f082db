"""TensorFlow's strided slice: reading it, its gradient, and writing to it."""

from typing import Any

from numba_tfops._backends.device import Device
from numba_tfops._backends.dispatch import select
from numba_tfops._backends.requests import Copy, Region
from numba_tfops._core.arguments import check_allocatable, shape_of, show
from numba_tfops._core.slices import plan_slice
from numba_tfops._core.types import A, ArrayLike, Integers, ShapeLike, T

from .table import op
from .values import locks, read_value


@op(Copy)
def strided_slice(
    input_: A,
    begin: Integers,
    end: Integers,
    strides: Integers | None = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    *,
    copy: bool | None = True,
    out: A | None = None,
    name: str | None = None,
) -> A:
    """Take `input_[begin[0]:end[0]:strides[0], ...]`, where bit `i` of each mask modifies item `i`.

    `copy=False` returns a view. `copy=None` returns a view if that is contiguous, else a copy.

    >>> strided_slice([[1, 2, 3], [4, 5, 6]], [1, 0], [2, 0], [1, -1], 0b10, 0b10)
    array([[6, 5, 4]])
    """
    device = select(input_, out)
    source = device.read(input_, "input_")
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    subscript, shape = plan_slice(source.shape, begin, end, strides, masks)
    if may_share(copy, out):
        shared = device.share(source[subscript], only_dense=copy is None)
        if shared is not None:
            return device.deliver(shared)
    return device.result(Copy.of(source, subscript, shape), out)


def may_share(copy: object, out: ArrayLike | None) -> bool:
    """Read the argument `copy`."""
    if copy is None:
        return out is None
    if getattr(copy, "ndim", 0) or copy not in (True, False):
        raise TypeError(f"copy must be True, False or None, got {show(copy)}")
    if not copy and out is not None:
        raise ValueError("copy=False returns a view, so it cannot be combined with out")
    return not copy


@op(Copy)
def strided_slice_grad(
    shape: ShapeLike,
    begin: Integers,
    end: Integers,
    strides: Integers | None,
    dy: A,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    *,
    out: A | None = None,
    name: str | None = None,
) -> A:
    """Make zeros of `shape`, with `dy` in the slice. `dy` has the slice's exact shape.

    >>> strided_slice_grad([5], [0], [5], [2], [7, 8, 9])
    array([7, 0, 8, 0, 9])
    """
    device = select(dy, out)
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    return device.result(read_slice_grad(device, shape, begin, end, strides, dy, masks), out)


def read_slice_grad(
    device: Device[T], shape: Any, begin: Any, end: Any, strides: Any, dy: ArrayLike, masks: Any
) -> Copy[T]:
    value, shape = device.read(dy, "dy"), shape_of(shape)
    check_allocatable(shape, value.dtype.itemsize)
    where = plan_slice(shape, begin, end, strides, masks)
    if value.shape != where.shape:
        raise ValueError(f"dy must have the slice's shape {where.shape}, got {value.shape}")
    return Copy(shape, value.dtype, (Region(value, where=where.subscript),), zeros=True)


@op(Copy)
def strided_slice_assign(
    ref: A,
    begin: Integers,
    end: Integers,
    strides: Integers | None,
    value: ArrayLike,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    *,
    use_locking: bool = False,
    name: str | None = None,
) -> A:
    """Broadcast `value` over the slice of `ref`, in place, and return `ref`.

    >>> import numpy as np
    >>> strided_slice_assign(np.zeros(5, int), [1], [5], [2], 7)
    array([0, 7, 0, 7, 0])
    """
    device = select(ref, value)
    target = device.writable(ref, "ref")
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    where = plan_slice(target.shape, begin, end, strides, masks)
    lock, turn = locks(device, use_locking)
    with lock, turn:
        region = read_value(device, value, where, target.dtype)
        device.run(Copy(target.shape, target.dtype, (region,)), target)
    return device.deliver(target, ref)


@op(Copy)
def tensor_strided_slice_update(
    input: A,
    begin: Integers,
    end: Integers,
    strides: Integers | None,
    value: ArrayLike,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    *,
    out: A | None = None,
    name: str | None = None,
) -> A:
    """Copy `input`, with `value` broadcast over the slice.

    >>> tensor_strided_slice_update([1, 2, 3, 4], [2], [4], None, [0, -1])
    array([ 1,  2,  0, -1])
    """
    device = select(input, value, out)
    source = device.read(input, "input")
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    where = plan_slice(source.shape, begin, end, strides, masks)
    regions = Region(source), read_value(device, value, where, source.dtype)
    return device.result(Copy(source.shape, source.dtype, regions), out)
