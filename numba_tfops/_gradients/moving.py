"""Gradients of the ops that take no indices."""

from collections.abc import Iterable

from numba_tfops._backends.dispatch import select
from numba_tfops._backends.requests import Copy, Region
from numba_tfops._core.slices import plan_slice, reversal
from numba_tfops._core.types import A, ArrayLike, Integers, ShapeLike
from numba_tfops._ops.add_n import listed, read_sum
from numba_tfops._ops.shaping import read_broadcast
from numba_tfops._ops.slicing import may_share
from numba_tfops._ops.values import read_value

from .algebra import Algebra
from .upstream import read_dy, select_eager


def strided_slice_vjp(
    dy: A,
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
    name: str | None = None,
) -> A:
    """The gradient of `strided_slice` by `input_`. It is a new array, whatever `copy` is.

    >>> strided_slice_vjp([7.0, 8.0], [0.0, 0.0, 0.0], [0], [3], [2])
    array([7., 0., 8.])
    """
    device = select(dy, input_)
    source = device.read(input_, "input_")
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    where = plan_slice(source.shape, begin, end, strides, masks)
    may_share(copy, None)
    upstream = read_dy(device, dy, where.shape, source.dtype)
    regions = (Region(upstream, where=where.subscript),)
    return device.result(Copy(source.shape, upstream.dtype, regions, zeros=True), None)


def tensor_strided_slice_update_vjp(
    dy: A,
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
    name: str | None = None,
) -> tuple[A, A]:
    """The gradients of `tensor_strided_slice_update` by `input` and by `value`.

    >>> tensor_strided_slice_update_vjp([1.0, 2.0, 3.0], [0.0, 0.0, 0.0], [1], [3], None, 9.0)
    (array([1., 0., 0.]), array(5.))
    """
    device = select_eager(dy, input, value)
    source = device.read(input, "input")
    upstream = read_dy(device, dy, source.shape, source.dtype)
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    where = plan_slice(source.shape, begin, end, strides, masks)
    given, algebra = read_value(device, value, where, source.dtype).source, Algebra(device)
    zeros = Region(algebra.constant(0, upstream.dtype), where=where.subscript)
    d_input = device.run(Copy(source.shape, upstream.dtype, (Region(upstream), zeros)))
    d_value = algebra.sum_to(upstream[where.subscript], given.shape)
    return device.deliver(d_input), device.deliver(d_value)


def broadcast_to_vjp(dy: A, input: ArrayLike, shape: ShapeLike, *, name: str | None = None) -> A:
    """The gradient of `broadcast_to` by `input`: `dy`, summed along the repeated axes.

    >>> broadcast_to_vjp([[1.0, 2.0], [10.0, 20.0]], [0.0, 0.0], [2, 2])
    array([11., 22.])
    """
    device = select_eager(dy, input)
    request = read_broadcast(device, input, shape)
    upstream = read_dy(device, dy, request.shape, request.dtype)
    return device.deliver(Algebra(device).sum_to(upstream, request.arrays[0].shape))


def reverse_vjp(dy: A, tensor: ArrayLike, axis: ShapeLike, *, name: str | None = None) -> A:
    """The gradient of `reverse` by `tensor`: `dy`, reversed along the same axes.

    >>> reverse_vjp([1.0, 2.0, 3.0], [0.0, 0.0, 0.0], 0)
    array([3., 2., 1.])
    """
    device = select(dy, tensor)
    source = device.read(tensor, "tensor")
    flips = reversal(axis, source.ndim)
    return device.result(Copy.of(read_dy(device, dy, source.shape, source.dtype), flips), None)


def add_n_vjp(dy: A, inputs: Iterable[ArrayLike], *, name: str | None = None) -> tuple[A, ...]:
    """The gradient of `add_n` by each of `inputs`: a tuple of separate copies of `dy`.

    >>> add_n_vjp([1.0, 2.0], [[0.0, 0.0], [5.0, 5.0]])
    (array([1., 2.]), array([1., 2.]))
    """
    terms = listed(inputs)
    device = select(dy, *terms)
    request = read_sum(device, terms)
    upstream = read_dy(device, dy, request.shape, request.dtype)
    return tuple(device.result(Copy.of(upstream), None) for _ in terms)
