"""Plan the jobs of a reduction. Each serves up to the number of index tuples that it is given."""

from math import prod
from typing import NamedTuple

from numba_tfops._backends.requests import Indices, Scatter
from numba_tfops._core.dtypes import INT64
from numba_tfops._core.indexing import STRICT
from numba_tfops._core.recipes import ONE_WEIGHT, UNWEIGHTED, WEIGHT_EACH, Recipe
from numba_tfops._core.types import Shape, Strides
from numba_tfops._core.view import View
from numba_tfops._core.views import Axis, dense_strides, extent, merged

from .. import tuning
from ..kernels import fold, group, scan
from ..kernels.describe import most_tuples
from ..kernels.locate import MAX_AHEAD, READ_AHEAD, Locator
from ..kernels.updates import Piece, Updates
from ..language.cells import run_bytes
from ..runtime.jobs import COUNT, Job
from ..runtime.machine import LINE
from .indices import are_positions, locator, rows_ahead


class Reduction(NamedTuple):
    """A request with packed indices, as kernels see it."""

    recipe: Recipe
    tuples: int  # the most
    dims: Shape
    row_strides: Strides  # of `dims`, in the target
    pieces: tuple[Piece, ...]  # in the order of the updates' memory
    columns: Piece
    step: int  # from one position to the next
    weight_step: int
    indices: Indices[View]
    sources: Indices[View] | None
    table: int  # the number of slices that `sources` choose from
    ddof: int
    backwards: bool = False  # whether a scan goes from the last update to the first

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
    def is_direct(self) -> bool:
        """Whether `absorb_directly` suits it."""
        indexing = self.dims, self.indices.arrays[0].dtype, self.indices.policy
        return self.columns.size == 1 and not self.sources and are_positions(*indexing)

    @property
    def table_low(self) -> int:
        return extent((self.table,), (self.step,), 0)[0] if self.sources else 0


def position_step(array: View, axis: int, outer: Shape) -> int | None:
    """The bytes from one position to the next in a broadcast array, if that is always the same."""
    axes = merged(map(Axis, outer, [0] * len(outer), array.strides[axis:]))
    return None if axes[1:] else sum(axis.source for axis in axes)


def reduction_of(request: Scatter[View], target: View) -> Reduction:
    """Its updates and weights are broadcast, and each has a `position_step`."""
    axis, outer, updates = request.axis, request.indices.outer, request.updates
    weights, end = request.weights or updates, axis + request.indices.depth
    sizes, steps = (x[:axis] + x[end:] for x in (target.shape, target.strides))
    others = (x.strides[:axis] + x.strides[axis + len(outer) :] for x in (updates, weights))
    listed = map(Piece, sizes, steps, *others)
    pieces = merged(sorted(listed, key=lambda piece: -abs(piece.updates or piece.target)))
    columns = Piece(1, target.itemsize, updates.itemsize, 0)
    if pieces and pieces[-1][1:3] == columns[1:3] and pieces[-1].weights in (0, weights.itemsize):
        columns = pieces.pop()
    weighs = (WEIGHT_EACH if columns.weights else ONE_WEIGHT) if request.weights else UNWEIGHTED
    return Reduction(
        request.recipe(weighs)._replace(swapped=not target.dtype.isnative),
        most_tuples(request.indices.count),
        request.dims,
        target.strides[axis:end],
        tuple(pieces),
        columns,
        updates.strides[axis] if request.sources else position_step(updates, axis, outer) or 0,
        position_step(weights, axis, outer) or 0,
        request.indices,
        request.sources,
        request.source_dims[0] if request.sources else 0,
        request.ddof,
    )


def _locator(indices: Indices[View], dims: Shape, strides: Strides, origin: int = 0) -> Locator:
    return locator(dims, strides, origin, indices.arrays[0].dtype, indices.policy)


def _axes(sizes: Shape, strides: Strides) -> list[Axis]:
    return merged(Axis(size, 0, step) for size, step in zip(sizes, strides, strict=True))


def _updates(work: Reduction, in_target: Strides) -> Updates:
    sizes, _, in_updates, in_weights = zip(Piece(1, 0, 0, 0), *work.pieces, strict=True)
    sources, step = work.sources, work.step
    locating = _locator(work.indices, work.dims, work.row_strides)  # which is not used
    if sources:
        locating, step = _locator(sources, (work.table,), (step,), -work.table_low), 0
    return Updates(
        work.columns.size,
        work.piece_count,
        work.columns.updates,
        work.columns.weights,
        step,
        work.weight_step,
        work.table_low,
        sources.arrays[0].itemsize if sources else 0,
        _axes(sizes, (0, *in_target)),
        _axes(sizes, in_updates),
        _axes(sizes, in_weights),
        locating,
    )


def group_layout(count: int, dims: Shape) -> group.Layout:
    """Lists of positions have spare entries, as lists of offsets do."""
    rows = prod(dims)
    complete = rows * (rows <= count)
    listed = group.STARTS + 1 + (complete or count)
    positions = listed + (0 if complete else count)
    return group.Layout(complete, listed, positions, positions + count + MAX_AHEAD)


def plan_group(
    count: int, dims: Shape, indices: Indices[View], dropping: tuple[Indices[View], int] | None
) -> tuple[Job | None, Job, int]:
    """The jobs that group indices, and the cursors that the second needs.

    `dropping` are sources that may be out of range, and that range.
    """
    layout, bits = group_layout(count, dims), max(prod(dims) - 1, 1).bit_length()
    widest = min(tuning.DIGIT_BITS, max(count.bit_length(), 4))  # few buckets for few updates
    passes = 1 if layout.complete else -(-bits // widest)
    digit_bits = -(-bits // passes)
    buckets = layout.complete or 1 << digit_bits
    rows = _locator(indices, dims, dense_strides(dims, 1))
    sources = _locator(dropping[0], dropping[1:], (1,)) if dropping else rows
    fields = group.Group(COUNT, passes, digit_bits, buckets, bool(dropping), layout, rows, sources)
    finding = Job(group.find_runs(), fields, COUNT, count) if layout.complete else None
    sorting = Job(group.group(), fields, 1, count * (2 + 3 * passes), written=4)
    return finding, sorting, 1 if layout.complete else buckets


def plan_fold(work: Reduction) -> Job:
    recipe = work.recipe._replace(counts=work.recipe.counts or not work.recipe.skipna)
    slices = (work.table or work.tuples) * work.piece_count * work.width
    sources = work.sources
    direct = bool(sources and sources.arrays[0].dtype == INT64 and sources.policy == STRICT)
    fields = fold.Fold(
        fold.fold_runs(*recipe._replace(long=False)),
        fold.fold_runs(*recipe),
        COUNT,
        tuning.FOLD_BLOCK,
        rows_ahead(min(work.width, 4 * LINE)) * (slices > tuning.FOLD_CACHED_BYTES),
        direct and not work.table_low,
        work.columns.target,
        work.ddof,
        group_layout(work.tuples, work.dims),
        _axes(work.dims, work.row_strides),
        _updates(work, tuple(piece.target for piece in work.pieces)),
    )
    return Job(fold.fold(), fields, COUNT, work.tuples * work.piece_count * (2 + work.width / 32))


class States(NamedTuple):
    """Where a scan keeps each run's state."""

    row_strides: Strides
    piece_strides: Strides
    shares: int
    size: int  # of one share; 0 if the states are the result


def _outer_pieces(work: Reduction) -> int:
    """How many of the pieces' axes are coarser than the positions."""
    return sum(abs(piece.updates) > abs(work.step) for piece in work.pieces)


def scan_cost(work: Reduction) -> float:
    near = work.state_bytes <= tuning.CACHED_TARGET_BYTES
    return work.tuples * work.piece_count * ((1 if near else 2.5) + work.run_bytes / 24)


def scanned(work: Reduction) -> Reduction:
    """The same work, with no more state than a scan needs."""
    recipe, far = work.recipe, work.state_bytes > tuning.CACHED_TARGET_BYTES
    if recipe.onto and recipe.merges:  # a state that is still the identity tells enough
        return work._replace(recipe=recipe._replace(counts=False))
    if (
        recipe.op != "first"
        or not (far and work.is_direct)
        or recipe.fields[0].element != recipe.result
    ):
        return work
    # A row's first update is the last to overwrite it backwards.
    overwriting = recipe._replace(op="update", counts=False)
    return work._replace(recipe=overwriting, step=-work.step, backwards=True)


def most_shares(work: Reduction) -> int:
    """How many sets of states are worth filling and merging, so that threads need not share one."""
    if not work.recipe.merges or work.backwards or piece_groups(work)[1] > 1:
        return 1
    return max(work.tuples // (tuning.UPDATES_PER_SHARED_ROW * prod(work.dims)), 1)


def states_of(work: Reduction, shares: int = 1, apart: bool = False) -> States:
    """They are the result itself where they can be, unless they must be `apart`."""
    recipe, outer = work.recipe, _outer_pieces(work)
    bare = [field.element for field in recipe.fields] == [recipe.result] and not recipe.counts
    if bare and shares == 1 and not (apart or recipe.onto):
        return States(work.row_strides, tuple(piece.target for piece in work.pieces), 1, 0)
    sizes, end = tuple(piece.size for piece in work.pieces), outer + len(work.dims)
    strides = dense_strides(sizes[:outer] + work.dims + sizes[outer:], work.run_bytes)
    padded = -(-work.state_bytes // LINE) * LINE
    return States(strides[outer:end], strides[:outer] + strides[end:], shares, padded)


def piece_groups(work: Reduction) -> tuple[int, int]:
    """How many pieces share a pass over the indices, and how many such groups there are."""
    inner = prod(piece.size for piece in work.pieces[_outer_pieces(work) :])
    together = max(inner, min(tuning.PIECES_TOGETHER, work.piece_count // tuning.CHUNKS_PER_THREAD))
    return together, -(-work.piece_count // together)


def scan_locator(work: Reduction, states: States) -> Locator:
    return _locator(work.indices, work.dims, states.row_strides)


def _lines(work: Reduction, states: States, together: int) -> Piece:
    """As many of the finest pieces as can take each index in turn, with their states in L1."""
    if not work.pieces:
        return Piece(1, 0, 0, 0)
    finest, fit = work.pieces[-1], tuning.LINES_BYTES * work.piece_count // work.state_bytes
    is_sum = work.recipe.op == "add" and not (work.recipe.counts or work.recipe.weighs)
    suits = is_sum and not finest.size % tuning.LINES  # others are rare, so they share kernels
    count = tuning.LINES if suits and min(together, fit) >= tuning.LINES else 1
    return finest._replace(size=count, target=states.piece_strides[-1])


def plan_scan(work: Reduction, states: States, parts: int, first_position: int = 0) -> Job:
    (together, groups), cost = piece_groups(work), scan_cost(work)
    far = work.state_bytes // groups > tuning.CACHED_TARGET_BYTES
    far |= work.table * work.width > tuning.CACHED_TARGET_BYTES
    (indices,), single, lines = work.indices.arrays, work.columns.size == 1, Piece(1, 0, 0, 0)
    recipe = work.recipe.for_absorbing()
    absorber, block, strides = scan.absorb(single, *recipe), tuning.BLOCK, states.piece_strides
    direct, read_ahead = work.is_direct and parts == 1, READ_AHEAD * (-1 if work.step < 0 else 1)
    if direct:
        lines = _lines(work, states, together)
        absorber = scan.absorb_directly(
            lines.size, far and lines.size == 1 and not work.backwards, *recipe
        )
        block *= 1 if _outer_pieces(work) < len(work.pieces) else tuning.BLOCK
    if lines.size > 1:
        *coarser, finest = work.pieces
        finest = Piece(finest.size // lines.size, *(lines.size * step for step in finest[1:]))
        work, strides = (
            work._replace(pieces=(*coarser, finest)),
            (*strides[:-1], lines.size * strides[-1]),
        )
        together //= lines.size
        read_ahead = (
            max(read_ahead, finest.updates) if finest.updates < tuning.L2 // 8 else read_ahead
        )
    fields = scan.Scan(
        absorber,
        COUNT,
        block,
        first_position,
        together,
        states.shares,
        states.size,
        parts,
        work.run_bytes,
        rows_ahead(2 * work.run_bytes) * far,
        indices.itemsize * direct * (-1 if work.backwards else 1),
        read_ahead,
        lines,
        _updates(work, strides),
        scan_locator(work, states),
    )
    return Job(scan.scan(), fields, -(-work.piece_count // together) * states.shares * parts, cost)


def plan_settle(work: Reduction, states: States, begins: bool = False) -> Job:
    sizes = work.dims + tuple(piece.size for piece in work.pieces)
    in_target = work.row_strides + tuple(piece.target for piece in work.pieces)
    listed = map(Axis, sizes, in_target, states.row_strides + states.piece_strides)
    *outer, inner = merged(sorted(listed, key=lambda axis: -axis.source)) or [Axis(1, 0, 0)]
    in_target_too = [Axis(axis.size, 0, axis.target) for axis in outer]
    sharing = states.shares, states.size
    fields = scan.Settle(
        work.columns.size, *sharing, work.ddof, begins, inner, in_target_too, outer
    )
    cost = states.shares * prod(sizes) * (2 + work.run_bytes / tuning.BYTES_PER_NS)
    recipe = work.recipe._replace(source=work.recipe.element, weighs=UNWEIGHTED)
    return Job(scan.settle(*recipe), fields, prod(sizes), cost, written=2)
