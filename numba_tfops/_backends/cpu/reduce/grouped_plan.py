"""The steps of the grouped engine."""

from numba_tfops._backends.requests import Scatter
from numba_tfops._core.dtypes import INT64
from numba_tfops._core.view import View

from .. import tuning
from ..indices.locate_plan import rows_ahead, walk_axes
from ..indices.segments_plan import Sorting, read_offsets, segment_layout
from ..runtime.jobs import COUNT, Job
from ..runtime.machine import LINE
from ..steps import Steps
from . import grouped, ranking
from .cells_plan import Result, work_of


def segments_of(steps: Steps, request: Scatter[View], planned: View | None) -> View:
    """`planned` are the segments that an index plan keeps."""
    sources = (request.sources, request.source_dims) if request.sources else None
    if request.drops_sources:
        return Sorting(steps, request.indices, request.dims, dropping=sources).finish()
    if request.indices.form == "offsets":
        return read_offsets(steps, request.indices, sources)
    return planned or Sorting(steps, request.indices, request.dims).finish()


def reduce_segments(steps: Steps, request: Scatter[View], result: Result, groups: View) -> None:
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
    # An absent operand gets a placeholder, which the kernel never reads.
    updates, last = request.updates, request.sources.arrays[0] if request.sources else groups
    if folds:
        job = Job(grouped.fold(), fields, COUNT, cost)
        operands = (updates, request.weights or updates)
    else:
        job = Job(ranking.pick(*recipe), fields, COUNT, cost * 4 * work.columns.size, written=2)
        operands = steps.empty((work.max_tuples,), INT64), updates
    steps.launch(job, result.target, *operands, groups, result.fill(steps), last)
