"""The steps of the work by segments that is no reduction: scans, softmaxes and tied sums."""

import struct
from dataclasses import replace
from math import prod

from numba_tfops._backends.requests import Scatter, TiedSum
from numba_tfops._core.view import View
from numba_tfops._reductions import ADD
from numba_tfops._reductions.record import NARROW_SUM_UPDATES, UNWEIGHTED

from .. import tuning
from ..indices.segments_plan import segment_layout
from ..runtime.describe import most_tuples
from ..runtime.jobs import COUNT, Job
from ..steps import Steps
from . import softmax, ties
from .cells_plan import position_step, readable, work_of
from .grouped_plan import fold_segments, grouped_fields, segments_of
from .stream_plan import Streaming, apart


def plan_scan(steps: Steps, request: Scatter[View], result: View) -> None:
    """Write each slice's result so far. The engines find its place as they would a weight's."""
    indices, fill = request.indices, b"" if request.fill is None else request.fill.tobytes()
    is_short = most_tuples(indices.count) <= NARROW_SUM_UPDATES
    request = replace(readable(steps, request), short_cells=is_short, weights=result)
    work = work_of(request, View.dense(0, request.shape, request.dtype))
    recipe = work.recipe._replace(weighs=UNWEIGHTED, scans=True)
    work = work._replace(recipe=recipe, fill=struct.unpack("=2q", fill.ljust(16, b"\0")))
    if (
        indices.form == "offsets"
        or prod(request.dims) > tuning.DENSE_ROWS_PER_UPDATE * work.max_tuples
    ):
        operands = result, segments_of(steps, request, steps.planned_segments), result
        return fold_segments(steps, request, work, segment_layout(indices, request.dims), operands)
    streaming = Streaming(steps, request)
    streaming.absorb(streaming.new_states(apart(work)), apart(work))


def plan_softmax(steps: Steps, request: Scatter[View], result: View, is_log: bool) -> None:
    """With weights, which are `dy`, it is the gradient."""
    if request.weights and 0 in request.weights.strides:  # which would repeat across the columns
        request = replace(request, weights=steps.copied(request.weights))
    request = readable(steps, request)
    axis = request.axis
    end = request.axis + len(request.indices.outer)
    step = position_step(result, request) or 0
    as_cells = View(
        0, request.shape, (*result.strides[:axis], step, *result.strides[end:]), result.dtype
    )
    work, layout = work_of(request, as_cells), segment_layout(request.indices, request.dims)
    fields = softmax.Normalising(result_step=step, grouped=grouped_fields(work, layout))
    kernel = softmax.softmax(work.recipe.element, is_log, request.weights is not None)
    cost = work.max_tuples * work.piece_count * (10 + work.columns.size / 2)
    groups = segments_of(steps, request, steps.planned_segments)
    steps.launch(
        Job(kernel, fields, COUNT, cost), result, request.updates, request.weights or result, groups
    )


def plan_tied_sum(steps: Steps, request: TiedSum[View], result: View) -> None:
    own, table, sources = (
        steps.packed(x) for x in (request.own, request.table, request.sources.arrays[0])
    )
    values = steps.packed(request.values)
    summing = Scatter(ADD, own.shape, request.indices, table, sources=request.sources)
    work, layout = work_of(summing, result), segment_layout(request.indices, request.dims)
    fields = ties.Ties(
        sources=table.shape[0],
        values_step=work.width * (values.shape[0] > 1),
        grouped=grouped_fields(work, layout),
    )
    job = Job(
        ties.tied_sum(work.recipe.element), fields, COUNT, work.max_tuples * (3 + work.width / 16)
    )
    steps.fill(result, None)
    steps.launch(
        job,
        result,
        own,
        table,
        values,
        segments_of(steps, summing, steps.planned_segments),
        sources,
    )
