"""Copies that read past an array's ends: `pad`, `roll` and `tile`."""

from collections.abc import Iterator
from itertools import islice, product
from math import prod
from typing import Generic, Literal, NamedTuple, get_args

import numpy as np

from numba_tfops._backends.device import Device
from numba_tfops._backends.indices import Indices
from numba_tfops._backends.requests import Copy, Mosaic, Region, Request, Scatter
from numba_tfops._core.arguments import axis_of, check_allocatable, integers_of, shape_of, show
from numba_tfops._core.arrays import as_array
from numba_tfops._core.dtypes import widened
from numba_tfops._core.indexing import STRICT
from numba_tfops._core.slices import clamped
from numba_tfops._core.types import ALL, A, ArrayLike, Scalar, Shape, ShapeLike, Subscript, T
from numba_tfops._reductions import ADD

from .table import Outline, Sketch, op, sizes_of
from .values import read_fill


class Window(NamedTuple):
    """`length` positions from `start` on, in an axis of `size` that is extended as by `np.pad`.

    For example, `Window(size=3, start=-2, length=6, mode="wrap")` reads 1, 2, 0, 1, 2, 0.
    """

    size: int
    start: int
    length: int
    mode: str  # "wrap", "symmetric", "reflect" or "edge"

    @property
    def is_whole(self) -> bool:
        return not self.start and self.length == self.size

    def pieces(self) -> Iterator[tuple[slice, slice]]:
        """Pairs `(where, taken)`, such that `window[where] = axis[taken]` fills the window."""
        done = 0
        while done < self.length:
            run, count = self._run(self.start + done)
            count = min(count or len(run), self.length - done)
            yield slice(done, done + count), clamped(run[:count])
            done += count

    def positions(self) -> np.ndarray:
        """For each position in the window, the position in the axis that it reads."""
        narrow = np.int32 if self.size < 2**31 else np.int64
        if self.length > self.period and not self._repeats_ends:
            period = self._replace(length=self.period).positions()
            return np.tile(period, -(-self.length // self.period))[: self.length]
        places = np.empty(self.length, narrow)
        for where, taken in self.pieces():
            places[where] = np.arange(*taken.indices(self.size), dtype=narrow)
        return places

    @property
    def _repeats_ends(self) -> bool:
        return self.mode == "edge" or self.size == 1

    @property
    def _mirror(self) -> int:
        return 2 * self.size - 1 - (self.mode == "reflect")

    @property
    def period(self) -> int:
        """The period of the extended axis. It has no meaning if only the ends are repeated."""
        return self.size if self.mode == "wrap" else self._mirror + (self.mode == "symmetric")

    def _run(self, place: int) -> tuple[range, int]:
        """The run of positions that is read from `place` on, and a repeat count.

        The count is 0 unless the run is a single end element that is repeated.
        """
        if 0 <= place < self.size:
            return range(place, self.size), 0
        if self._repeats_ends:
            return (range(1), -place) if place < 0 else (range(self.size)[-1:], self.length)
        place %= self.period
        rising = self.size if self.mode == "wrap" else self.period // 2
        if place < rising:
            return range(place, rising), 0
        return range(self._mirror - place, self._mirror - self.period, -1), 0


Mode = Literal[
    "constant", "reflect", "symmetric", "edge", "wrap",
    "CONSTANT", "REFLECT", "SYMMETRIC", "EDGE", "WRAP",
]  # fmt: skip
# Each region is planned by itself, so beyond this many (three along each of four axes), some axes
# are extended first. One that wraps round many times is first extended to 1/BLOCKS of its length.
MAX_REGIONS, BLOCKS = 81, 8


class _Extension(NamedTuple, Generic[T]):
    """The work of each of these ops: a window for each axis of the result."""

    source: T
    windows: list[Window]
    mosaic: Mosaic[T] | None = None  # if it is not just the windows' pieces of the source

    @property
    def shape(self) -> Shape:
        return _shape_of(self.source, self.windows)

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype


def _run_extension(device: Device[T], work: _Extension[T], out: ArrayLike | None) -> ArrayLike:
    return device.result(work.mosaic or _through_windows(device, work.source, work.windows), out)


def _summed_back(device: Device[T], dy: T, work: _Extension[T]) -> Iterator[T]:
    """Each element gets the sum of `dy` over the places that read it.

    >>> pad_vjp([1.0, 10.0, 100.0], [0.0, 0.0], [[1, 0]], "edge")
    array([ 11., 100.])
    """
    windows, added = work.windows, len(work.windows) - work.source.ndim
    if windows and windows[0].mode == "constant":
        yield device.run(Copy.of(dy, _interior(windows) + ALL))
        return
    total = device.read_as(dy, widened(dy.dtype), "dy")
    for axis, window in enumerate(windows):
        if not window.is_whole:
            shape = *total.shape[:axis], window.size, *total.shape[axis + 1 :]
            places = device.read(window.positions(), "a constant")
            indices = Indices.of(places, STRICT, shape, "positions")
            total = device.run(Scatter(ADD, shape, indices, total, axis=axis))
    total = device.read_as(total, dy.dtype, "dy")
    is_new = not added and not all(window.is_whole for window in windows)
    yield total if is_new else device.run(Copy.of(total, (*(0,) * added, ...)))


def _pad_shape(call: Sketch) -> Outline:
    """The reader arranges numbers that stand for the widths, so that those can stay symbolic."""
    widths = [0]

    def numbered(width: ArrayLike) -> ArrayLike:
        width = width.tolist() if hasattr(width, "tolist") else width
        if isinstance(width, dict):
            return {axis: numbered(pair) for axis, pair in width.items()}
        if isinstance(width, list | tuple):
            return list(map(numbered, width))
        widths.append(width)
        return len(widths) - 1

    pairs = read_paddings(numbered(call.paddings), len(call.tensor.shape))
    axes = zip(call.tensor.shape, pairs, strict=True)
    shape = tuple(widths[low] + size + widths[high] for size, (low, high) in axes)
    return Outline(shape, call.tensor.dtype)


@op(Copy, data=("tensor",), run=_run_extension, shape=_pad_shape, gradient=_summed_back)
def pad(
    device: Device[A],
    /,
    tensor: A,
    paddings: ArrayLike,
    mode: Mode = "constant",
    constant_values: Scalar = 0,
    *,
    out: A | None = None,
    name: str | None = None,
) -> _Extension[A]:
    """Extend each axis of `tensor` by `paddings[axis] = (before, after)`, as `np.pad` does.

    >>> pad([1, 2, 3], [[2, 1]], "reflect")
    array([3, 2, 1, 2, 3, 2])
    """
    source = device.read(tensor, "tensor")
    windows = _read_pad(source.shape, paddings, mode)
    if mode.lower() != "constant" or not windows:
        return _Extension(source, windows)
    return _Extension(source, windows, _framed(device, source, windows, constant_values))


def _rolled_back(device: Device[T], dy: T, work: _Extension[T]) -> Iterator[T]:
    """It is `dy`, rolled back.

    >>> roll_vjp([1.0, 2.0, 3.0], [0.0, 0.0, 0.0], 1, 0)
    array([2., 3., 1.])
    """
    back = [window._replace(start=-window.start) for window in work.windows]
    yield device.run(_through_windows(device, dy, back))


@op(Copy, data=("input",), run=_run_extension, gradient=_rolled_back)
def roll(
    device: Device[A],
    /,
    input: A,
    shift: ShapeLike,
    axis: ShapeLike,
    *,
    out: A | None = None,
    name: str | None = None,
) -> _Extension[A]:
    """Move the elements by `shift` along `axis`. Those that pass one end come in at the other.

    >>> roll([1, 2, 3, 4], 1, 0)
    array([4, 1, 2, 3])
    """
    source = device.read(input, "input")
    shifts, axes = integers_of(shift, "shift"), integers_of(axis, "axis")
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ValueError(f"shift {show(shift)} and axis {show(axis)} must have one length")
    totals = [0] * source.ndim
    for at in range(len(axes) if len(shifts) == 1 else len(shifts)):
        totals[axis_of(axes[at % len(axes)], source.ndim)] += shifts[at % len(shifts)]
    pairs = zip(source.shape, totals, strict=True)
    return _Extension(
        source, [_wrapping(size, size, -total % max(size, 1)) for size, total in pairs]
    )


def _tiles(shape: Shape, counts: Shape) -> Iterator[tuple[int, int]]:
    """Each axis's size and its number of tiles. The shorter of the two gets leading 1s."""
    rank = max(len(shape), len(counts))
    return zip(*((1,) * (rank - len(x)) + x for x in (shape, counts)), strict=True)


def _tile_shape(call: Sketch) -> Outline:
    tiles = _tiles(call.input.shape, sizes_of(call.multiples))
    return Outline(tuple(size * count for size, count in tiles), call.input.dtype)


@op(Copy, data=("input",), run=_run_extension, shape=_tile_shape, gradient=_summed_back)
def tile(
    device: Device[A],
    /,
    input: A,
    multiples: ShapeLike,
    *,
    out: A | None = None,
    name: str | None = None,
) -> _Extension[A]:
    """Repeat `input` `multiples[axis]` times along each axis. Missing leading ones count as 1.

    >>> tile([1, 2], [2, 2])
    array([[1, 2, 1, 2],
           [1, 2, 1, 2]])
    """
    source = device.read(input, "input")
    tiles = _tiles(source.shape, shape_of(multiples, "multiples"))
    windows = [_wrapping(size, size * count) for size, count in tiles]
    shape, added = _shape_of(source, windows), len(windows) - source.ndim
    if 0 in shape or not shape:
        return _Extension(source, windows)
    region = Region(source, (None,) * added + ALL)
    repeats = tuple(window.length // window.size for window in windows)
    return _Extension(source, windows, Mosaic(shape, source.dtype, (region,), repeats=repeats))


def _wrapping(size: int, length: int, start: int = 0) -> Window:
    return Window(size=size, start=start, length=length, mode="wrap")


def read_paddings(paddings: ArrayLike, rank: int) -> list[list[int]]:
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


def _read_pad(shape: Shape, paddings: ArrayLike, mode: object) -> list[Window]:
    if not isinstance(mode, str) or mode.lower() not in get_args(Mode):
        raise ValueError(f"mode must be one of {list(get_args(Mode)[:5])}, got {show(mode)}")
    pairs = zip(shape, read_paddings(paddings, len(shape)), strict=True)
    windows = [
        Window(size=size, start=-low, length=low + size + high, mode=mode.lower())
        for size, (low, high) in pairs
    ]
    for axis, window in enumerate(windows):
        if window.length and not window.size and window.mode != "constant":
            raise ValueError(f"mode {mode!r} cannot extend the empty axis {axis} of shape {shape}")
    return windows


def _interior(windows: list[Window]) -> Subscript:
    """Where a padded array holds the original."""
    return tuple(slice(-window.start, window.size - window.start) for window in windows)


def _framed(
    device: Device[T], source: T, windows: list[Window], constant_values: Scalar
) -> Mosaic[T]:
    shape, inside = _shape_of(source, windows), _interior(windows)
    is_zero = type(constant_values) is int and not constant_values  # of any dtype
    fill = None if is_zero else read_fill(device, constant_values, source.dtype, "constant_values")
    whole, filled = [slice(0, size) for size in shape], []
    for axis, (size, own) in enumerate(zip(shape, inside, strict=True)):
        for margin in slice(0, own.start), slice(own.stop, size):
            filled.append((*inside[:axis], margin, *whole[axis + 1 :]))
    filled = [where for where in filled if all(part.start < part.stop for part in where)]
    regions = (Region(source, where=inside),) if source.size else ()
    return Mosaic(shape, source.dtype, regions, tuple(filled), fill)


def _through_windows(device: Device[T], source: T, windows: list[Window]) -> Request[T]:
    """The request that reads through the windows, once any axes have been extended ahead of it."""
    shape = _shape_of(source, windows)
    if 0 in shape or not shape:
        return Mosaic(shape, source.dtype, ()) if shape else Copy.of(source)
    windows = list(windows)
    while prod(counts := [_piece_count(window) for window in windows]) > MAX_REGIONS:
        axis = counts.index(max(counts))
        window = windows[axis]
        if counts[axis] > BLOCKS + 1:
            source = _periods(device, source, axis, window)
        else:
            source = device.run(_along(source, axis, window))
        windows[axis] = _wrapping(source.shape[axis], window.length)
    return _mosaic(source, windows)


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
    windows = [_wrapping(size, size) for size in source.shape]
    return _mosaic(source, [*windows[:axis], window, *windows[axis + 1 :]])


def _mosaic(source: T, windows: list[Window]) -> Mosaic[T]:
    boxes = (zip(*box, strict=True) for box in product(*(window.pieces() for window in windows)))
    regions = tuple(Region(source, taken, where) for where, taken in boxes)
    return Mosaic(_shape_of(source, windows), source.dtype, regions)


def _shape_of(source: T, windows: list[Window]) -> Shape:
    shape = tuple(window.length for window in windows)
    check_allocatable(shape, source.dtype.itemsize)
    return shape
