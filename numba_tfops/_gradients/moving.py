"""Gradients of the ops that take no indices."""

from collections.abc import Iterable

from numba_tfops._backends.dispatch import select
from numba_tfops._core.arguments import axes_of, shape_of, show
from numba_tfops._core.slices import plan_slice
from numba_tfops._core.types import ArrayLike, Integers, ShapeLike
from numba_tfops._core.views import broadcasts
from numba_tfops._ops.values import read_value

from .algebra import Algebra
from .upstream import read_dy, select_in_memory


def strided_slice_vjp(
    dy: ArrayLike,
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
) -> ArrayLike:
    """The gradient of `strided_slice` by `input_`. It is a new array, whatever `copy` is.

    >>> strided_slice_vjp([7.0, 8.0], [0.0, 0.0, 0.0], [0], [3], [2])
    array([7., 0., 8.])
    """
    device = select(dy, input_)
    source = device.read(input_, "input_")
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    where = plan_slice(source.shape, begin, end, strides, masks)
    upstream = read_dy(device, dy, where.shape, source.dtype)
    return device.deliver(device.embed(source.shape, where.subscript, upstream, None), None)


def tensor_strided_slice_update_vjp(
    dy: ArrayLike,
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
) -> tuple[ArrayLike, ArrayLike]:
    """The gradients of `tensor_strided_slice_update` by `input` and by `value`.

    >>> tensor_strided_slice_update_vjp([1.0, 2.0, 3.0], [0.0, 0.0, 0.0], [1], [3], None, 9.0)
    (array([1., 0., 0.]), array(5.))
    """
    device = select_in_memory(dy, input, value)
    source = device.read(input, "input")
    upstream = read_dy(device, dy, source.shape, source.dtype)
    given = device.read_as(value, source.dtype, "value")
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    subscript, shape = plan_slice(source.shape, begin, end, strides, masks)
    read_value(device, given, shape, source.dtype)
    algebra = Algebra(device)
    d_input = device.replace(upstream, subscript, algebra.constant(0, upstream.dtype), None)
    d_value = algebra.sum_to(upstream[subscript], given.shape)
    return device.deliver(d_input, None), device.deliver(d_value, None)


def broadcast_to_vjp(dy: ArrayLike, input: ArrayLike, shape: ShapeLike) -> ArrayLike:
    """The gradient of `broadcast_to` by `input`: `dy`, summed along the repeated axes.

    >>> broadcast_to_vjp([[1.0, 2.0], [10.0, 20.0]], [0.0, 0.0], [2, 2])
    array([11., 22.])
    """
    device = select_in_memory(dy, input)
    source, shape = device.read(input, "input"), shape_of(shape)
    if not broadcasts(source.shape, shape):
        raise ValueError(f"input of shape {source.shape} does not broadcast to shape {shape}")
    upstream = read_dy(device, dy, shape, source.dtype)
    return device.deliver(Algebra(device).sum_to(upstream, source.shape), None)


def reverse_vjp(dy: ArrayLike, tensor: ArrayLike, axis: ShapeLike) -> ArrayLike:
    """The gradient of `reverse` by `tensor`: `dy`, reversed along the same axes.

    >>> reverse_vjp([1.0, 2.0, 3.0], [0.0, 0.0, 0.0], 0)
    array([3., 2., 1.])
    """
    device = select(dy, tensor)
    source = device.read(tensor, "tensor")
    axes = axes_of(axis, source.ndim)
    upstream = read_dy(device, dy, source.shape, source.dtype)
    steps = (slice(None, None, -1 if k in axes else 1) for k in range(source.ndim))
    return device.deliver(device.materialise(upstream[(*steps, ...)], source.shape, None), None)


def add_n_vjp(dy: ArrayLike, inputs: Iterable[ArrayLike]) -> tuple[ArrayLike, ...]:
    """The gradient of `add_n` by each of `inputs`: a tuple of separate copies of `dy`.

    >>> add_n_vjp([1.0, 2.0], [[0.0, 0.0], [5.0, 5.0]])
    (array([1., 2.]), array([1., 2.]))
    """
    if not isinstance(inputs, Iterable):
        raise TypeError(f"inputs must be a sequence of arrays, got {show(inputs)}")
    inputs = list(inputs)
    if not inputs:
        raise ValueError("inputs must hold at least one array, got []")
    device = select(dy, *inputs)
    gradients = []
    for at, value in enumerate(inputs):
        term = device.read(value, f"inputs[{at}]")
        upstream = read_dy(device, dy, term.shape, term.dtype)
        gradients.append(device.deliver(device.materialise(upstream, term.shape, None), None))
    return tuple(gradients)
