"""Plan the jobs that read rows by index."""

from math import prod

from numba_tfops._backends.requests import Dot
from numba_tfops._core.caches import cached_plan
from numba_tfops._core.indexing import GatherLayout
from numba_tfops._core.strides import Axis, dense_strides, extent, folded, merged
from numba_tfops._core.types import Shape, Strides
from numba_tfops._core.view import View

from .. import tuning
from ..copy.walk_plan import plan_copy
from ..language.memory import STREAMED_WIDTH, streams_well, width_class
from ..runtime.jobs import COUNT, Job, PerTuple
from ..runtime.machine import LINE
from . import gather
from .locate import MAX_BLOCK
from .locate_plan import (
    NO_LOCATOR,
    IndexLayout,
    index_layout,
    is_cached,
    locator,
    row_cost,
    rows_ahead,
    walk_axes,
)


def _row_layout(shape: Shape, strides: Strides, itemsize: int) -> tuple[tuple[Axis, ...], int]:
    """A row as contiguous runs: the axes that lead from run to run, and the bytes in each."""
    return folded(map(Axis, shape, dense_strides(shape, itemsize), strides), itemsize)


def _piece_count(axes: tuple[Axis, ...]) -> int:
    return prod(axis.size for axis in axes)


@cached_plan
def plan_gather(
    shape: Shape, strides: Strides, itemsize: int, layout: GatherLayout, indices: IndexLayout
) -> tuple[Job, int]:
    """A job for a non-empty result, and the elements of the fill that it reads.

    Unless there are outer axes, it serves any number of index tuples.
    """
    axis, row_axis = layout.axis, layout.axis + layout.depth
    row = shape[row_axis:]
    pieces, width = _row_layout(row, strides[row_axis:], itemsize)
    outer = walk_axes(shape[:axis], strides)
    rows = prod(layout.shape) // prod(row)
    count, repeats = rows // prod(shape[:axis]), prod(shape[layout.batch_dims : axis])
    low, high = extent(shape, strides, itemsize)

    dims, steps = shape[axis:row_axis], strides[axis:row_axis]
    if not pieces and (job := _plan_cached(shape, strides, width, layout, indices, count)):
        return job, width // itemsize

    flat = rows == count
    large = tuning.streams(prod(layout.shape) * itemsize, high - low)
    streamed = large and streams_well(width) and not pieces
    share = min(width, tuning.SPLIT_ROW_BYTES)
    mover = STREAMED_WIDTH if streamed else width_class(width if share == width else 0)
    fields = gather.Rows(
        mover=gather.gather_runs(mover),
        block=tuning.BLOCK,
        rows=COUNT if flat else rows,
        per_batch=COUNT if flat else count,
        repeats=repeats,
        tuples=COUNT,
        pieces=_piece_count(pieces),
        width=width,
        share=share,
        source_low=low,
        ahead=rows_ahead(width),
        outer_axes=outer,
        piece_axes=pieces,
        locator=locator(dims, steps, -low, indices),
    )
    cost = rows * fields.pieces * row_cost(layout.depth, width, high - low)
    shares = -(-width // share)
    units = PerTuple(shares) if flat else rows * shares
    return Job(gather.gather(), fields, units, cost), width // itemsize


def _plan_cached(
    shape: Shape,
    strides: Strides,
    width: int,
    layout: GatherLayout,
    indices: IndexLayout,
    count: int,
) -> Job | None:
    """For `count` tuples in each batch, if the rows that one round reads are in cache."""
    axis, end, size = layout.axis, layout.axis + layout.depth, indices.dtype.itemsize
    repeats = prod(shape[layout.batch_dims : axis])
    index_steps = (*dense_strides(shape[: layout.batch_dims], count), *(0,) * axis)
    if indices.line_steps is not None and not axis:
        axis, count, index_steps = end - 1, indices.outer[-1], indices.line_steps
        if not indices.of_a_line.are_positions(shape[axis:end], True) or strides[axis] != width:
            axis, count = 0, prod(indices.outer)
        else:
            indices = indices.of_a_line
    dims, steps = shape[axis:end], strides[axis:end]
    nearest, farthest = extent(dims, steps, width)
    as_given = indices.are_positions(dims, may_wrap=True) and steps == (width,)
    rounds = merged(map(Axis, shape[:axis], [step * size for step in index_steps], strides))
    share_a_block = count <= MAX_BLOCK and not any(each.target for each in rounds)
    if not is_cached(width, farthest - nearest, indices.policy):
        return None
    if rounds and not (as_given or share_a_block):
        return None
    *outer, inner = rounds or [Axis(1, 0, 0)]
    fields = gather.Cached(
        mover=gather.gather_cached_rows(width),
        index_size=size * as_given,
        limit=prod(dims),
        wrap=prod(dims) * indices.policy.wrap_negative,
        params_low=nearest,
        width=width,
        tuples=count,
        repeats=repeats if rounds else 0,
        inner=inner,
        in_indices=[Axis(each.size, 0, each.target) for each in outer],
        in_params=outer,
        locator=NO_LOCATOR if as_given else locator(dims, steps, -nearest, indices),
    )
    units = prod(shape[:axis])
    cost = units * (count * 0.6 + min(abs(inner.source) / 16, 4)) + count * 0.3 * len(dims)
    return Job(gather.gather_cached(), fields, units if rounds else COUNT, cost)


def plan_slices(
    table: View, indexed: range, rows: View, indices: IndexLayout, gathers: bool
) -> Job | None:
    """A job that gathers or overwrites the axes of `table` in `indexed`, by a copy for each row.

    `rows` has one axis in their place. The result is None unless a row has many pieces, which lie
    closer to each other than the rows do.
    """
    first, end = indexed.start, indexed.stop
    dims, steps = table.shape[first:end], table.strides[first:end]
    shape, strides = (x[:first] + x[end:] for x in (table.shape, table.strides))
    own = rows.strides[:first] + rows.strides[first + 1 :]
    pieces, width = _row_layout(table.shape[end:], table.strides[end:], table.itemsize)
    pieces += tuple(merged(map(Axis, shape[:first], own, strides)))
    if 0 in dims or width >= LINE or _piece_count(pieces) < tuning.MIN_SLICE_PIECES:
        return None
    apart = [abs(step) for size, step in zip(dims, steps, strict=True) if size > 1]
    if min(abs(axis.source) for axis in pieces) >= min([*apart, LINE]):
        return None
    to, start = (own, strides) if gathers else (strides, own)
    copy, low = plan_copy(shape, to, shape, start, table.itemsize), extent(dims, steps, 0)[0]
    fields = gather.Slices(
        copier=copy.kernel,
        pieces=copy.units,
        # A scatter must keep its rows in order, and rows that are interleaved share their lines.
        by_rows=gathers and not first,
        tuples=COUNT,
        row_step=rows.strides[first],
        table_low=low,
        copy=copy.fields,
        locator=locator(dims, steps, -low, indices),
    )
    units = PerTuple(copy.units) if fields.by_rows else copy.units
    return Job(gather.slices(gathers), fields, units, rows.shape[first] * (copy.cost + 20))


def plan_dot(request: Dot[View]) -> Job:
    """For packed arrays."""
    pieces, width, sources = prod(request.shape[1:]), request.left[0].nbytes, request.sources
    fields = gather.Products(
        pieces=pieces,
        columns=request.left[0].size // pieces,
        ahead=rows_ahead(2 * width),
        gathers=bool(sources),
        locator=locator(request.left.shape[:1], (width,), 0, index_layout(request.indices)),
        sources=(
            locator(request.right.shape[:1], (width,), 0, index_layout(sources))
            if sources
            else NO_LOCATOR
        ),
    )
    return Job(
        gather.dot(request.dtype.name), fields, COUNT, request.indices.count * (3 + width / 24)
    )
