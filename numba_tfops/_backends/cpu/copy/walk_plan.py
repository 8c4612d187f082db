"""Choose the kernel, the tiles and the kind of store for a strided copy."""

from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from numba_tfops._core.caches import cached_plan
from numba_tfops._core.strides import Axis, Loops, broadcast_strides, copy_loops, extent
from numba_tfops._core.types import Shape, Strides

from .. import tuning
from ..language.memory import FIXED_WIDTHS, streams_well, width_class
from ..runtime import machine
from ..runtime.compiler import Kernel
from ..runtime.jobs import Job
from . import channels, fill, tiles, walk
from .tiles import MAX_WINDOWS, VECTOR

_SINGLE = Axis(1, 0, 0)


class Block(NamedTuple):
    """Loops around elements of `width` bytes, and the kernel that does the last two."""

    kernel: Kernel
    axes: tuple[Axis, ...]
    width: int
    moves: float  # per element, for the estimate of cost
    group: int = 1  # a tile's columns are a multiple of this
    shuffle: tuple[int, ...] = ()  # each byte's source offset within a group
    square: bool = False  # whether tiles are squares, which visit the target out of order


@cached_plan
def plan_copy(
    shape: Shape,
    target_strides: Strides,
    source_shape: Shape,
    source_strides: Strides,
    itemsize: int,
    whole: int = 0,
) -> Job:
    """A job that broadcasts a source over a non-empty target, perhaps a part of `whole` bytes."""
    strides = broadcast_strides(source_shape, source_strides, len(shape))
    loops = copy_loops(shape, target_strides, strides, itemsize)
    size = prod(shape) * itemsize
    low, high = extent(shape, target_strides, itemsize)
    dense = high - low == size
    if dense and [axis.source for axis in loops.axes] == [0] and loops.width <= fill.MAX_PERIOD:
        return _fill_job(loops, size)
    block = _choose_block(loops)
    reach = extent(shape, strides, itemsize)
    is_part = size >= tuning.LONG_RUN_BYTES and whole and tuning.streams(whole, whole)
    large = is_part or (dense and tuning.streams(size, reach[1] - reach[0]))
    mode = walk.STAGED if large and dense and not block.square else walk.DIRECT
    if large and not block.square and streams_well(loops.width):
        block, mode = block._replace(kernel=tiles.copy_runs(True)), walk.UNCACHED
    return _walk_job(loops, block, mode, reach, high - low, whole)


@cached_plan
def plan_padded_copy(
    shape: Shape, target_strides: Strides, strides: Strides, itemsize: int, start: int, size: int
) -> Job | None:
    """A job that writes all `size` bytes of an array: zeros, but for a view from byte `start`.

    None if the copy is a transpose, which cannot go in address order.
    """
    loops = copy_loops(shape, target_strides, strides, itemsize)
    loops = loops._replace(target_start=loops.target_start + start)
    block = _choose_block(loops)
    if block.square:
        return None
    return _walk_job(loops, block, walk.PADDED, extent(shape, strides, itemsize), size)


def plan_shift(size: int) -> Job:
    return Job(fill.shift(), fill.Shift(size), 1, size / tuning.BYTES_PER_NS)


def _fill_job(loops: Loops, size: int) -> Job:
    streamed = tuning.streams(size, 0)
    fields = fill.Fill(
        size=size,
        period=loops.width,
        streamed=streamed,
        target_start=loops.target_start,
        source_start=loops.source_start,
    )
    return Job(fill.fill(), fields, -(-size // fill.FILL_UNIT), size / tuning.BYTES_PER_NS / 2)


def _choose_block(loops: Loops) -> Block:
    axes, width = loops.axes, loops.width
    if width > max(FIXED_WIDTHS):
        return Block(tiles.copy_runs(False), (*axes, Axis(width, 1, 1)), 1, 0)
    in_vectors = {0: tiles.copy_repeated} | ({-width: tiles.copy_reversed} if width <= 8 else {})
    whole = axes and axes[-1].target == width and axes[-1].size * width >= tiles.SPLAT
    if whole and width.bit_count() == 1 and axes[-1].source in in_vectors:
        return Block(in_vectors[axes[-1].source](width), axes, width, 0)
    plain = Block(tiles.copy_elements(width_class(width)), axes, width, 1)
    return _by_channels(plain) or _shuffled(axes, width) or _transposed(plain) or plain


def _shuffled(axes: tuple[Axis, ...], width: int) -> Block | None:
    """The byte shuffle that does the most per instruction, if any beats moving elements."""
    if machine.byte_shuffle() is None:
        return None
    best, best_gain = None, 1.5  # below this, the shuffle's arithmetic eats what it saves
    item = list(range(width))  # source offsets of the bytes in one column; grows by whole axes
    while axes and axes[-1].target == len(item) <= VECTOR:
        columns = axes[-1]
        for group in range(1, min(columns.size, VECTOR // len(item)) + 1):
            offsets = [at * columns.source + byte for at, byte in product(range(group), item)]
            windows = (max(offsets) - min(offsets)) // VECTOR + 1
            # In loads and stores: a group's, and about eight more to set up a row.
            accesses = (windows + 1) * -(-columns.size // group) + 8
            gain = 2 * width.bit_count() * columns.size * len(item) / width / accesses
            if windows <= MAX_WINDOWS and gain > best_gain:
                kernel, moves = tiles.copy_shuffled(windows), windows / group
                best, best_gain = Block(kernel, axes, len(item), moves, group, tuple(offsets)), gain
        if columns.size * len(item) > VECTOR:
            break
        item = [at * columns.source + byte for at, byte in product(range(columns.size), item)]
        axes = axes[:-1]
    return best


def _by_channels(plain: Block) -> Block | None:
    """A few planes that become the channels of pixels, or the other way."""
    *_, rows, columns = _SINGLE, _SINGLE, *plain.axes
    width, mixes = plain.width, columns.size < rows.size
    planes, pixels = (columns, rows) if mixes else (rows, columns)
    if width not in channels.WIDTHS or not 1 < planes.size <= channels.MAX_PLANES:
        return None
    steps = (rows.target, rows.source) if mixes else (columns.source, abs(rows.source))
    if (*steps, columns.target) != (planes.size * width, width, width):
        return None
    if pixels.size * width < tiles.SPLAT:
        return None
    kernel = channels.copy_channels(planes.size, width, mixes)
    return Block(kernel, plain.axes, width, width / 8, planes.size, square=not mixes)


def _transposed(plain: Block) -> Block | None:
    """Square tiles, if the source is far better read along some axis other than the last."""
    if len(plain.axes) < 2:
        return None
    *outer, columns = plain.axes
    rows = min(outer, key=lambda axis: abs(axis.source) or float("inf"))
    if not 0 < abs(rows.source) < tuning.MIN_TRANSPOSE_STRIDE <= abs(columns.source):
        return None
    width = plain.width
    in_vectors = (
        width in (1, 2, 4, 8)
        and rows.source == columns.target == width
        and min(rows.size, columns.size) * width >= VECTOR
    )
    if not in_vectors and rows is outer[-1] and columns.size < 8:  # few streams: read them all
        return None
    outer.remove(rows)
    kernel = tiles.copy_transposed(width) if in_vectors else plain.kernel
    moves = width / 4 if in_vectors else 2
    return Block(kernel, (*outer, rows, columns), width, moves, square=True)


def _tile_shape(block: Block, rows: Axis, columns: Axis, mode: int) -> tuple[int, int]:
    if block.square and block.group > 1:  # planes, which all go in each tile
        return rows.size, min(columns.size, max(tuning.TILE_BYTES // block.width, 1))
    if block.square:
        side = max(tuning.TRANSPOSE_BYTES // min(block.width, 4), 1)
        area = side * side
        height = min(rows.size, max(side, area // columns.size))
        return height, min(columns.size, area // height)
    if mode < walk.STAGED:
        budget, row_step, column_step = tuning.TILE_BYTES, columns.size * block.width, block.width
    else:
        budget, row_step, column_step = tuning.STAGED_TILE_BYTES, rows.target, columns.target
    fit = max(budget // max(column_step, 1) // block.group, 1) * block.group
    if fit < columns.size:
        count = -(-columns.size // fit)  # tiles of even width
        return 1, -(-columns.size // (count * block.group)) * block.group
    return min(rows.size, max(budget // max(row_step, 1), 1)), columns.size


def _walk_job(
    loops: Loops, block: Block, mode: int, source: tuple[int, int], span: int, whole: int = 0
) -> Job:
    rank = len(block.axes)
    *outer, rows, columns = (_SINGLE, _SINGLE, *block.axes)
    height, breadth = _tile_shape(block, rows, columns, mode)
    tiled = [
        Axis(-(-axis.size // step), axis.target * step, axis.source * step)
        for axis, step in ((rows, height), (columns, breadth))
    ]
    axes = (*outer, *tiled)[2:]
    units = prod(axis.size for axis in axes)
    row_target = rows.target if rank > 1 else breadth * block.width
    steps = tiles.Tile(
        row_target=row_target,
        row_source=rows.source,
        column_target=columns.target,
        column_source=columns.source,
        width=block.width,
    )
    staged = mode >= walk.STAGED
    tile = _shuffle(steps, block, source, VECTOR * staged) if block.shuffle else steps
    staging = walk.Staging(
        block=block.kernel,
        row_step=rows.target,
        column_step=columns.target,
        width=block.width,
        tile=tile,
    )
    is_long = columns.size * abs(columns.source) >= tuning.LONG_RUN_BYTES
    unaided = tuning.STREAM_BYTES // 2 + tuning.PREFETCH_BYTES if is_long else tuning.PREFETCH_BYTES
    fields = walk.Walk(
        block=walk.staged(mode == walk.PADDED) if staged else block.kernel,
        mode=mode,
        target_start=loops.target_start,
        source_start=loops.source_start,
        rows=height,
        last_rows=(rows.size - 1) % height + 1,
        columns=breadth,
        last_columns=(columns.size - 1) % breadth + 1,
        units=units,
        target_end=span,
        prefetches=max(span + source[1] - source[0], 2 * whole) > unaided,
        axes=axes,
        tile=staging if staged else tile,
    )
    elements = prod(axis.size for axis in block.axes)
    # Each row, and each element that is far from the last, costs a cache line.
    step = min(max(abs(columns.source), columns.target), machine.LINE)
    step = 2 * block.width if block.square else step
    touched = elements * max(step, block.width) + elements // columns.size * machine.LINE
    touched = max(touched, span * (mode == walk.PADDED))
    cost = touched / tuning.BYTES_PER_NS + elements * block.moves * 0.3 + units * 8
    kernel = walk.walk(rank if rank <= walk.MAX_UNROLLED_RANK else walk.ANY_RANK)
    return Job(kernel, fields, units, cost)


def _shuffle(tile: tiles.Tile, block: Block, source: tuple[int, int], slack: int) -> tiles.Shuffle:
    start = min(block.shuffle)
    picks = np.full((MAX_WINDOWS, VECTOR), tiles.NO_PICK, np.uint8)
    for byte, offset in enumerate(block.shuffle):
        picks[(offset - start) // VECTOR, byte] = (offset - start) % VECTOR
    words = picks.view(np.int64).ravel().tolist()
    return tiles.Shuffle(
        tile=tile,
        group=block.group,
        window_start=start,
        source_low=source[0],
        source_high=source[1],
        slack=slack,
        offsets=block.shuffle,
        picks=words,
    )
