"""TensorFlow's strided slice: reading it, its gradient, and writing to it."""

from collections.abc import Iterator
from typing import Generic, NamedTuple

import numpy as np

from numba_tfops._backends.device import Device
from numba_tfops._backends.requests import Copy, Region
from numba_tfops._core.arguments import check_allocatable, shape_of, show
from numba_tfops._core.slices import Masks, plan_slice, slice_items
from numba_tfops._core.types import A, ArrayLike, Integers, Shape, ShapeLike, Strided, Subscript, T

from .table import InPlace, Outline, Sketch, op, sizes_of
from .values import read_value, term_of


class _Slicing(NamedTuple, Generic[T]):
    source: T
    subscript: Subscript
    shape: Shape
    copy: bool | None  # None to copy only a slice that is not contiguous

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype


def _run_slice(device: Device[T], work: _Slicing[T], out: ArrayLike | None) -> ArrayLike:
    source, subscript, shape, copy = work
    if not copy and (view := device.share(source[subscript], only_dense=copy is None)) is not None:
        return device.deliver(view)
    return device.result(Copy.of(source, subscript, shape), out)


def _slice_shape(call: Sketch) -> Outline:
    begin = sizes_of(call.begin)
    strides = (1,) * len(begin) if call.strides is None else sizes_of(call.strides)
    masks = Masks(*(int(getattr(call, name)) for name in Masks._fields))
    items = slice_items(begin, sizes_of(call.end), strides, masks)
    return Outline(call.sliced(call.input_.shape, tuple(items)), call.input_.dtype)


def _among_zeros(device: Device[T], dy: T, work: _Slicing[T]) -> Iterator[T]:
    """It is zeros, with `dy` in the slice: a new array, whatever `copy` is.

    >>> strided_slice_vjp([7.0, 8.0], [0.0, 0.0, 0.0], [0], [3], [2])
    array([7., 0., 8.])
    """
    regions = (Region(dy, where=work.subscript),)
    yield device.run(Copy(work.source.shape, dy.dtype, regions, zeros=True))


@op(Copy, data=("input_",), run=_run_slice, shape=_slice_shape, gradient=_among_zeros)
def strided_slice(
    device: Device[A],
    /,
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
) -> _Slicing[A]:
    """Take `input_[begin[0]:end[0]:strides[0], ...]`, where bit `i` of each mask modifies item `i`.

    `copy=False` returns a view. `copy=None` returns a view if that is contiguous, else a copy.

    >>> strided_slice([[1, 2, 3], [4, 5, 6]], [1, 0], [2, 0], [1, -1], 0b10, 0b10)
    array([[6, 5, 4]])
    """
    source = device.read(input_, "input_")
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    subscript, shape = plan_slice(source.shape, begin, end, strides, masks)
    return _Slicing(source, subscript, shape, copy if may_share(copy, out) else True)


def may_share(copy: object, out: ArrayLike | None) -> bool:
    """Read the argument `copy`."""
    if copy is None:
        return out is None
    if getattr(copy, "ndim", 0) or copy not in (True, False):
        raise TypeError(f"copy must be True, False or None, got {show(copy)}")
    if not copy and out is not None:
        raise ValueError("copy=False returns a view, so it cannot be combined with out")
    return not copy


def _sliced_back(device: Device[T], upstream: T, request: Copy[T]) -> Iterator[T]:
    """It is the slice of `upstream`.

    >>> strided_slice_grad_vjp([1.0, 2.0, 3.0], [3], [0], [3], [2], [0.0, 0.0])
    array([1., 3.])
    """
    yield device.run(Copy.of(upstream, request.regions[0].where))


@op(
    Copy,
    data=("dy",),
    shape=lambda call: Outline(sizes_of(call.shape), call.dy.dtype),
    gradient=_sliced_back,
)
def strided_slice_grad(
    device: Device[A],
    /,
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
) -> Copy[A]:
    """Make zeros of `shape`, with `dy` in the slice. `dy` has the slice's exact shape.

    >>> strided_slice_grad([5], [0], [5], [2], [7, 8, 9])
    array([7, 0, 8, 0, 9])
    """
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    value, shape = device.read(dy, "dy"), shape_of(shape)
    check_allocatable(shape, value.dtype.itemsize)
    where = plan_slice(shape, begin, end, strides, masks)
    if value.shape != where.shape:
        raise ValueError(f"dy must have the slice's shape {where.shape}, got {value.shape}")
    return Copy(shape, value.dtype, (Region(value, where=where.subscript),), zeros=True)


@op(Copy, data=("ref", "value"), target="ref")
def strided_slice_assign(
    device: Device[A],
    /,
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
) -> InPlace[A]:
    """Broadcast `value` over the slice of `ref`, in place, and return `ref`.

    >>> import numpy as np
    >>> strided_slice_assign(np.zeros(5, int), [1], [5], [2], 7)
    array([0, 7, 0, 7, 0])
    """
    target = device.writable(ref, "ref")
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    where = plan_slice(target.shape, begin, end, strides, masks)
    region = read_value(device, value, where, target.dtype)
    return InPlace(Copy(target.shape, target.dtype, (region,)), target)


def _split_at_slice(
    device: Device[Strided], dy: Strided, request: Copy[Strided]
) -> Iterator[Strided]:
    """The slice of `dy` goes to `value`, and the rest to `input`.

    >>> tensor_strided_slice_update_vjp([1.0, 2.0, 3.0], [0.0, 0.0, 0.0], [1], [3], None, 9.0)
    (array([1., 0., 0.]), array(5.))
    """
    upstream, (value, _, where) = term_of(device, dy), request.regions[1]
    zeros = Region(upstream.constant(0).array, where=where)
    yield device.run(Copy(request.shape, dy.dtype, (Region(dy), zeros)))
    yield upstream[where].summed_to(value.shape).array


@op(Copy, data=("input", "value"), gradient=_split_at_slice)
def tensor_strided_slice_update(
    device: Device[A],
    /,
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
) -> Copy[A]:
    """Copy `input`, with `value` broadcast over the slice.

    >>> tensor_strided_slice_update([1, 2, 3, 4], [2], [4], None, [0, -1])
    array([ 1,  2,  0, -1])
    """
    source = device.read(input, "input")
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    where = plan_slice(source.shape, begin, end, strides, masks)
    regions = Region(source), read_value(device, value, where, source.dtype)
    return Copy(source.shape, source.dtype, regions)
