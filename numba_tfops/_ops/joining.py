"""Arrays joined along an axis of theirs, or a new one."""

from collections.abc import Iterable
from operator import attrgetter, itemgetter
from typing import Any

from numba_tfops._backends.device import Device
from numba_tfops._backends.dispatch import select
from numba_tfops._backends.requests import Copy, Join
from numba_tfops._core.arguments import axis_of, check_allocatable
from numba_tfops._core.types import A, ArrayLike, T

from .table import op
from .values import check_shapes, listed, read_alike


@op(Copy)
def concat(
    values: Iterable[A], axis: int = 0, *, out: A | None = None, name: str | None = None
) -> A:
    """Join arrays of one dtype end to end along `axis`.

    >>> concat([[[1], [2]], [[3, 4], [5, 6]]], axis=1)
    array([[1, 3, 4],
           [2, 5, 6]])
    """
    values = listed(values, "values")
    device = select(*values, out)
    if (joined := device.concat_unchecked(values, axis)) is not None:
        return device.deliver(joined) if out is None else device.result(Copy.of(joined), out)
    return device.result(read_concat(device, values, axis), out)


@op(Copy)
def stack(
    values: Iterable[A], axis: int = 0, *, out: A | None = None, name: str | None = None
) -> A:
    """Join arrays of one shape and dtype along a new `axis`.

    >>> stack([[1, 2], [3, 4]], axis=-1)
    array([[1, 3],
           [2, 4]])
    """
    values = listed(values, "values")
    device = select(*values, out)
    return device.result(read_stack(device, values, axis), out)


def read_concat(device: Device[T], values: list[ArrayLike], axis: Any) -> Join[T]:
    arrays = read_alike(device, values, "values")
    shapes = list(map(attrgetter("shape"), arrays))
    if not (first := shapes[0]):
        raise ValueError("values must have rank 1 or more, got shape (); use stack")
    axis = axis_of(axis, len(first))
    check_shapes(shapes, "values", axis)
    length = sum(map(itemgetter(axis), shapes))
    return _checked(Join((*first[:axis], length, *first[axis + 1 :]), arrays, axis))


def read_stack(device: Device[T], values: list[ArrayLike], axis: Any) -> Join[T]:
    arrays = read_alike(device, values, "values")
    check_shapes(list(map(attrgetter("shape"), arrays)), "values")
    first, axis = arrays[0].shape, axis_of(axis, arrays[0].ndim + 1)
    return _checked(Join((*first[:axis], len(arrays), *first[axis:]), arrays, axis))


def _checked(request: Join[T]) -> Join[T]:
    check_allocatable(request.shape, request.dtype.itemsize)
    return request
