"""Choose the engine for a scatter, from its layouts alone, and add that engine's steps."""

from dataclasses import replace
from functools import partial
from math import prod
from typing import Literal, NamedTuple

from numba_tfops._backends.requests import Resume, Scatter
from numba_tfops._core.types import Strided
from numba_tfops._core.view import View
from numba_tfops._reductions import UPDATE
from numba_tfops._reductions.record import NARROW_SUM_UPDATES, element_or_time

from .. import tuning
from ..indices.segments import SHUFFLED
from ..indices.segments_plan import Sorting, segment_layout
from ..runtime.describe import most_tuples
from ..steps import Steps
from .absorb import FIXED_COLUMNS
from .cells_plan import Result, Work, readable, work_of
from .grouped_plan import reduce_segments, segments_of, suits_runs
from .long_sum_plan import after_counting, stream_long
from .ranking_plan import rank_segments
from .stream_plan import (
    Layout,
    Streaming,
    apart,
    fits_in_target,
    gains_by_packing,
    plan_settle,
    with_contiguous_rows,
)

FIRST_POSITION = 1 << 62  # of each instalment of a `Resume`, whose caller knows the true ones


class Method(NamedTuple):
    engine: Literal["stream", "grouped", "grouped if sorted"]  # the last streams otherwise
    is_direct: bool = False  # whether the stream applies plain updates to the filled target
    counts_first: bool = False  # whether it first looks for a sum that is too long for float32


def is_direct(request: Scatter[Strided] | Scatter[View]) -> bool:
    return request.is_plain and fits_in_target(request)


def only_moves(request: Scatter[View]) -> bool:
    """Whether it overwrites bytes, which may be of any dtype."""
    is_grouped = request.indices.form == "offsets" and element_or_time(request.dtype)
    return request.reduction is UPDATE and request.is_plain and not is_grouped


def method_of(request: Scatter[View], target: View) -> Method:
    """For a request that is `readable`."""
    method, rows, count = _if_shuffled(request, target), prod(request.dims), request.indices.count
    if method.engine != "stream" or not request.reduction.accumulates or request.recipe().merges:
        return method
    # Sorted ids make each update wait for the last one's store, and leave all threads but one idle.
    work, is_long = work_of(request, target), most_tuples(count) >= tuning.UPDATES_PER_RUN * rows
    is_large = work.max_tuples * work.piece_count >= tuning.MIN_SORTED_UPDATES
    looks = is_long and is_large and suits_runs(work) and not request.indices.implied
    return method._replace(engine="grouped if sorted") if looks else method


def _if_shuffled(request: Scatter[View], target: View) -> Method:
    rows, count = prod(request.dims), most_tuples(request.indices.count)
    if request.indices.form == "offsets" or request.reduction.needs_segment:
        return Method("grouped")
    if request.blocks > 1:
        return Method("stream")
    planned = request.indices.memo is not None
    may_be_short = request.may_sum_long and count <= rows * NARROW_SUM_UPDATES
    if is_direct(request) or (may_be_short and _is_direct_if_short(request, target)):
        if not request.indices.implied and _shares_well(request, rows, count):
            return Method("stream")
        # An index plan's order beats the order given once wide rows fall out of the cache.
        row_bytes = prod(request.row) * request.updates.itemsize
        is_wide = row_bytes >= tuning.PLANNED_ROW_BYTES and request.reduction is not UPDATE
        if planned and is_wide and rows * row_bytes >= tuning.PLANNED_TARGET_BYTES:
            return Method("grouped")
        return Method("stream", is_direct=True, counts_first=request.may_sum_long)
    if rows > tuning.DENSE_ROWS_PER_UPDATE * count:
        return Method("grouped")
    # Single numbers whose states are in cache are counted more cheaply as they are added.
    counts_first = may_be_short and not prod(request.shape) == rows <= tuning.COUNTED_STATE_ROWS
    work = work_of(request, target)
    if work.width < tuning.MIN_FOLD_BYTES:
        return Method("stream", counts_first=counts_first)
    cached = tuning.CACHED_TARGET_BYTES if planned else tuning.STREAMED_STATE_BYTES
    if (
        work.state_bytes > cached // (4 if work.width >= tuning.MIN_HOT_ROW_BYTES else 1)
        or rows > count
    ):
        return Method("grouped")
    engine = Method("stream") if request.drops_sources else Method("grouped if sorted")
    return engine._replace(counts_first=counts_first)


def _is_direct_if_short(request: Scatter[View], target: View) -> bool:
    """For a sum that may be long. Large strided updates are better read where they lie."""
    is_small = request.updates.unbroadcast().nbytes <= tuning.SLAB_BYTES
    is_direct_then = is_direct(replace(request, short_cells=True))
    return is_direct_then and (is_small or not gains_by_packing(request, target))


def _shares_well(request: Scatter[View], rows: int, count: int) -> bool:
    """Whether threads had better each reduce a share of the updates, whose order cannot matter.

    That also saves a pass to check the indices, since the target is written last.
    """
    columns = prod(request.row)
    small = rows * columns * request.updates.itemsize <= tuning.MAX_SHARED_BYTES
    suits = columns == 1 or (columns not in FIXED_COLUMNS and small)
    many = count * columns >= tuning.MIN_SHARED_UPDATES
    dense = count >= tuning.UPDATES_PER_DIRECT_ROW * rows
    common = request.reduction.operation in tuning.COMMON_OPERATIONS
    return common and suits and many and dense and request.recipe().merges


def combine(
    steps: Steps, requests: list[Scatter[View]], targets: list[View], guard: bool = False
) -> View:
    """Apply some updates to the base in a target, or reduce them there. Gives the first target.

    There is a request for each of a reduction's results. A single one may come without a target,
    and gets a new array. With `guard`, a bad index is found before any write.
    """
    request, count = requests[0], most_tuples(requests[0].indices.count)
    longest = request.indices.most_per_row if request.indices.implied else count
    if request.indices.form == "offsets" and (request.drops_sources or only_moves(request)):
        request = replace(request, indices=steps.labels(request.indices))
    request = replace(request, short_cells=longest <= NARROW_SUM_UPDATES).with_blocks()
    request = readable(steps, request)
    method = method_of(
        request, targets[0] if targets else View.dense(0, request.shape, request.dtype)
    )
    skips_rows = (
        method.engine == "grouped" and not segment_layout(request.indices, request.dims).complete
    )
    if request.base is None and (method.is_direct or skips_rows):
        for each, target in zip(requests, targets, strict=False):
            steps.fill(target, each.fill)
        writes = count * max(request.indices.depth, 1) + request.updates.nbytes // 4096
        targets = targets or [steps.full(request.shape, request.dtype, request.fill, writes)]
    targets = targets or [steps.empty(request.shape, request.dtype)]
    results, planned = list(map(Result, requests, targets)), steps.planned_segments

    def grouped(groups: View, in_order: bool = True) -> None:
        reduce_segments(steps, request, results, groups, in_order)

    streamed = partial(_stream, steps, request, method, results, guard)
    if request.reduction.needs_segment:
        rank_segments(steps, request, results)
    elif method.engine == "stream" or (steps.is_lean and method.engine != "grouped"):
        streamed()
    elif method.engine == "grouped":
        grouped(segments_of(steps, request, planned), request.indices.form == "offsets")
    elif planned:
        steps.branch(planned[SHUFFLED], partial(grouped, planned), streamed)
    else:
        sorting = Sorting(steps, request.indices, request.dims)
        steps.branch(sorting.look(), lambda: grouped(sorting.in_order()), streamed)
    return targets[0]


def _stream(
    steps: Steps, request: Scatter[View], method: Method, results: list[Result], guard: bool
) -> None:
    target = results[0].target

    def add_steps(request: Scatter[View]) -> None:
        if method.is_direct and not request.may_sum_long:
            Streaming(steps, request).directly(target, guard)
        elif not method.is_direct or _keeps_both_sums(work_of(request, target)):
            Streaming(steps, request).by_states(results)
        else:
            stream_long(steps, request, target)

    def start_again() -> None:
        steps.fill(target, None)
        add_steps(request)

    if method.is_direct:
        request = with_contiguous_rows(steps, request, target)
    if not method.counts_first:
        return add_steps(request)
    hopeful = Streaming(steps, replace(request, short_cells=True))
    if method.is_direct and hopeful.can_tally(target):
        steps.attempt(partial(hopeful.directly_if_short, target), start_again)
    else:
        after_counting(steps, request, add_steps)


def _keeps_both_sums(work: Work) -> bool:
    """Whether a long sum had better have states than move its long rows."""
    return work.columns.size in FIXED_COLUMNS and work.state_bytes <= tuning.CACHED_TARGET_BYTES


def resume(steps: Steps, request: Resume[View], out: View | None) -> View:
    scatter = readable(steps, request.scatter)
    result = out or steps.empty(request.shape, request.dtype)
    work = work_of(scatter, View.dense(0, scatter.shape, scatter.dtype))
    states, fill = apart(work), Result(scatter, result).fill(steps)
    if request.action == "absorb":
        Streaming(steps, scatter).absorb(result, states, first_position=FIRST_POSITION)
    elif request.action == "merge":
        shares = Layout(states.work, request.states.shape[0], request.states.strides[0])
        steps.launch(
            plan_settle(states.work, shares, only_merges=True), result, request.states, fill
        )
    else:
        steps.launch(plan_settle(work, states), result, request.states, fill)
    return result
