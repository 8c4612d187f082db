"""The steps that give the segments of indices in any form. `segments` describes them."""

from math import prod

import numpy as np

from numba_tfops._backends.indices import Indices
from numba_tfops._core.dtypes import INT64
from numba_tfops._core.types import Shape
from numba_tfops._core.view import View

from .. import tuning
from ..runtime.describe import most_tuples
from ..runtime.jobs import COUNT, Job
from ..runtime.machine import LINE
from ..steps import Steps
from . import dealing, segments
from .locate import MAX_AHEAD, Locator
from .locate_plan import NO_LOCATOR, index_layout, row_numbers
from .segments import SHUFFLED, STARTS, SegmentLayout

Sources = tuple[Indices[View], Shape]  # a reduction's sources, and the axis that they index


def ordered_layout(rows: int) -> SegmentLayout:
    """For complete segments whose positions are in order."""
    end = STARTS + 1 + rows
    return SegmentLayout(complete=rows, rows=end, positions=end, size=end)


def segment_layout(indices: Indices[View], dims: Shape) -> SegmentLayout:
    """Lists of positions have spare entries, as lists of offsets do."""
    rows, count = prod(dims), most_tuples(indices.count)
    if indices.form == "offsets":
        return ordered_layout(rows)
    complete = rows * (rows <= min(count, 2**31 - 1))
    listed = STARTS + 1 + (complete or count)
    positions = listed + (0 if complete else count)
    size = positions + count + MAX_AHEAD
    return SegmentLayout(complete=complete, rows=listed, positions=positions, size=size)


def _source_locator(sources: Sources | None) -> Locator:
    return row_numbers(sources[1], index_layout(sources[0])) if sources else NO_LOCATOR


def _offsets_fields(indices: Indices[View], sources: Sources | None = None) -> segments.Offsets:
    (offsets,) = indices.arrays
    return segments.Offsets(
        tuples=indices.count,
        segments=offsets.size - 1,
        step=offsets.strides[0],
        checks_sources=bool(sources),
        sources=_source_locator(sources),
    )


def read_offsets(steps: Steps, indices: Indices[View], sources: Sources | None = None) -> View:
    """The segments of offsets. Any `sources` are checked where no segment will read them."""
    (offsets,) = indices.arrays
    groups = steps.empty((STARTS + offsets.size,), INT64)
    kernel = segments.read_offsets(offsets.itemsize, offsets.dtype.kind == "i")
    job = Job(kernel, _offsets_fields(indices, sources), 1, cost=offsets.size)
    steps.launch(job, groups, offsets, *(sources[0].arrays if sources else ()), thread_count=1)
    return groups


def cut_into_blocks(steps: Steps, groups: View, rows: int, blocks: int) -> View:
    cut = steps.empty((ordered_layout(blocks * rows).size,), INT64)
    job = Job(segments.cut_into_blocks(), segments.Cut(tuples=COUNT, blocks=blocks), 1, cost=0)
    steps.launch(job, cut, groups)
    return cut


def label(steps: Steps, result: View, indices: Indices[View]) -> None:
    groups = read_offsets(steps, indices)
    job = Job(segments.label(), _offsets_fields(indices), indices.count, cost=indices.count / 2)
    steps.launch(job, result, groups)


class Sorting:
    """Groups index tuples into `groups`. A tuple is left out if its source in `dropping` is."""

    def __init__(
        self, steps: Steps, indices: Indices[View], dims: Shape, dropping: Sources | None = None
    ) -> None:
        self.steps, self.count = steps, most_tuples(indices.count)
        self.layout, bits = segment_layout(indices, dims), max(prod(dims) - 1, 1).bit_length()
        widest = min(tuning.DIGIT_BITS, max(self.count.bit_length(), 4))  # few updates, few buckets
        passes = -(-bits // widest)
        digit_bits = -(-bits // passes)
        self.fields = segments.Group(
            tuples=COUNT,
            passes=passes,
            digit_bits=digit_bits,
            buckets=1 << digit_bits,
            drops=bool(dropping),
            layout=self.layout,
            locator=row_numbers(dims, index_layout(indices)),
            sources=_source_locator(dropping),
        )
        self.groups, self._arrays = steps.empty((self.layout.size,), INT64), indices.arrays
        self._sources = dropping[0].arrays[0] if dropping else self.groups  # or a placeholder

    def look(self) -> View:
        """A word that is 0 if the tuples are in order. The segments must be complete."""
        self.steps.fill(self.groups[: STARTS + 1 + self.layout.complete], None)
        job = Job(segments.find_ends(), self.fields, COUNT, self.count)
        self.steps.launch(job, self.groups, *self._arrays)
        return self.groups[SHUFFLED]

    def in_order(self) -> View:
        """The segments, once `look` has found that."""
        self.steps.launch(Job(segments.close_gaps(), self.fields, 1, cost=0), self.groups)
        return self.groups

    def finish(self) -> View:
        """The segments, in whatever order the tuples are."""
        steps, fields = self.steps, self.fields
        if not self.layout.complete:
            scratch = [
                steps.empty((size,), INT64) for size in (self.count, self.count, fields.buckets)
            ]
            job = Job(segments.sort(), fields, 1, self.count * (2 + 3 * fields.passes), written=4)
            steps.launch(job, self.groups, *scratch, self._sources, *self._arrays)
        elif fields.drops:
            self.dealt()
        else:
            steps.branch(self.look(), self.in_order, self.dealt)
        return self.groups

    def dealt(self, values: View | None = None, step: int = 0) -> View:
        """Sort into complete segments: the positions, or else `values` that lie `step` apart."""
        steps, count, rows = self.steps, self.count, self.layout.complete
        is_cached = count * INT64.itemsize <= tuning.L2
        run = tuning.CACHED_DEAL_RUN if is_cached else tuning.UPDATES_PER_SHARED_ROW
        most = count // max(run * rows, tuning.TALLY_SHARE)
        fields = dealing.Deal(
            tuples=COUNT,
            shares=min(max(most, 1), tuning.MAX_DEAL_SHARES),
            rows=rows,
            cursors=rows
            + 2 * LINE // INT64.itemsize,  # so that no two shares' have a line in common
            step=step,
            deals_positions=values is None,
            beyond=LINE * (rows * LINE <= tuning.L2),
            drops=self.fields.drops,
            locator=self.fields.locator,
            sources=self.fields.sources,
        )
        cursors = steps.empty((fields.shares, fields.cursors), INT64)
        keys = steps.empty((count,), np.dtype(f"i{dealing.KEY_BYTES}"))
        dealt = (
            steps.empty((count,), values.dtype) if values else self.groups[self.layout.positions :]
        )
        counting = Job(dealing.count_rows(), fields, fields.shares, cost=count, written=2)
        steps.launch(counting, cursors, keys, self._sources, *self._arrays)
        steps.launch(Job(dealing.start_rows(), fields, 1, cost=0, written=2), self.groups, cursors)
        kernel = dealing.deal(values.itemsize if values else dealing.POSITIONS)
        job = Job(kernel, fields, fields.shares, cost=2 * count, written=2)
        steps.launch(job, dealt, cursors, keys, values or keys)
        return dealt
