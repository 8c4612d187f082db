"""The steps of the grouped engine."""

from numba_tfops._backends.requests import Scatter
from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._core.dtypes import INT64
from numba_tfops._core.view import View
from numba_tfops._reductions.record import NARROW_SUM_UPDATES

from .. import tuning
from ..indices.locate_plan import rows_ahead, walk_axes
from ..indices.segments_plan import Sorting, read_offsets, segment_layout
from ..runtime.jobs import COUNT, Job
from ..runtime.machine import LINE
from ..steps import Steps
from . import grouped, ranking, runs
from .absorb import FIXED_COLUMNS
from .cells_plan import Result, Work, work_of


def segments_of(steps: Steps, request: Scatter[View], planned: View | None) -> View:
    """`planned` are the segments that an index plan keeps."""
    sources = (request.sources, request.source_dims) if request.sources else None
    if request.drops_sources:
        return Sorting(steps, request.indices, request.dims, dropping=sources).finish()
    if request.indices.form == "offsets":
        return read_offsets(steps, request.indices, sources)
    return planned or Sorting(steps, request.indices, request.dims).finish()


def suits_runs(work: Work) -> bool:
    """Whether `fold_runs` can do it, if its updates come in order."""
    is_plain = work.recipe.reduction.accumulates and not (work.sources or work.recipe.weighs)
    return is_plain and work.columns.size in FIXED_COLUMNS and len(work.dims) == 1


def reduce_segments(
    steps: Steps, request: Scatter[View], result: Result, groups: View, in_order: bool
) -> None:
    """Add the job that writes each segment's row. `request` must be `readable`."""
    work = work_of(request, result.target)
    recipe = work.recipe._replace(
        counts=work.recipe.counts or not work.recipe.skipna,  # a segment's length costs nothing
        result_number=result.request.result_number,
    )
    read_bytes = (work.source_count or work.max_tuples) * work.piece_count * work.width
    sources, folds = work.sources, not request.reduction.needs_segment
    are_words = bool(sources and sources.dtype == INT64 and sources.are_positions(work.dims[:1]))
    fields = grouped.Grouped(
        folder=grouped.fold_batch(*recipe._replace(long=False)) if folds else 0,
        long_folder=grouped.fold_batch(*recipe) if folds else 0,
        tuples=COUNT,
        block=tuning.FOLD_BLOCK,
        ahead=rows_ahead(min(work.width, 4 * LINE)) * (read_bytes > tuning.FOLD_CACHED_BYTES),
        sources_as_given=are_words and not work.sources_low,
        result_item=work.columns.target,
        ddof=work.ddof,
        layout=segment_layout(request.indices, work.dims),
        row_axes=walk_axes(work.dims, work.row_strides),
        updates=work.updates(),
    )
    cost = work.max_tuples * work.piece_count * (2 + work.width / 32)
    if in_order and suits_runs(work):
        return _fold_runs(
            steps, work._replace(recipe=recipe), fields, result, groups, request.updates
        )
    # An absent operand gets a placeholder, which the kernel never reads.
    updates, last = request.updates, request.sources.arrays[0] if request.sources else groups
    if folds:
        job = Job(grouped.fold(), fields, COUNT, cost)
        operands = (updates, request.weights or updates)
    else:
        job = Job(ranking.pick(*recipe), fields, COUNT, cost * 4 * work.columns.size, written=2)
        operands = steps.empty((work.max_tuples,), INT64), updates
    steps.launch(job, result.target, *operands, groups, result.fill(steps), last)


def _fold_runs(
    steps: Steps, work: Work, fields: grouped.Grouped, result: Result, groups: View, updates: View
) -> None:
    """The segments whose sums go on in float64 get a job of their own."""
    recipe, limit = work.recipe, NARROW_SUM_UPDATES
    by_length = [(0, limit, False), (limit + 1, NO_FAULT, True)]
    fields, fill = fields._replace(folder=0, long_folder=0), result.fill(steps)
    for shortest, longest, long in by_length if recipe.long else [(0, NO_FAULT, False)]:
        own = runs.Runs(
            shortest=shortest, longest=longest, row_step=work.row_strides[0], grouped=fields
        )
        kernel = runs.fold_runs(work.columns.size, *recipe._replace(long=long))
        job = Job(kernel, own, COUNT, cost=work.max_tuples * work.piece_count)
        steps.launch(job, result.target, updates, groups, fill)
