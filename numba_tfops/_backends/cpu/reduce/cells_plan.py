"""A reduction's layouts as both engines see them: rows, pieces and columns."""

from dataclasses import replace
from math import prod
from typing import NamedTuple

from numba_tfops._backends.requests import Scatter
from numba_tfops._core.dtypes import ELEMENTS, itemsize_of
from numba_tfops._core.strides import broadcast_strides, dense_strides, extent, merged
from numba_tfops._core.types import Shape, Strided, Strides
from numba_tfops._core.view import View
from numba_tfops._reductions.record import ONE_WEIGHT, UNWEIGHTED, WEIGHT_EACH, Recipe

from .. import tuning
from ..indices.locate_plan import NO_LOCATOR, IndexLayout, index_layout, locator, walk_axes
from ..runtime.describe import most_tuples
from ..steps import Steps
from .cells import STRIDED_COLUMNS, Piece, Updates, run_bytes


class Work(NamedTuple):
    """Distances are in bytes."""

    recipe: Recipe
    max_tuples: int
    dims: Shape
    row_strides: Strides  # of `dims`, in the target
    pieces: tuple[Piece, ...]  # in the order of the updates' memory
    columns: Piece
    step: int  # from one position to the next
    weight_step: int
    indices: IndexLayout
    sources: IndexLayout | None
    source_count: int  # the slices that `sources` choose from
    ddof: int
    fill: tuple[int, ...] = ()  # see `Updates`
    skipped: int = 0  # columns before its first, if those are `strided`
    by_lines: bool = False  # whether some pieces have `max_tuples` indices of their own
    is_banded: bool = False  # whether its last piece was cut from the columns

    @property
    def piece_count(self) -> int:
        return prod(piece.size for piece in self.pieces)

    @property
    def run_bytes(self) -> int:
        return run_bytes(self.recipe, self.columns.size)

    @property
    def state_bytes(self) -> int:
        return prod(self.dims) * self.piece_count * self.run_bytes

    @property
    def width(self) -> int:
        """The bytes in a run of updates."""
        return self.columns.size * self.columns.updates

    @property
    def sources_low(self) -> int:
        return extent((self.source_count,), (self.step,), 0)[0] if self.sources else 0

    def updates(self) -> Updates:
        sources = self.sources
        return Updates(
            columns=self.columns.size,
            pieces=self.piece_count,
            item=self.columns.updates,
            weight_item=self.columns.weights,
            step=0 if sources else self.step,
            weight_step=self.weight_step,
            low=self.sources_low + self.skipped * self.columns.updates,
            source_size=sources.dtype.itemsize if sources else 0,
            fill=self.fill,
            are_many=self.max_tuples >= tuning.UPDATES_PER_SETTLED_ROW * prod(self.dims),
            piece_axes=self.pieces,
            sources=(
                locator((self.source_count,), (self.step,), -self.sources_low, sources)
                if sources
                else NO_LOCATOR
            ),
        )

    def for_result(self, result: "Result") -> "Work":
        """The same work for another result, whose target differs only in its item size."""

        def resized(step: int) -> int:
            return step * result.target.itemsize // itemsize_of(self.recipe.result)

        *pieces, columns = (
            x._replace(target=resized(x.target)) for x in (*self.pieces, self.columns)
        )
        return self._replace(
            recipe=self.recipe._replace(result_number=result.request.result_number),
            row_strides=tuple(map(resized, self.row_strides)),
            pieces=tuple(pieces),
            columns=columns,
        )


class Result(NamedTuple):
    """One of a reduction's results: the request for it alone, and where it goes."""

    request: Scatter[View]
    target: View

    def fill(self, steps: Steps) -> View:
        return steps.scalar(self.request.fill, self.request.dtype)


def position_step(array: Strided, request: Scatter[Strided] | Scatter[View]) -> int | None:
    """The bytes from one position to the next in updates or weights, if that never changes."""
    strides = broadcast_strides(array.shape, array.strides, len(request.slices))
    axes = walk_axes(request.indices.outer, strides[request.axis :])
    return None if axes[1:] else sum(axis.source for axis in axes)


def readable(steps: Steps, request: Scatter[View]) -> Scatter[View]:
    """The same request, with its updates and weights broadcast, and each at a `position_step`."""
    axis, outer, sources = request.axis, request.indices.outer, request.sources

    def by_position(array: View) -> View:
        shape = request.slices
        if position_step(array, request) is None:
            whole = [size if axis <= at < axis + len(outer) else 1 for at, size in enumerate(shape)]
            array = steps.copied(array, tuple(map(max, whole, array.shape)))
        return array.broadcast(shape)

    updates = request.updates
    if sources and updates.shape[axis] <= sources.count and not updates[(0,) * (axis + 1)].is_dense:
        updates = steps.packed(updates)  # its slices will be read several times
    return replace(
        request,
        sources=sources and replace(sources, arrays=(steps.packed(sources.arrays[0]),)),
        updates=updates.broadcast(updates.shape) if sources else by_position(updates),
        weights=request.weights and by_position(request.weights),
    )


def work_of(request: Scatter[View], target: View) -> Work:
    """For a request that is `readable`."""
    axis, rank, updates = request.axis, len(request.indices.outer), request.updates
    weights, end = request.weights or updates, axis + request.indices.depth
    sizes, steps = (x[:axis] + x[end:] for x in (target.shape, target.strides))
    others = (x.strides[:axis] + x.strides[axis + rank :] for x in (updates, weights))
    listed = map(Piece, sizes, steps, *others)
    pieces = merged(sorted(listed, key=lambda piece: -abs(piece.updates or piece.target)))
    columns = Piece(size=1, target=target.itemsize, updates=updates.itemsize, weights=0)
    if pieces and pieces[-1][1:3] == columns[1:3] and pieces[-1].weights in (0, weights.itemsize):
        columns = pieces.pop()
    weighs = (WEIGHT_EACH if columns.weights else ONE_WEIGHT) if request.weights else UNWEIGHTED
    return Work(
        recipe=request.recipe(weighs)._replace(swapped=not target.dtype.isnative),
        max_tuples=most_tuples(request.indices.count),
        dims=request.dims,
        row_strides=target.strides[axis:end],
        pieces=tuple(pieces),
        columns=columns,
        step=updates.strides[axis] if request.sources else position_step(updates, request) or 0,
        weight_step=(position_step(weights, request) or 0) if request.weights else 0,
        indices=index_layout(request.indices),
        sources=index_layout(request.sources) if request.sources else None,
        source_count=request.source_dims[0] if request.sources else 0,
        ddof=request.ddof,
    )


def by_lines(work: Work) -> Work:
    """Where each long line of the updates has its own indices, make those lines pieces.

    The indices are then read as any others are, with no coordinates to add.
    """
    indices, recipe = work.indices, work.recipe
    if indices.line_steps is None or indices.outer[-1] < tuning.MIN_LINE:
        return work
    if not recipe.reduction.operation and any(field.is_position for field in recipe.fields):
        return work
    *sizes, length = indices.outer
    steps = (dense_strides(indices.outer, step) for step in (work.step, work.weight_step))
    lines = merged(map(Piece, sizes, work.row_strides, *steps, indices.line_steps))
    return work._replace(
        max_tuples=length,
        dims=work.dims[-1:],
        row_strides=work.row_strides[-1:],
        pieces=(*lines, *work.pieces),
        indices=indices.of_a_line,
        by_lines=True,
    )


def in_bands(work: Work, most: int) -> Work:
    """Wide runs as several pieces, each a unit of work. Neighbours may share a few columns."""
    columns, bands = work.columns, min(most, work.width // tuning.MIN_BAND_BYTES)
    if bands < 2:
        return work
    apart = columns.size // bands
    return work._replace(
        pieces=(*work.pieces, Piece(bands, *(step * apart for step in columns[1:]))),
        columns=columns._replace(size=columns.size - (bands - 1) * apart),
        is_banded=True,
    )


def in_lanes(work: Work) -> list[Work]:
    """Single numbers along an inner axis, with a few of their lines as the columns of a run.

    A step then does those lines in one vector. A second work does the last few, if any are left.
    """
    recipe, is_single = work.recipe, work.columns.size == 1 and work.pieces and not work.sources
    if not is_single or recipe.weighs or recipe.onto or not recipe.reduction.accumulates:
        return [work]
    *outer, lines = work.pieces
    groups, left = divmod(lines.size, STRIDED_COLUMNS)
    is_dense = work.max_tuples >= tuning.UPDATES_PER_LANE * prod(work.dims)
    if not (groups and is_dense) or lines.tuples or ELEMENTS[recipe.element].kind != "f":
        return [work]
    work = work._replace(
        recipe=recipe._replace(strided=True), columns=lines._replace(size=STRIDED_COLUMNS)
    )
    whole = Piece(groups, *(step * STRIDED_COLUMNS for step in lines[1:]))
    last = work._replace(pieces=tuple(outer), skipped=lines.size - STRIDED_COLUMNS)
    return [work._replace(pieces=(*outer, whole)), *[last] * bool(left)]
