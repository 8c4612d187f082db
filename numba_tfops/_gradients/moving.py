"""Gradients of the ops that take no indices."""

from collections.abc import Iterable
from typing import Any

from numba_tfops._backends.dispatch import select
from numba_tfops._backends.requests import Copy, Region
from numba_tfops._core.dtypes import widened
from numba_tfops._core.slices import plan_slice, reversal
from numba_tfops._core.types import ALL, A, ArrayLike, DTypeLike, Integers, ShapeLike, Strided
from numba_tfops._ops.add_n import read_sum
from numba_tfops._ops.shaping import read_broadcast, read_copy
from numba_tfops._ops.slicing import may_share, read_slice_grad
from numba_tfops._ops.values import listed, read_value

from .algebra import Algebra
from .upstream import fractional, lazy, read_dy, select_eager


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
    value = device.read_as(value, source.dtype, "value")
    given, algebra = read_value(device, value, where, source.dtype).source, Algebra(device)
    zeros = Region(algebra.constant(0, upstream.dtype), where=where.subscript)
    d_input = device.run(Copy(source.shape, upstream.dtype, (Region(upstream), zeros)))
    d_value = algebra.sum_to(upstream[where.subscript], given.shape)
    return device.deliver(d_input), device.deliver(d_value)


def strided_slice_grad_vjp(
    upstream: A,
    /,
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
    name: str | None = None,
) -> A:
    """The gradient of `strided_slice_grad` by its own argument `dy`: the slice of `upstream`.

    >>> strided_slice_grad_vjp([1.0, 2.0, 3.0], [3], [0], [3], [2], [0.0, 0.0])
    array([1., 3.])
    """
    device = select(upstream, dy)
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    request = read_slice_grad(device, shape, begin, end, strides, dy, masks)
    whole = read_dy(device, upstream, request.shape, request.dtype)
    return device.result(Copy.of(whole, request.regions[0].where), None)


@lazy
def copy_vjp(
    dy: A,
    view: ArrayLike,
    *,
    dtype: DTypeLike | None = None,
    scale: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Any:
    """The gradient of `copy` by `view`; in a tuple with those by `scale` and `offset`, if given.

    >>> copy_vjp([1.0, 10.0], [2.0, 3.0], scale=4.0)
    (array([ 4., 40.]), array(32.))
    """
    pick: Any = select if scale is None and offset is None else select_eager
    device = pick(dy, view, scale, offset)
    request = read_copy(device, view, dtype, scale, offset)
    upstream = read_dy(device, dy, request.shape, request.dtype)
    if not request.scales:
        yield device.result(Copy.of(upstream), None)
        return
    algebra, result = Algebra(device), fractional(upstream.dtype)
    upstream = algebra.cast(upstream, widened(result))

    def times(factor: Strided | None) -> Strided:
        product = algebra.spread(upstream, request.shape)
        if factor is None:
            return product
        added = (None,) * (product.ndim - factor.ndim)
        return algebra.apply("mul", product, algebra.cast(factor[added + ALL], product.dtype))

    yield device.deliver(algebra.cast(times(request.scale), result))
    for given, other in (request.scale, request.arrays[0]), (request.offset, None):
        if given is not None:
            yield device.deliver(algebra.cast(algebra.sum_to(times(other), given.shape), result))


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
    terms = listed(inputs, "inputs")
    device = select(dy, *terms)
    request = read_sum(device, terms)
    upstream = read_dy(device, dy, request.shape, request.dtype)
    return tuple(device.result(Copy.of(upstream), None) for _ in terms)
