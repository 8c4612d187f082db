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
    nearest, farthest = extent(dims, steps, width)
    # With outer axes, `gather_cached` takes one batch of a few indices, over rows at one step.
    step = outer[0].source if len(outer) == 1 and count * repeats == rows else 0
    flat = rows == count
    regular = not outer or (step and count <= MAX_BLOCK)
    if regular and not pieces and is_cached(width, farthest - nearest, indices.policy):
        as_given = indices.are_positions(dims) and steps == (width,)
        cached = gather.Cached(
            mover=gather.gather_cached_rows(width),
            index_size=indices.dtype.itemsize * as_given,
            limit=prod(dims),
            params_low=nearest,
            width=width,
            tuples=COUNT,
            repeat_step=step,
            locator=NO_LOCATOR if as_given else locator(dims, steps, -nearest, indices),
        )
        cost = rows * 0.6 + count * 0.3 * layout.depth + repeats * min(abs(step) / 16, 4)
        job = Job(gather.gather_cached(), cached, COUNT if flat else repeats, cost)
        return job, width // itemsize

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
