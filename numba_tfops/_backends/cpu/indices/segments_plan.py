"""The steps that give the segments of indices in any form. `segments` describes them."""

from math import prod

from numba_tfops._backends.indices import Indices
from numba_tfops._core.dtypes import INT64
from numba_tfops._core.types import Shape
from numba_tfops._core.view import View

from .. import tuning
from ..runtime.describe import most_tuples
from ..runtime.jobs import COUNT, Job
from ..steps import Steps
from . import segments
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
    complete = rows * (rows <= count)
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
    """Groups index tuples in two steps: a look at whether they are in order, and then a sort.

    A tuple is left out if its source in `dropping` is.
    """

    def __init__(
        self, steps: Steps, indices: Indices[View], dims: Shape, dropping: Sources | None = None
    ) -> None:
        self.steps, self.count = steps, most_tuples(indices.count)
        layout, bits = segment_layout(indices, dims), max(prod(dims) - 1, 1).bit_length()
        widest = min(tuning.DIGIT_BITS, max(self.count.bit_length(), 4))  # few updates, few buckets
        passes = 1 if layout.complete else -(-bits // widest)
        digit_bits = -(-bits // passes)
        self.fields = segments.Group(
            tuples=COUNT,
            passes=passes,
            digit_bits=digit_bits,
            buckets=layout.complete or 1 << digit_bits,
            drops=bool(dropping),
            layout=layout,
            locator=row_numbers(dims, index_layout(indices)),
            sources=_source_locator(dropping),
        )
        self.groups = steps.empty((layout.size,), INT64)
        self.indices = dropping[0].arrays[0] if dropping else self.groups, *indices.arrays
        if layout.complete:
            steps.fill(self.groups[: STARTS + 1 + layout.complete], None)
            job = Job(segments.find_ends(), self.fields, COUNT, self.count)
            steps.launch(job, self.groups, *indices.arrays)

    @property
    def is_shuffled(self) -> View:
        """A word that is 0 if complete segments have been found in order."""
        return self.groups[SHUFFLED]

    def finish(self, sorts: bool = True) -> View:
        """Without `sorts`, the indices must have been found in order."""
        cursors = 1 if self.fields.layout.complete else self.fields.buckets
        sizes = (self.count, self.count, cursors) if sorts else ()
        scratch = [self.steps.empty((size,), INT64) for size in sizes] or [self.groups] * 3
        cost = self.count * (2 + 3 * self.fields.passes)
        job = Job(segments.group(), self.fields, 1, cost, written=4)
        self.steps.launch(job, self.groups, *scratch, *self.indices)
        return self.groups
