"""TensorFlow's strided slice: reading it, its gradient, and writing to it."""

from contextlib import nullcontext

from numba_tfops._backends.dispatch import select
from numba_tfops._core.arguments import check_allocatable, shape_of, show
from numba_tfops._core.slices import plan_slice
from numba_tfops._core.types import ArrayLike, Integers, ShapeLike

from .recording import recorded
from .values import read_value


@recorded
def strided_slice(
    input_: ArrayLike,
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
    out: ArrayLike | None = None,
) -> ArrayLike:
    """Take `input_[begin[0]:end[0]:strides[0], ...]`, where bit `i` of each mask modifies item `i`.

    `copy=False` returns a view. `copy=None` returns a view if that is contiguous, else a copy.

    >>> strided_slice([[1, 2, 3], [4, 5, 6]], [1, 0], [2, 0], [1, -1], 0b10, 0b10)
    array([[6, 5, 4]])
    """
    device = select(input_, out)
    source = device.read(input_, "input_")
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    subscript, shape = plan_slice(source.shape, begin, end, strides, masks)
    view = source[subscript]
    if copy is not True and _may_share(copy, out):
        shared = device.share(view, only_dense=copy is None)
        if shared is not None:
            return device.deliver(shared, None)
    target = device.output(out, shape, source.dtype)
    return device.deliver(device.materialise(view, shape, target), out)


def _may_share(copy: object, out: ArrayLike | None) -> bool:
    if copy is None:
        return out is None
    if getattr(copy, "ndim", 0) or copy not in (True, False):
        raise TypeError(f"copy must be True, False or None, got {show(copy)}")
    if not copy and out is not None:
        raise ValueError("copy=False returns a view, so it cannot be combined with out")
    return not copy


@recorded
def strided_slice_grad(
    shape: ShapeLike,
    begin: Integers,
    end: Integers,
    strides: Integers | None,
    dy: ArrayLike,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    *,
    out: ArrayLike | None = None,
) -> ArrayLike:
    """Make zeros of `shape`, with `dy` in the slice. `dy` has the slice's exact shape.

    >>> strided_slice_grad([5], [0], [5], [2], [7, 8, 9])
    array([7, 0, 8, 0, 9])
    """
    device = select(dy, out)
    value = device.read(dy, "dy")
    shape = shape_of(shape)
    check_allocatable(shape, value.dtype.itemsize)
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    where = plan_slice(shape, begin, end, strides, masks)
    if value.shape != where.shape:
        raise ValueError(f"dy must have the slice's shape {where.shape}, got {value.shape}")
    target = device.output(out, shape, value.dtype)
    return device.deliver(device.embed(shape, where.subscript, value, target), out)


@recorded
def strided_slice_assign(
    ref: ArrayLike,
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
) -> ArrayLike:
    """Broadcast `value` over the slice of `ref`, in place, and return `ref`.

    >>> import numpy as np
    >>> strided_slice_assign(np.zeros(5, int), [1], [5], [2], 7)
    array([0, 7, 0, 7, 0])
    """
    device = select(ref, value)
    target = device.writable(ref, "ref")
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    where = plan_slice(target.shape, begin, end, strides, masks)
    with device.locked() if use_locking else nullcontext():
        device.assign(target[where.subscript], read_value(device, value, where.shape, target.dtype))
    return device.deliver(target, ref)


@recorded
def tensor_strided_slice_update(
    input: ArrayLike,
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
    out: ArrayLike | None = None,
) -> ArrayLike:
    """Copy `input`, with `value` broadcast over the slice.

    >>> tensor_strided_slice_update([1, 2, 3, 4], [2], [4], None, [0, -1])
    array([ 1,  2,  0, -1])
    """
    device = select(input, value, out)
    source = device.read(input, "input")
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    where = plan_slice(source.shape, begin, end, strides, masks)
    update = read_value(device, value, where.shape, source.dtype)
    target = device.output(out, source.shape, source.dtype)
    return device.deliver(device.replace(source, where.subscript, update, target), out)
