"""Arrays joined along an axis of theirs, or a new one."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter, itemgetter
from typing import Generic

import numpy as np

from numba_tfops._backends.device import Device
from numba_tfops._backends.requests import Copy, Join
from numba_tfops._core.arguments import axis_of, check_allocatable
from numba_tfops._core.types import A, ArrayLike, Shape, T

from .table import Outline, Sketch, op
from .values import check_shapes, read_alike


@dataclass
class _Concatenation(Generic[T]):
    """Reads its arrays only if they are needed, since very many small ones have a shortcut."""

    device: Device[T]
    values: list[ArrayLike]
    axis: object

    @cached_property
    def request(self) -> Join[T]:
        return read_concat(self.device, self.values, self.axis)

    @property
    def shape(self) -> Shape:
        return self.request.shape

    @property
    def dtype(self) -> np.dtype:
        return self.request.dtype


def _run_concat(device: Device[T], work: _Concatenation[T], out: ArrayLike | None) -> ArrayLike:
    if (joined := device.concat_unchecked(work.values, work.axis)) is None:
        return device.result(work.request, out)
    return device.deliver(joined) if out is None else device.result(Copy.of(joined), out)


def _parts(device: Device[T], dy: T, work: Join[T] | _Concatenation[T]) -> Iterator[T]:
    """It is a tuple of the parts of `dy`, one for each array.

    >>> concat_vjp([1.0, 2.0, 3.0], [[0.0], [0.0, 0.0]])
    (array([1.]), array([2., 3.]))
    """
    request = work if isinstance(work, Join) else work.request
    own = (*(slice(None),) * request.axis, *(0,) * request.stacks, ...)
    return (device.run(Copy.of(dy[region.where], own)) for region in request.regions())


def _concat_shape(call: Sketch) -> Outline:
    shape, axis = list(call.values[0].shape), int(call.axis)
    shape[axis] = sum(value.shape[axis] for value in call.values)
    return Outline(tuple(shape), call.values[0].dtype)


@op(Copy, data=("values",), is_variadic=True, run=_run_concat, shape=_concat_shape, gradient=_parts)
def concat(
    device: Device[A],
    /,
    values: Iterable[A],
    axis: int = 0,
    *,
    out: A | None = None,
    name: str | None = None,
) -> _Concatenation[A]:
    """Join arrays of one dtype end to end along `axis`.

    >>> concat([[[1], [2]], [[3, 4], [5, 6]]], axis=1)
    array([[1, 3, 4],
           [2, 5, 6]])
    """
    return _Concatenation(device, list(values), axis)


def read_concat(device: Device[T], values: list[ArrayLike], axis: object) -> Join[T]:
    arrays = read_alike(device, values, "values")
    shapes = list(map(attrgetter("shape"), arrays))
    if not (first := shapes[0]):
        raise ValueError("values must have rank 1 or more, got shape (); use stack")
    along = axis_of(axis, len(first))
    check_shapes(shapes, "values", along)
    length = sum(map(itemgetter(along), shapes))
    return _checked(Join((*first[:along], length, *first[along + 1 :]), arrays, along))


def _stack_shape(call: Sketch) -> Outline:
    shape = list(call.values[0].shape)
    shape.insert(int(call.axis) % (len(shape) + 1), len(call.values))
    return Outline(tuple(shape), call.values[0].dtype)


@op(Copy, data=("values",), is_variadic=True, shape=_stack_shape, gradient=_parts)
def stack(
    device: Device[A],
    /,
    values: Iterable[A],
    axis: int = 0,
    *,
    out: A | None = None,
    name: str | None = None,
) -> Join[A]:
    """Join arrays of one shape and dtype along a new `axis`.

    >>> stack([[1, 2], [3, 4]], axis=-1)
    array([[1, 3],
           [2, 4]])
    """
    arrays = read_alike(device, list(values), "values")
    check_shapes(list(map(attrgetter("shape"), arrays)), "values")
    first: Shape = arrays[0].shape
    axis = axis_of(axis, len(first) + 1)
    return _checked(Join((*first[:axis], len(arrays), *first[axis:]), arrays, axis))


def _checked(request: Join[T]) -> Join[T]:
    check_allocatable(request.shape, request.dtype.itemsize)
    return request
