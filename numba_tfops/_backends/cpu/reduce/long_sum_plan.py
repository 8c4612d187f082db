"""The steps that keep a float32 sum at float32's speed, unless a cell takes too many updates."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from numba_tfops._backends.indices import Indices
from numba_tfops._backends.requests import Scatter
from numba_tfops._core.dtypes import INT32, INT64
from numba_tfops._core.types import Shape
from numba_tfops._core.view import View
from numba_tfops._reductions.record import NARROW_SUM_UPDATES

from .. import tuning
from ..indices.locate_plan import index_layout, row_numbers
from ..runtime.describe import most_tuples
from ..runtime.jobs import COUNT, Job
from ..runtime.machine import LINE
from ..steps import Steps
from . import absorb, long_sum
from .cells_plan import work_of
from .stream_plan import balanced, in_target, plan_balance, plan_stream, whole_part


def after_counting(
    steps: Steps, request: Scatter[View], add_steps: Callable[[Scatter[View]], None]
) -> None:
    """Count each row's updates. If all are few, go on with a request that says so."""
    indices, dims = _without_repeats(request.indices, request.dims)
    count, rows = most_tuples(indices.count), prod(dims)
    wanted = max(count // tuning.UPDATES_PER_BUCKET, min(count, tuning.CACHED_BUCKETS))
    bits = (min(rows, wanted) - 1).bit_length()
    fields = long_sum.Tally(
        tuples=indices.count if indices.implied else COUNT,
        shares=min(max(count // tuning.TALLY_SHARE, 1), tuning.MAX_TALLY_SHARES),
        buckets=1 << bits,
        shift=32 - bits if rows > 1 << bits else 0,
        locator=row_numbers(dims, index_layout(indices)),
    )
    tables = steps.empty((fields.shares, fields.buckets), np.dtype(f"u{absorb.TALLY_BYTES}"))
    crowded = steps.empty((1,), INT64)
    steps.launch(Job(long_sum.tally(), fields, fields.shares, cost=count), tables, *indices.arrays)
    steps.launch(Job(long_sum.find_crowded(), fields, 1, cost=0, written=2), crowded, tables)
    short = replace(request, short_cells=True)
    steps.branch(crowded[0], partial(add_steps, short), partial(add_steps, request))


def _without_repeats(indices: Indices[View], dims: Shape) -> tuple[Indices[View], Shape]:
    """Leave out the batches whose indices are the same as the first one's."""
    shapes = [(1,) * (len(indices.outer) - x.ndim) + x.shape for x in indices.arrays]
    repeated = {axis for axis in indices.coordinate_axes if all(x[axis] == 1 for x in shapes)}
    if not repeated:
        return indices, dims
    outer = tuple(1 if axis in repeated else size for axis, size in enumerate(indices.outer))
    pairs = zip(dims, indices.implied, strict=True)
    return replace(indices, outer=outer), tuple(
        1 if x and x.axis in repeated else n for n, x in pairs
    )


def stream_long(steps: Steps, request: Scatter[View], target: View) -> None:
    """Add contiguous rows of float32 or complex64 into dense zeros, some of them in float64."""
    layout = in_target(work_of(replace(request, short_cells=True), target), is_plain=True)
    work, threads = layout.work, 1
    if layout.min_threads:
        steps.depends_on_threads(layout.cost)
        threads = min(steps.thread_count, tuning.FILTER_THREADS)
    rows = row_numbers(work.dims, work.indices)
    if threads > 1:
        parts, _ = balanced(
            steps, plan_balance(layout, rows, threads, splits=False), request.indices
        )
    else:
        parts = whole_part(steps, work.columns.size)
    widening = work.recipe._replace(element="float64")
    fields = long_sum.LongStream(
        wide_absorber=absorb.absorb_listed(int(work.columns.size == 1), *widening),
        row_bytes=work.run_bytes,
        slots=work.max_tuples // NARROW_SUM_UPDATES,
        slot_bytes=LINE + -(-2 * work.run_bytes // LINE) * LINE,
        rows=rows,
        stream=absorb.Stream._make(plan_stream(layout, absorb.LISTED).fields),
    )
    words, writes = fields.slots * fields.slot_bytes // INT64.itemsize, work.max_tuples
    wide = steps.full((words,), INT64, None, writes)
    counts = steps.full(work.dims, INT32, None, writes)
    job = Job(long_sum.stream_long(), fields, parts.shape[0], layout.cost, written=4)
    operands = target, wide, counts, steps.full((1,), INT64, None), request.updates, parts
    steps.launch(job, *operands, *request.indices.arrays, thread_count=threads)
