"""Choose the kernels of a strided copy: pure integer logic."""

from collections.abc import Sequence
from math import gcd, prod
from typing import NamedTuple

from numba_tfops._core.caches import cached_plan
from numba_tfops._core.strides import Axis, copy_loops, merged
from numba_tfops._core.types import Shape, Strides
from numba_tfops._reductions.elementwise import Formula

from .. import tuning
from ..tuning import MAX_SPAN, MAX_TILE, MIN_TRANSPOSE, WARP, formula_turns, unroll
from .walks import Layout, Slots, Spec, alignment, blocks_for, divisor, shared_steps, steps


class Tile(NamedTuple):
    """What a thread copies at a time: contiguous in the target, and close together in the source.

    Reversed, strided or repeated small items thus still move in whole vectors.
    """

    unit: int  # bytes that stay together
    picks: tuple[int, ...]  # each unit's offset in the source
    loads: tuple[tuple[int, int], ...]  # (offset, width) of the aligned loads that cover them
    store: int  # the width of each store

    @property
    def width(self) -> int:
        return self.unit * len(self.picks)


class CopyPass(NamedTuple):
    spec: Spec
    blocks: int
    target: int  # from the `target` and `source` that were planned for
    source: int
    slots: Slots


@cached_plan
def plan_copy(
    shape: Shape, targets: Strides, sources: Strides, itemsize: int, target: int, source: int
) -> tuple[CopyPass, ...]:
    """The launches for non-empty views, whose addresses are `target` and `source` modulo 16."""
    loops = copy_loops(shape, targets, sources, itemsize)
    target, source = target + loops.target_start, source + loops.source_start
    unit = alignment(loops.width, target, source, *(x for axis in loops.axes for x in axis[1:]))
    axes = merged([*loops.axes, Axis(loops.width // unit, unit, unit)])
    if prod(shape) * itemsize >= tuning.SMALL_BYTES and axes:
        tuned = _transposed(axes, unit, target, source) or _tiled(axes, unit, target, source)
        if tuned:
            return tuned
    return (_plain(axes, unit, target, source),)


class _Loop(NamedTuple):
    """An axis of a formula, and its stride in each array."""

    size: int
    target: int
    source: int
    second: int
    third: int


@cached_plan
def plan_formula(
    formula: Formula, target: Layout, source: Layout, second: Layout, third: Layout
) -> tuple[Spec, int, Slots]:
    """For arrays of one shape. Threads go in the target's address order.

    One axis is cut into a part for each of a thread's turns, so that it works out one address.
    Where the parts overlap, an element is written twice.
    """
    layouts, turns = (target, source, second, third), formula_turns(source.dtype.itemsize)
    order = sorted(range(len(target.shape)), key=lambda axis: -abs(target.strides[axis]))
    axes = merged(_Loop(target.shape[x], *(each.strides[x] for each in layouts)) for x in order)
    axes = axes or [_Loop(1, 0, 0, 0, 0)]
    # The outermost axis whose parts overlap by 1/32 at most, or else the one with least overlap.
    cut = min(range(len(axes)), key=lambda x: max(-axes[x].size % turns / axes[x].size, 1 / 32))
    size, *strides = axes[cut]
    axes[cut] = axes[cut]._replace(size=(part := -(-size // turns)))
    starts = [min(turn * part, size - part) * step for turn in range(turns) for step in strides]
    walks = [merged(Axis(x.size, *x[at : at + 2]) for x in axes) for at in (1, 3)]
    (rank, slots), count = shared_steps(*walks), prod(axis.size for axis in axes)
    return Spec("moving.evaluate", (formula, rank)), blocks_for(count), (count, *slots, *starts)


def _launch(axes: Sequence[Axis], tile: Tile, target: int, source: int) -> CopyPass:
    axes = merged(axes)
    rank, count = max(len(axes), 1), prod(axis.size for axis in axes)
    blocks = blocks_for(count, unroll(tile.width))
    slots = (count, *steps(axes, rank))
    return CopyPass(Spec("moving.copy", (rank, tile)), blocks, target, source, slots)


def _plain(axes: Sequence[Axis], unit: int, target: int, source: int) -> CopyPass:
    return _launch(axes, Tile(unit, (0,), ((0, unit),), unit), target, source)


def _transposed(axes: list[Axis], unit: int, target: int, source: int) -> tuple[CopyPass, ...]:
    *batch, across = axes
    down = next((axis for axis in batch if abs(axis.source) == unit), None)
    if down is None or across.target != unit or abs(across.source) <= unit:
        return ()
    if min(down.size, across.size) < MIN_TRANSPOSE:
        return ()
    batch.remove(down)
    rank = max(len(batch), 1)
    wide, high = -(-across.size // WARP), -(-down.size // WARP)
    blocks = wide * high * prod(axis.size for axis in batch)
    square = down.size, across.size, down.target, down.source, across.source
    slots = (blocks, *square, *divisor(wide), *divisor(high), *steps(batch, rank))
    return (CopyPass(Spec("moving.transpose", (rank, unit)), blocks, target, source, slots),)


def _tiled(axes: list[Axis], unit: int, target: int, source: int) -> tuple[CopyPass, ...]:
    """Cut tiles along the axis that allows the widest stores, and copy what is left in units."""
    best: tuple[CopyPass, ...] = ()
    widest, picks = max(unit, 2), [0]  # a tile is whole words
    for at in reversed(range(len(axes))):
        outer, axis, inner = axes[:at], axes[at], axes[at + 1 :]
        if axis.target != unit * len(picks):
            break
        store = alignment(target, *(each.target for each in outer))
        length = store // gcd(store, axis.target)
        count, left = divmod(axis.size, length)
        if store > widest and count and length * axis.target <= MAX_TILE:
            tiles = [*outer, Axis(count, length * axis.target, length * axis.source)]
            offsets = _repeated(picks, length, axis.source)
            if max(offsets) - min(offsets) < MAX_SPAN:
                aligned = alignment(*(each.source for each in tiles))
                tile = Tile(unit, tuple(offsets), _loads(offsets, unit, source, aligned), store)
                widest, best = store, (_launch(tiles, tile, target, source),)
                if left:
                    rest, done = [*outer, axis._replace(size=left), *inner], count * length
                    starts = target + done * axis.target, source + done * axis.source
                    best += (_plain(rest, unit, *starts),)
        if axis.size * axis.target > MAX_TILE:
            break
        picks = _repeated(picks, axis.size, axis.source)
    return best


def _repeated(picks: list[int], count: int, stride: int) -> list[int]:
    return [turn * stride + pick for turn in range(count) for pick in picks]


def _loads(picks: list[int], unit: int, source: int, widest: int) -> tuple[tuple[int, int], ...]:
    """The widest aligned loads for `picks` that read nothing before the first or past the last."""
    start, end = min(picks), max(picks) + unit
    loads = []
    for pick in sorted(picks):
        if pick < start:
            continue
        width = widest
        while (at := pick - (source + pick) % width) < start or at + width > end:
            width //= 2
        loads.append((at, width))
        start = at + width
    return tuple(loads)
