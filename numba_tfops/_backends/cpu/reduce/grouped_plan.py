"""The steps of the grouped engine."""

from math import prod

import numpy as np

from numba_tfops._backends.requests import Scatter
from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._core.dtypes import INT64
from numba_tfops._core.strides import dense_strides
from numba_tfops._core.view import View
from numba_tfops._reductions.record import NARROW_SUM_UPDATES

from .. import tuning
from ..indices.locate_plan import rows_ahead, walk_axes
from ..indices.segments import SegmentLayout
from ..indices.segments_plan import (
    Sorting,
    cut_into_blocks,
    ordered_layout,
    read_offsets,
    segment_layout,
)
from ..runtime.jobs import COUNT, Job, PerTuple
from ..runtime.machine import LINE
from ..steps import Steps
from . import grouped, runs
from .absorb import FIXED_COLUMNS
from .cells_plan import Result, Work, work_of
from .stream_plan import Layout, apart, plan_settle

Operands = tuple[View, View, View]  # the target, the segments and the fill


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
    steps: Steps, request: Scatter[View], results: list[Result], groups: View, in_order: bool
) -> None:
    """Add the jobs that write each segment's row. `request` must be `readable`."""
    work = work_of(request, results[0].target)
    layout = segment_layout(request.indices, request.dims)
    # A segment's length costs nothing.
    work = work._replace(
        recipe=work.recipe._replace(counts=work.recipe.counts or not request.skipna)
    )
    write = _fold_runs if in_order and suits_runs(work) else fold_segments
    if not (work.recipe.in_blocks or (results[1:] and layout.complete)):
        for result in results:
            write(
                steps,
                request,
                work.for_result(result),
                layout,
                (result.target, groups, result.fill(steps)),
            )
        return
    # States are written first. They lie as if each block had rows of its own.
    rows, blocks = prod(work.dims), max(request.blocks, 1)
    recipe = work.recipe.reduction.simplest(work.recipe)._replace(in_blocks=True)
    cut = apart(work._replace(dims=(blocks * rows,), recipe=recipe)).work
    states = steps.empty((cut.state_bytes,), np.dtype(np.uint8))
    if blocks > 1:
        groups, layout = cut_into_blocks(steps, groups, rows, blocks), ordered_layout(blocks * rows)
    write(steps, request, cut, layout, (states, groups, states))
    (step,) = cut.row_strides
    one_block = cut._replace(dims=work.dims, row_strides=dense_strides(work.dims, step))
    for result in results:
        job = plan_settle(
            work.for_result(result), Layout(one_block, blocks, share_bytes=rows * step)
        )
        steps.launch(job, result.target, states, result.fill(steps))


def grouped_fields(work: Work, layout: SegmentLayout) -> grouped.Grouped:
    read_bytes = (work.source_count or work.max_tuples) * work.piece_count * work.width
    sources = work.sources
    are_words = bool(sources and sources.dtype == INT64 and sources.are_positions(work.dims[:1]))
    return grouped.Grouped(
        folder=0,
        long_folder=0,
        tuples=COUNT,
        bands=1,
        block=tuning.FOLD_BLOCK,
        ahead=rows_ahead(min(work.width, 4 * LINE)) * (read_bytes > tuning.FOLD_CACHED_BYTES),
        sources_as_given=are_words and not work.sources_low,
        result_item=0 if work.recipe.in_blocks else work.columns.target,
        ddof=work.ddof,
        layout=layout,
        row_axes=walk_axes(work.dims, work.row_strides),
        updates=work.updates(),
    )


def fold_segments(
    steps: Steps, request: Scatter[View], work: Work, layout: SegmentLayout, operands: Operands
) -> None:
    (target, groups, fill), recipe = operands, work.recipe
    # States that are written must all be of one kind.
    short = grouped.fold_batch(*recipe._replace(long=recipe.long and recipe.in_blocks))
    parts = work.piece_count * -(-work.columns.size // grouped.STRETCH)
    most = min(parts, work.piece_count * work.width // tuning.MIN_BAND_BYTES)
    bands = max(min(tuning.SEGMENT_BANDS // prod(work.dims), most), 1)
    fields = grouped_fields(work, layout)._replace(
        folder=short, long_folder=grouped.fold_batch(*recipe), bands=bands
    )
    cost = work.max_tuples * work.piece_count * (2 + work.width / 32)
    job = Job(grouped.fold(), fields, PerTuple(bands), cost, written=3 if recipe.scans else 1)
    # An absent operand gets a placeholder, which the kernel never reads.
    updates, sources = request.updates, request.sources.arrays[0] if request.sources else groups
    steps.launch(job, target, updates, request.weights or updates, groups, fill, sources)


def _fold_runs(
    steps: Steps, request: Scatter[View], work: Work, layout: SegmentLayout, operands: Operands
) -> None:
    """The segments whose sums go on in float64 get a job of their own."""
    (target, groups, fill), recipe, limit = operands, work.recipe, NARROW_SUM_UPDATES
    by_length = [(0, limit, False), (limit + 1, NO_FAULT, True)]
    is_split = recipe.long and not recipe.in_blocks
    # A share needs enough long segments to keep all the ways busy.
    long_ones = (request.blocks + prod(request.dims)) * work.piece_count
    shares = min(max(long_ones // (4 * runs.WAYS), 2), tuning.MAX_BATCH_SHARES)
    for shortest, longest, long in by_length if is_split else [(0, NO_FAULT, recipe.long)]:
        fields = runs.Runs(
            shortest=shortest,
            longest=longest,
            row_step=work.row_strides[0],
            shares=shares,
            grouped=grouped_fields(work, layout),
        )
        kernel = runs.fold_runs(work.columns.size, *recipe._replace(long=long))
        job = Job(kernel, fields, shares, cost=work.max_tuples * work.piece_count)
        steps.launch(job, target, request.updates, groups, fill)
