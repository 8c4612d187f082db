"""Plan a gather."""

from math import prod

import numpy as np

from numba_tfops._core.caches import cached_plan
from numba_tfops._core.indexing import GatherLayout, Policy
from numba_tfops._core.types import Shape, Strides
from numba_tfops._core.views import Axis, extent, merged

from .. import tuning
from ..kernels import gather, near
from ..kernels.locate import MAX_BLOCK
from ..language.memory import STREAMED_WIDTH, streams_well, width_class
from ..runtime.jobs import COUNT, Job, PerTuple
from .indices import is_near, locator, near_fields, piece_count, row_cost, row_layout, rows_ahead


@cached_plan
def plan_gather(
    shape: Shape,
    strides: Strides,
    itemsize: int,
    layout: GatherLayout,
    index_dtype: np.dtype,
    policy: Policy,
) -> tuple[Job, int]:
    """A job for a non-empty result, and the elements of the fill that it reads.

    Unless there are outer axes, it serves any number of index tuples.
    """
    axis, row_axis = layout.axis, layout.axis + layout.depth
    row = shape[row_axis:]
    pieces, width = row_layout(row, strides[row_axis:], itemsize)
    outer = merged(Axis(size, 0, step) for size, step in zip(shape[:axis], strides, strict=False))
    rows = prod(layout.shape) // prod(row)
    count, repeats = rows // prod(shape[:axis]), prod(shape[layout.batch_dims : axis])
    low, high = extent(shape, strides, itemsize)

    dims, steps = shape[axis:row_axis], strides[axis:row_axis]
    near_low, near_high = extent(dims, steps, width)
    # With outer axes, `near` takes one batch of a few indices, over rows at one regular step.
    step = outer[0].source if len(outer) == 1 and count * repeats == rows else 0
    flat = rows == count
    regular = not outer or (step and count <= MAX_BLOCK)
    if regular and not pieces and is_near(width, near_high - near_low, policy):
        loop = near.near_moves(width, True)
        job = near_fields(loop, dims, steps, width, index_dtype, policy, (width, COUNT, step))
        cost = rows * 0.6 + count * 0.3 * layout.depth + repeats * min(abs(step) / 16, 4)
        return Job(near.near(True), job, COUNT if flat else repeats, cost), width // itemsize

    large = tuning.streams(prod(layout.shape) * itemsize, high - low)
    streamed = large and streams_well(width) and not pieces
    share = min(width, tuning.SPLIT_ROW_BYTES)
    mover = STREAMED_WIDTH if streamed else width_class(width if share == width else 0)
    fields = gather.Gather(
        gather.gather_runs(mover),
        tuning.BLOCK,
        COUNT if flat else rows,
        COUNT if flat else count,
        repeats,
        COUNT,
        piece_count(pieces),
        width,
        share,
        low,
        rows_ahead(width),
        outer,
        pieces,
        locator(dims, steps, -low, index_dtype, policy),
    )
    cost = rows * piece_count(pieces) * row_cost(layout.depth, width, high - low)
    shares = -(-width // share)
    units = PerTuple(shares) if flat else rows * shares
    return Job(gather.gather(), fields, units, cost), width // itemsize
