"""Copies that read past an array's ends: `pad`, `roll` and `tile`."""

from itertools import islice, product
from math import prod
from typing import Any, Literal, get_args

import numpy as np

from numba_tfops._backends.device import Device
from numba_tfops._backends.dispatch import select
from numba_tfops._backends.requests import Copy, Mosaic, Region
from numba_tfops._core.arguments import axis_of, check_allocatable, integers_of, shape_of, show
from numba_tfops._core.arrays import as_array
from numba_tfops._core.extending import Window
from numba_tfops._core.types import ALL, A, ArrayLike, Scalar, Shape, ShapeLike, Subscript, T

from .table import op
from .values import read_fill

Mode = Literal[
    "constant", "reflect", "symmetric", "edge", "wrap",
    "CONSTANT", "REFLECT", "SYMMETRIC", "EDGE", "WRAP",
]  # fmt: skip
# Each region is planned by itself, so beyond this many (three along each of four axes), some axes
# are extended first. One that wraps round many times is first extended to 1/BLOCKS of its length.
MAX_REGIONS, BLOCKS = 81, 8


@op(Copy)
def pad(
    tensor: A,
    paddings: Any,
    mode: Mode = "constant",
    constant_values: Scalar = 0,
    *,
    out: A | None = None,
    name: str | None = None,
) -> A:
    """Extend each axis of `tensor` by `paddings[axis] = (before, after)`, as `np.pad` does.

    >>> pad([1, 2, 3], [[2, 1]], "reflect")
    array([3, 2, 1, 2, 3, 2])
    """
    device = select(tensor, out)
    source = device.read(tensor, "tensor")
    windows = read_pad(source.shape, paddings, mode)
    if mode.lower() != "constant" or not windows:
        return through_windows(device, source, windows, out)
    return device.result(framed(source, windows, constant_values), out)


@op(Copy)
def roll(
    input: A, shift: ShapeLike, axis: ShapeLike, *, out: A | None = None, name: str | None = None
) -> A:
    """Move the elements by `shift` along `axis`. Those that pass one end come in at the other.

    >>> roll([1, 2, 3, 4], 1, 0)
    array([4, 1, 2, 3])
    """
    device = select(input, out)
    source = device.read(input, "input")
    return through_windows(device, source, read_roll(source.shape, shift, axis), out)


@op(Copy)
def tile(input: A, multiples: ShapeLike, *, out: A | None = None, name: str | None = None) -> A:
    """Repeat `input` `multiples[axis]` times along each axis. Missing leading ones count as 1.

    >>> tile([1, 2], [2, 2])
    array([[1, 2, 1, 2],
           [1, 2, 1, 2]])
    """
    device = select(input, out)
    source = device.read(input, "input")
    windows = read_tile(source.shape, multiples)
    shape, added = _shape_of(source, windows), len(windows) - source.ndim
    taken: Subscript = (None,) * added + ALL
    if 0 in shape or not shape:
        return through_windows(device, source, windows, out)
    repeats = tuple(window.length // window.size for window in windows)
    return device.result(
        Mosaic(shape, source.dtype, (Region(source, taken),), repeats=repeats), out
    )


def read_paddings(paddings: Any, rank: int) -> list[list[int]]:
    """The widths before and after each axis, from any of NumPy's forms."""
    if isinstance(paddings, dict):
        given = {axis_of(axis, rank, "paddings' axis"): x for axis, x in paddings.items()}
        return [read_paddings(given.get(axis, 0), 1)[0] for axis in range(rank)]
    widths = as_array(paddings, "paddings")
    if widths.size and widths.dtype.kind not in "iu":
        raise TypeError(f"paddings must be integers of up to 64 bits, got {show(paddings)}")
    if (widths < 0).any():
        raise ValueError(f"paddings must not be negative, got {show(paddings)}")
    try:
        return np.broadcast_to(widths if widths.size or rank else 0, (rank, 2)).tolist()
    except ValueError:
        raise ValueError(
            f"paddings must be a width, a pair, or a pair for each of {rank} axes, "
            f"got {show(paddings)}"
        ) from None


def read_pad(shape: Shape, paddings: Any, mode: object) -> list[Window]:
    if not isinstance(mode, str) or mode.lower() not in get_args(Mode):
        raise ValueError(f"mode must be one of {list(get_args(Mode)[:5])}, got {show(mode)}")
    pairs = zip(shape, read_paddings(paddings, len(shape)), strict=True)
    windows = [Window(size, -low, low + size + high, mode.lower()) for size, (low, high) in pairs]
    for axis, window in enumerate(windows):
        if window.length and not window.size and window.mode != "constant":
            raise ValueError(f"mode {mode!r} cannot extend the empty axis {axis} of shape {shape}")
    return windows


def read_roll(shape: Shape, shift: Any, axis: Any) -> list[Window]:
    shifts, axes = integers_of(shift, "shift"), integers_of(axis, "axis")
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ValueError(f"shift {show(shift)} and axis {show(axis)} must have one length")
    totals = [0] * len(shape)
    for at in range(len(axes) if len(shifts) == 1 else len(shifts)):
        totals[axis_of(axes[at % len(axes)], len(shape))] += shifts[at % len(shifts)]
    return [
        Window(n, -total % max(n, 1), n, "wrap") for n, total in zip(shape, totals, strict=True)
    ]


def read_tile(shape: Shape, multiples: Any) -> list[Window]:
    counts = shape_of(multiples, "multiples")
    rank = max(len(shape), len(counts))
    shape, counts = ((1,) * (rank - len(x)) + x for x in (shape, counts))
    return [
        Window(size, 0, size * count, "wrap") for size, count in zip(shape, counts, strict=True)
    ]


def interior(windows: list[Window]) -> Subscript:
    """Where a padded array holds the original."""
    return tuple(slice(-window.start, window.size - window.start) for window in windows)


def framed(source: T, windows: list[Window], constant_values: Scalar) -> Mosaic[T]:
    shape, inside = _shape_of(source, windows), interior(windows)
    is_zero = type(constant_values) is int and not constant_values  # of any dtype
    fill = None if is_zero else read_fill(constant_values, source.dtype, "constant_values")
    whole, filled = [slice(0, size) for size in shape], []
    for axis, (size, own) in enumerate(zip(shape, inside, strict=True)):
        for margin in slice(0, own.start), slice(own.stop, size):
            filled.append((*inside[:axis], margin, *whole[axis + 1 :]))
    filled = [where for where in filled if all(part.start < part.stop for part in where)]
    regions = (Region(source, where=inside),) if source.size else ()
    return Mosaic(shape, source.dtype, regions, tuple(filled), fill)


def through_windows(device: Device[T], source: T, windows: list[Window], out: ArrayLike) -> Any:
    shape = _shape_of(source, windows)
    if 0 in shape or not shape:
        return device.result(Mosaic(shape, source.dtype, ()) if shape else Copy.of(source), out)
    windows = list(windows)
    while prod(counts := [_piece_count(window) for window in windows]) > MAX_REGIONS:
        axis = counts.index(max(counts))
        window = windows[axis]
        if counts[axis] > BLOCKS + 1:
            source = _periods(device, source, axis, window)
        else:
            source = device.run(_along(source, axis, window))
        windows[axis] = Window(source.shape[axis], 0, window.length, "wrap")
    return device.result(_mosaic(source, windows), out)


def _piece_count(window: Window) -> int:
    return len(list(islice(window.pieces(), MAX_REGIONS + 1)))


def _periods(device: Device[T], source: T, axis: int, window: Window) -> T:
    """Whole periods from the start of a window, enough to fill it if repeated BLOCKS times."""
    one = device.run(_along(source, axis, window._replace(length=window.period)))
    count = -(-window.length // (window.period * BLOCKS))
    repeats = tuple(count if other == axis else 1 for other in range(one.ndim))
    shape = tuple(size * times for size, times in zip(one.shape, repeats, strict=True))
    return device.run(Mosaic(shape, one.dtype, (Region(one),), repeats=repeats))


def _along(source: T, axis: int, window: Window) -> Mosaic[T]:
    windows = [Window(size, 0, size, "wrap") for size in source.shape]
    return _mosaic(source, [*windows[:axis], window, *windows[axis + 1 :]])


def _mosaic(source: T, windows: list[Window]) -> Mosaic[T]:
    boxes = (zip(*box, strict=True) for box in product(*(window.pieces() for window in windows)))
    regions = tuple(Region(source, taken, where) for where, taken in boxes)
    return Mosaic(_shape_of(source, windows), source.dtype, regions)


def _shape_of(source: T, windows: list[Window]) -> Shape:
    shape = tuple(window.length for window in windows)
    check_allocatable(shape, source.dtype.itemsize)
    return shape
