"""Gradients of the ops that join and extend arrays."""

from collections.abc import Iterable
from typing import Any

from numba_tfops._backends.device import Device
from numba_tfops._backends.dispatch import select
from numba_tfops._backends.requests import Copy, Indices, Join, Scatter
from numba_tfops._core.combiners import ADD
from numba_tfops._core.dtypes import widened
from numba_tfops._core.extending import Window
from numba_tfops._core.indexing import STRICT
from numba_tfops._core.types import ALL, A, ArrayLike, Scalar, ShapeLike, T
from numba_tfops._ops.extending import (
    Mode,
    framed,
    interior,
    read_pad,
    read_roll,
    read_tile,
    through_windows,
)
from numba_tfops._ops.joining import read_concat, read_stack
from numba_tfops._ops.values import listed

from .upstream import read_dy


def concat_vjp(
    dy: A, values: Iterable[ArrayLike], axis: int = 0, *, name: str | None = None
) -> tuple[A, ...]:
    """The gradient of `concat` by each of `values`.

    >>> concat_vjp([1.0, 2.0, 3.0], [[0.0], [0.0, 0.0]])
    (array([1.]), array([2., 3.]))
    """
    values = listed(values, "values")
    device = select(dy, *values)
    return _parts(device, dy, read_concat(device, values, axis))


def stack_vjp(
    dy: A, values: Iterable[ArrayLike], axis: int = 0, *, name: str | None = None
) -> tuple[A, ...]:
    """The gradient of `stack` by each of `values`.

    >>> stack_vjp([[1.0, 2.0]], [[0.0], [0.0]], axis=1)
    (array([1.]), array([2.]))
    """
    values = listed(values, "values")
    device = select(dy, *values)
    return _parts(device, dy, read_stack(device, values, axis))


def pad_vjp(
    dy: A,
    tensor: ArrayLike,
    paddings: Any,
    mode: Mode = "constant",
    constant_values: Scalar = 0,
    *,
    name: str | None = None,
) -> A:
    """The gradient of `pad` by `tensor`.

    >>> pad_vjp([1.0, 10.0, 100.0], [0.0, 0.0], [[1, 0]], "edge")
    array([ 11., 100.])
    """
    device = select(dy, tensor)
    source = device.read(tensor, "tensor")
    windows = read_pad(source.shape, paddings, mode)
    if mode.lower() != "constant":
        return _summed(device, dy, source, windows)
    upstream = read_dy(device, dy, framed(source, windows, constant_values).shape, source.dtype)
    return device.result(Copy.of(upstream, interior(windows) + ALL), None)


def roll_vjp(
    dy: A, input: ArrayLike, shift: ShapeLike, axis: ShapeLike, *, name: str | None = None
) -> A:
    """The gradient of `roll` by `input`: `dy`, rolled back.

    >>> roll_vjp([1.0, 2.0, 3.0], [0.0, 0.0, 0.0], 1, 0)
    array([2., 3., 1.])
    """
    device = select(dy, input)
    source = device.read(input, "input")
    back = [x._replace(start=-x.start) for x in read_roll(source.shape, shift, axis)]
    return through_windows(device, read_dy(device, dy, source.shape, source.dtype), back, None)


def tile_vjp(dy: A, input: ArrayLike, multiples: ShapeLike, *, name: str | None = None) -> A:
    """The gradient of `tile` by `input`: the sum of the tiles of `dy`.

    >>> tile_vjp([1.0, 2.0, 10.0, 20.0], [0.0, 0.0], 2)
    array([11., 22.])
    """
    device = select(dy, input)
    source = device.read(input, "input")
    return _summed(device, dy, source, read_tile(source.shape, multiples))


def _parts(device: Device[T], dy: ArrayLike, request: Join[T]) -> tuple[Any, ...]:
    upstream = read_dy(device, dy, request.shape, request.dtype)
    own = (*(slice(None),) * request.axis, *(0,) * request.stacks, ...)
    return tuple(device.result(Copy.of(upstream[x.where], own), None) for x in request.regions())


def _summed(device: Device[T], dy: ArrayLike, source: T, windows: list[Window]) -> Any:
    """The sum over the places that read each element, an axis at a time."""
    upstream = read_dy(device, dy, tuple(window.length for window in windows), source.dtype)
    total = device.read_as(upstream, widened(upstream.dtype), "dy")
    for axis, window in enumerate(windows):
        if not window.is_whole:
            shape = *total.shape[:axis], window.size, *total.shape[axis + 1 :]
            places = device.read(window.positions(), "a constant")
            indices = Indices.of(places, STRICT, shape, "positions")
            total = device.run(Scatter(ADD, shape, indices, total, axis=axis))
    total, added = device.read_as(total, upstream.dtype, "dy"), len(windows) - source.ndim
    if added or all(window.is_whole for window in windows):
        return device.result(Copy.of(total, (*(0,) * added, ...)), None)
    return device.deliver(total)
