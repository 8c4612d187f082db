"""The steps of the stream engine: where its states are, and how threads share the work."""

from dataclasses import replace
from functools import partial
from itertools import takewhile
from math import prod
from typing import Literal, NamedTuple

import numpy as np

from numba_tfops._backends.indices import Indices
from numba_tfops._backends.requests import Scatter
from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._core.caches import cached_plan
from numba_tfops._core.dtypes import HALVES, INT32, INT64, element_of, itemsize_of, native
from numba_tfops._core.indexing import IGNORE, STRICT
from numba_tfops._core.strides import Axis, dense_strides, extent, merged
from numba_tfops._core.types import Strided, Strides
from numba_tfops._core.view import View
from numba_tfops._reductions import UPDATE
from numba_tfops._reductions.record import UNWEIGHTED

from .. import tuning
from ..copy.fill import MAX_PERIOD
from ..indices.locate import MAX_AHEAD, READ_AHEAD, SHORT_BLOCK, Locator
from ..indices.locate_plan import NO_LOCATOR, locator, plan_flatten, row_cost, rows_ahead
from ..language.intrinsics import WORD
from ..language.memory import width_class
from ..runtime.compiler import Kernel
from ..runtime.jobs import COUNT, Job
from ..runtime.machine import LINE
from ..steps import Steps
from . import absorb, parts, stream
from .absorb import ANY_COLUMNS, AS_GIVEN, FIXED_COLUMNS, LISTED, LOCATED, MOVE
from .cells import Piece, empty_run, run_fields
from .cells_plan import Result, Work, by_lines, in_bands, in_lanes, work_of

_BYTE = np.dtype(np.uint8)
_ONE_LINE = Piece(size=1, target=0, updates=0, weights=0)
# Serial work is shared only by its units. Else every thread reads all the indices and keeps those
# of its own rows, or the indices are first dealt out to their owners.
Sharing = Literal["serial", "filter", "partition"]


def fits_in_target(request: Scatter[Strided] | Scatter[View]) -> bool:
    """Whether each update can be applied straight to the result, once that holds the fill."""
    reduction = request.reduction
    if reduction is UPDATE or not reduction.operation or request.may_sum_long or request.blocks:
        return reduction is UPDATE and request.is_plain
    rounds = element_of(request.dtype) in HALVES and not reduction.selects
    return not rounds and (request.base is not None or request.fill_is_identity)


class Layout(NamedTuple):
    """A stream's work, whose strides in the target have been replaced by those in its states."""

    work: Work
    shares: int = 1
    share_bytes: int = 0  # 0 if the states are the target itself

    @property
    def low(self) -> int:
        return extent(self.work.dims, self.work.row_strides, 0)[0]

    @property
    def span(self) -> int:
        """The bytes from the lowest state to the highest."""
        work = self.work
        sizes, strides, *_ = zip(_ONE_LINE, *work.pieces, strict=True)
        low, high = extent(work.dims + sizes, work.row_strides + strides, work.run_bytes)
        return high - low

    @property
    def cost(self) -> float:
        work = self.work
        each = row_cost(len(work.dims), work.run_bytes, self.span)
        return work.max_tuples * work.piece_count * each

    @property
    def fixed(self) -> int:
        """The columns of a run, if there is a loop for just that many."""
        recipe, columns = self.work.recipe, self.work.columns.size
        if recipe == MOVE:
            return width_class(columns)
        if recipe.strided:
            return columns
        is_bare = recipe.in_target and not (recipe.weighs or recipe.skipna or recipe.swapped)
        is_common = is_bare and recipe.source == recipe.element and not self.work.sources
        return columns if columns in (FIXED_COLUMNS if is_common else (1,)) else ANY_COLUMNS

    @property
    def piece_groups(self) -> tuple[int, int]:
        """How many pieces share a pass over the indices, and how many such groups there are."""
        work = self.work
        if work.is_banded:
            return 1, work.piece_count
        inner = prod(piece.size for piece in work.pieces[_outer_pieces(work) :])
        most = min(tuning.PIECES_TOGETHER, work.piece_count // tuning.CHUNKS_PER_THREAD)
        if work.piece_count >= 2 * tuning.LINES:
            most = max(most // tuning.LINES, 1) * tuning.LINES
        most = max(inner, most)
        if work.by_lines:  # they must share their indices
            alike = prod(x.size for x in takewhile(lambda x: not x.tuples, work.pieces[::-1]))
            most = max(size for size in range(1, min(most, alike) + 1) if alike % size == 0)
        return most, -(-work.piece_count // most)

    @property
    def independent_parts(self) -> int:
        """The parts of the work that share no state, whatever the indices hold."""
        return self.piece_groups[1] * self.work.indices.batches

    @property
    def is_cached(self) -> bool:
        """Whether the states and any table of sources are in cache, and need no prefetch."""
        states = self.span // self.independent_parts
        return max(states, self.work.source_count * self.work.width) <= tuning.CACHED_TARGET_BYTES

    @property
    def suits_indices_as_given(self) -> bool:
        work = self.work
        are_adjacent = work.row_strides == (work.run_bytes,)
        return are_adjacent and work.indices.are_positions(work.dims, may_wrap=True)

    @property
    def goes_in_order(self) -> bool:
        """Whether `absorb_in_order` suits it, unless threads own parts."""
        work, recipe = self.work, self.work.recipe
        if not self.fixed or work.sources or work.indices.policy.mode == "ignore":
            return False
        if not self.is_cached:  # only one list is saved, which matters less beside a cache miss
            is_listed = recipe.in_target and not (work.pieces and recipe.op == "add")
            return self.fixed == 1 and self.suits_indices_as_given and not is_listed
        is_common = recipe == MOVE or recipe.strided or recipe.op in tuning.COMMON_OPERATIONS
        return self.fixed == 1 or is_common

    @property
    def min_threads(self) -> int:
        """Fewer threads that each own some rows would be slower than one; 0 if any number would."""
        work = self.work
        # Two owners of neighbouring rows pass the line between those back and forth.
        crowded = work.run_bytes < tuning.MIN_HOT_ROW_BYTES and self.span < tuning.MIN_SHARED_BYTES
        crowded |= work.recipe.scans and work.width < tuning.MIN_COLUMN_BYTES  # and of the result
        has_units = self.shares * self.independent_parts > 1 or work.by_lines
        if crowded or has_units or self.cost < tuning.PARALLEL_SCATTER_COST:
            return 0
        is_heavy = work.columns.size > 1 and work.max_tuples * work.step >= tuning.FAR_INPUT_BYTES
        is_light = self.is_cached and self.goes_in_order and not (work.pieces or is_heavy)
        return tuning.CACHED_ROW_THREADS if is_light else 2

    def locator(self) -> Locator:
        return locator(self.work.dims, self.work.row_strides, -self.low, self.work.indices)


def _outer_pieces(work: Work) -> int:
    """How many of the pieces' axes lie outside the indexed ones in memory."""
    sizes = zip(work.dims, work.row_strides, strict=True)
    rows = max((abs(step) for size, step in sizes if size > 1), default=0) * work.recipe.in_target
    is_outer = [abs(x.updates) > abs(work.step) and abs(x.target) > rows for x in work.pieces]
    return [*is_outer, False].index(False)


def in_target(work: Work, is_plain: bool) -> Layout:
    """States that are the target. Plain work is put in the terms that share the most kernels."""
    recipe, columns = work.recipe._replace(counts=False, onto=False, in_target=True), work.columns
    if is_plain:
        moves = recipe.reduction is UPDATE
        element = MOVE.element if moves else recipe.reduction.simplest_element(recipe.element)
        size = itemsize_of(element)
        recipe = MOVE if moves else recipe._replace(source=element, element=element)
        columns = Piece(size=work.width // size, target=size, updates=size, weights=0)
    return Layout(work._replace(recipe=recipe, columns=columns))


def apart(work: Work, shares: int = 1) -> Layout:
    """Dense states of their own, in the order of the updates' memory."""
    outer, sizes = _outer_pieces(work), tuple(piece.size for piece in work.pieces)
    strides = dense_strides(sizes[:outer] + work.dims + sizes[outer:], work.run_bytes)
    end = outer + len(work.dims)
    steps = zip(work.pieces, strides[:outer] + strides[end:], strict=True)
    pieces = tuple(piece._replace(target=step) for piece, step in steps)
    moved = work._replace(row_strides=strides[outer:end], pieces=pieces)
    return Layout(moved, shares, share_bytes=-(-work.state_bytes // LINE) * LINE)


def _lines(layout: Layout) -> Piece:
    """As many of the finest pieces as can take each index in turn, with their states in L1."""
    work, recipe = layout.work, layout.work.recipe
    is_bare = layout.fixed == 1 and recipe.in_target and not recipe.weighs
    if not (recipe.reduction.accumulates and is_bare and work.pieces):
        return _ONE_LINE
    fit = tuning.LINES_BYTES * work.piece_count // work.state_bytes
    suits = min(layout.piece_groups[0], fit, work.pieces[-1].size) >= tuning.LINES
    return work.pieces[-1]._replace(size=tuning.LINES) if suits else _ONE_LINE


@cached_plan
def plan_stream(
    layout: Layout, feed: int, part_count: int = 1, first_position: int = 0, buckets: int = 0
) -> Job:
    """With `buckets`, it tallies the updates in that many."""
    work, fixed, (together, groups) = layout.work, layout.fixed, layout.piece_groups
    recipe = work.recipe if work.recipe.scans else work.recipe.reduction.simplest(work.recipe)
    recipe = recipe._replace(onto=False, result_number=0)
    recipe = recipe._replace(in_blocks=False, swapped=recipe.swapped and recipe.in_target)
    entry_size = work.indices.dtype.itemsize if feed == AS_GIVEN else WORD
    lines = _ONE_LINE if feed == LISTED else _lines(layout)
    prefetches = not layout.is_cached or (recipe.in_target and not fixed)
    absorber, block = absorb.absorb_listed(fixed, *recipe), tuning.BLOCK
    if feed != LISTED:
        prefetches = prefetches and lines.size == 1
        absorber = absorb.absorb_in_order(fixed, 1, buckets > 0, *recipe)
    if feed == AS_GIVEN and buckets:
        block = absorb.FIRST_MARK
    elif feed == AS_GIVEN and _outer_pieces(work) == len(work.pieces):
        block *= tuning.BLOCK  # no other piece reads the same lines, so nothing gains by a pause
    elif feed == LOCATED and work.max_tuples > block:
        block = min(block, SHORT_BLOCK)
    read_ahead = -READ_AHEAD if work.step < 0 else READ_AHEAD
    lines_absorber: Kernel | int = 0
    if lines.size > 1:
        lines_absorber = absorb.absorb_in_order(fixed, lines.size, False, *recipe)
        if not (work.pieces[-1].size % lines.size or together % lines.size):  # none is left over
            absorber = lines_absorber
        if lines.size * lines.updates < tuning.MAX_READ_AHEAD:
            read_ahead = max(read_ahead, lines.size * lines.updates)
    if recipe.strided and 0 < fixed * work.columns.updates < tuning.MAX_READ_AHEAD:
        read_ahead = max(read_ahead, fixed * work.columns.updates)
    batches = work.indices.batches
    shares = layout.shares if batches == 1 else min(batches, tuning.MAX_BATCH_SHARES)
    fields = absorb.Stream(
        absorber=absorber,
        lines_absorber=lines_absorber,
        feed=feed,
        tuples=work.max_tuples if work.by_lines else COUNT,
        block=block,
        slab=tuning.SLAB,
        first_position=first_position,
        pieces_per_unit=together,
        shares=shares,
        share_bytes=layout.share_bytes if batches == 1 else 0,
        grain=1 if batches == 1 else prod(work.indices.outer) // batches,
        parts=part_count,
        states_low=0 if feed == AS_GIVEN else layout.low,
        state_item=recipe.cell_bytes,
        run_bytes=work.run_bytes,
        ahead=rows_ahead(work.run_bytes * (1 if recipe.in_target else 2)) * prefetches,
        entry_step=entry_size,
        row_count=prod(work.dims),
        wrap=prod(work.dims) * work.indices.policy.wrap_negative,
        read_ahead=read_ahead,
        bucket_shift=(work.run_bytes & -work.run_bytes).bit_length() - 1,
        bucket_mask=buckets - 1,
        lines=lines,
        updates=work.updates(),
        locator=NO_LOCATOR if feed == AS_GIVEN else layout.locator(),
    )
    return Job(
        stream.stream(),
        fields,
        groups * shares * part_count,
        layout.cost,
        3 if buckets or recipe.scans else 1,
    )


def plan_settle(work: Work, layout: Layout, begins: bool = False, only_merges: bool = False) -> Job:
    """Between the target of `work` and the states of `layout`."""

    def strides(of: Work) -> Strides:
        return of.row_strides + tuple(piece.target for piece in of.pieces)

    sizes = work.dims + tuple(piece.size for piece in work.pieces)
    listed = map(Axis, sizes, strides(work), strides(layout.work))
    *outer, inner = merged(sorted(listed, key=lambda axis: -axis.source)) or [Axis(1, 0, 0)]
    fields = stream.Settle(
        columns=work.columns.size,
        column_step=work.columns.target,
        target_low=work.skipped * work.columns.target,
        shares=layout.shares,
        share_bytes=layout.share_bytes,
        ddof=work.ddof,
        begins=begins,
        inner=inner,
        in_target=[Axis(axis.size, 0, axis.target) for axis in outer],
        in_states=outer,
    )
    cost = layout.shares * prod(sizes) * (2 + work.run_bytes / tuning.BYTES_PER_NS)
    recipe = work.recipe._replace(source=work.recipe.element, weighs=UNWEIGHTED)
    return Job(stream.settle(*recipe, only_merges), fields, prod(sizes), cost, written=2)


def whole_part(steps: Steps, columns: int) -> View:
    """The table of parts for a serial run."""
    return steps.constant(np.array([[0, NO_FAULT, 0, columns, 0]], np.int64))


def plan_balance(layout: Layout, rows: Locator, threads: int, splits: bool) -> Job:
    """The job that cuts the offsets which `rows` gives into parts; and if it `splits`, hot rows."""
    work, (few, many) = layout.work, tuning.SAMPLES_PER_THREAD
    fields = parts.Balance(
        tuples=COUNT,
        samples=threads * min(max(int(layout.cost / threads // tuning.COST_PER_SAMPLE), few), many),
        threads=threads,
        columns=work.columns.size,
        grain=max(LINE // work.columns.target, 1),
        most_splits=max(work.run_bytes // tuning.MIN_COLUMN_BYTES, 1) if splits else 1,
        locator=rows,
    )
    return Job(parts.balance(), fields, 1, 0, written=3)


def balanced(steps: Steps, job: Job, indices: Indices[View]) -> tuple[View, View]:
    """The table of parts that a job of `plan_balance` makes, and their bounds."""
    fields = parts.Balance._make(job.fields)
    table = steps.empty((2 * fields.threads, len(parts.Part.__annotations__)), INT64)
    bounds = steps.empty((1 + fields.threads,), INT64)
    steps.launch(job, table, bounds, steps.empty((fields.samples,), INT64), *indices.arrays)
    return table, bounds


def with_contiguous_rows(steps: Steps, request: Scatter[View], target: View) -> Scatter[View]:
    """A `readable` plain request, with its updates packed if that gives longer runs."""
    if not gains_by_packing(request, target):
        return request
    updates = request.updates
    if not work_of(request, target).step:  # every position has the same row
        updates = updates[(*(0,) * len(request.indices.outer), ...)]
    return replace(request, updates=steps.copied(updates).broadcast(request.slices))


def gains_by_packing(request: Scatter[View], target: View) -> bool:
    packed = replace(request, updates=View.dense(0, request.slices, request.updates.dtype))
    return work_of(packed, target).columns.size > work_of(request, target).columns.size


class Streaming:
    """Some `readable` updates into a non-empty target. Unless only moved, they are native."""

    def __init__(self, steps: Steps, request: Scatter[View]) -> None:
        self.steps, self.request = steps, request

    def directly(self, target: View, guard: bool) -> None:
        """Apply plain updates to what `target` holds. With `guard`, check before any write."""
        layout = in_target(by_lines(work_of(self.request, target)), is_plain=True)
        if self._sharing(layout) != "partition" and (flat := self._flattened(target, guard)):
            request, target = flat
            return Streaming(self.steps, request).directly(target, guard=False)
        self.absorb(target, layout, guard)

    def can_tally(self, target: View) -> bool:
        layout = in_target(work_of(self.request, target), is_plain=True)
        is_one_part = not layout.work.pieces and layout.independent_parts == 1
        return is_one_part and layout.goes_in_order and self._sharing(layout) == "serial"

    def directly_if_short(self, target: View) -> None:
        """Add plain updates to zeros in `target`. It stops at a fault if any row may be long."""
        steps, request = self.steps, self.request
        layout = in_target(work_of(request, target), is_plain=True)
        count = layout.work.max_tuples
        wanted = min(count // tuning.UPDATES_PER_BUCKET, tuning.CACHED_BUCKETS)
        wanted = max(wanted, count // tuning.UPDATES_PER_CACHED_BUCKET, tuning.FEWEST_BUCKETS)
        buckets = 1 << (min(prod(request.dims), wanted) - 1).bit_length()
        feed = AS_GIVEN if layout.suits_indices_as_given else LOCATED
        job = plan_stream(layout, feed, buckets=buckets)
        counts = steps.full((buckets,), np.dtype(f"u{absorb.TALLY_BYTES}"), None, buckets)
        lists = whole_part(steps, layout.work.columns.size), counts, *request.indices.arrays
        steps.launch(job, target, request.updates, counts, *lists, thread_count=1)

    def by_states(self, results: list[Result]) -> None:
        """Reduce the updates, or apply them to the base in the target, which is written last."""
        steps, (request, target) = self.steps, (self.request, results[0].target)
        work = by_lines(work_of(request, target))
        if (
            work.recipe.onto and work.recipe.merges
        ):  # a state at the identity shows an untouched cell
            work = work._replace(recipe=work.recipe._replace(counts=False))
        shares = request.blocks or self._shares(apart(work))
        if fits_in_target(request) and request.base is None and shares == 1:
            steps.fill(target, request.fill)
            return self.absorb(target, in_target(work, request.is_plain))
        for some in in_lanes(self._in_bands(work, shares)):
            layout = apart(some, shares)
            states = self.new_states(layout)
            if some.recipe.onto and some.recipe.counts:
                beginning = plan_settle(some, layout, begins=True)
                steps.launch(beginning, target, states, results[0].fill(steps))
            self.absorb(states, layout)
            for result in results:
                job = plan_settle(some.for_result(result), layout)
                steps.launch(job, result.target, states, result.fill(steps))

    def absorb(
        self, states: View, layout: Layout, guard: bool = False, first_position: int = 0
    ) -> None:
        steps, request, work = self.steps, self.request, layout.work
        sharing, indices = self._sharing(layout), request.indices
        # Locating checks a whole block before it writes, and partitioning checks everything.
        is_one_block = work.max_tuples <= tuning.BLOCK and layout.independent_parts == 1
        is_checked = sharing == "partition" or (sharing == "serial" and is_one_block)
        if guard and not is_checked:
            steps.check(indices, request.dims)
        # An absent operand gets a placeholder, which the kernel never reads.
        arrays = states, request.updates, request.weights or request.updates
        lists = request.sources.arrays[0] if request.sources else request.updates, *indices.arrays
        if sharing == "serial":
            as_given = layout.suits_indices_as_given and not (guard and is_checked)
            feed = (AS_GIVEN if as_given else LOCATED) if layout.goes_in_order else LISTED
            job = plan_stream(layout, feed, 1, first_position)
            whole = whole_part(steps, work.columns.size)
            return steps.launch(job, *arrays, whole, *lists, thread_count=int(job.units == 1))
        threads = steps.thread_count
        splits = work.recipe.in_target and not layout.fixed
        balance = plan_balance(layout, layout.locator(), threads, splits)
        table, bounds = balanced(steps, balance, indices)
        job = plan_stream(layout, LISTED, 2 * threads, first_position)
        launch = partial(steps.launch, thread_count=threads)
        if sharing == "filter":
            return launch(job, *arrays, table, *lists)
        slabs = -(-work.max_tuples // tuning.SLAB)
        dealt = [steps.empty((work.max_tuples + MAX_AHEAD,), INT64) for _ in range(2)]
        dealt.append(steps.empty((slabs, threads), INT64))
        dealing = Job(stream.partition(), job.fields, slabs, job.cost, written=3)
        launch(dealing, *dealt, bounds, *indices.arrays)
        launch(
            Job(stream.stream_partitioned(), job.fields, job.units, job.cost, job.written),
            *arrays,
            table,
            *dealt,
            bounds,
        )

    def find_zero_divisor(self) -> None:
        target = View.dense(0, self.request.shape, native(self.request.dtype))
        request = with_contiguous_rows(self.steps, self.request, target)
        work, updates = in_target(work_of(request, target), is_plain=True).work, request.updates
        job = plan_stream(Layout(work), LISTED)
        fields = absorb.Stream._make(job.fields)._replace(
            absorber=absorb.find_zeros(target.itemsize)
        )
        operands = updates, updates, updates, whole_part(self.steps, work.columns.size), updates
        job = Job(job.kernel, fields, job.units, job.cost, written=0)
        self.steps.launch(
            job, *operands, *request.indices.arrays, thread_count=1, report=_as_zero_divisor
        )

    def _sharing(self, layout: Layout) -> Sharing:
        fewest, threads = layout.min_threads, self.steps.thread_count
        if fewest:
            self.steps.depends_on_threads(layout.cost)
        if not 0 < fewest <= threads:
            return "serial"
        can_deal = not layout.work.sources and layout.work.max_tuples <= tuning.MAX_PARTITIONED
        return "partition" if can_deal and threads > tuning.FILTER_THREADS else "filter"

    def _in_bands(self, work: Work, shares: int) -> Work:
        """If there are too few shares or rows for the threads, they share wide rows' columns."""
        layout = apart(work)
        if work.width < 2 * tuning.MIN_BAND_BYTES or layout.cost < tuning.PARALLEL_SCATTER_COST:
            return work
        if work.recipe.onto:  # where bands overlap, a cell would be updated twice
            return work
        self.steps.depends_on_threads(layout.cost)
        units, threads = shares * layout.independent_parts, self.steps.thread_count
        banded = in_bands(work, -(-tuning.UNITS_PER_THREAD * threads // units))
        gains = units > 1 or apart(banded).independent_parts > prod(work.dims)
        return banded if gains and threads > 1 else work

    def _shares(self, layout: Layout) -> int:
        """How many sets of states are worth filling and merging, so that threads share none."""
        work = layout.work
        if not work.recipe.merges or layout.independent_parts > 1:
            return 1
        most = work.max_tuples // (tuning.UPDATES_PER_SHARED_ROW * prod(work.dims))
        if most < 2 or layout.cost < tuning.PARALLEL_SCATTER_COST:
            return 1
        self.steps.depends_on_threads(layout.cost)
        return min(most, self.steps.thread_count)

    def new_states(self, layout: Layout) -> View:
        """States that have taken no update."""
        steps, work, shape = self.steps, layout.work, (layout.shares, layout.share_bytes)
        if not empty_run(work.recipe, 1).any():
            return steps.full(shape, _BYTE, None, work.max_tuples)
        states = steps.empty(shape, _BYTE)
        runs = (layout.shares, work.state_bytes // work.run_bytes)
        if work.run_bytes <= MAX_PERIOD:  # one pass repeats a short run
            fields = [(0, 1, empty_run(work.recipe, work.columns.size))]
        else:
            fields = run_fields(work.recipe, work.columns.size)
        for offset, repeats, pattern in fields:
            strides = layout.share_bytes, work.run_bytes, pattern.size, 1
            places = states.restrided((*runs, repeats, pattern.size), strides, offset)
            steps.move(places, steps.constant(pattern))
        return states

    def _flattened(self, target: View, guard: bool) -> tuple[Scatter[View], View] | None:
        """Check many long tuples on all threads, and keep short positions, if that saves time.

        Gives the same request on those positions, and the view of the target that they index.
        """
        steps, request, work = self.steps, self.request, work_of(self.request, target)
        depth, size = len(work.dims), len(work.dims) * work.indices.dtype.itemsize
        if (
            depth < 2
            or request.indices.implied
            or size <= INT32.itemsize
            or work.max_tuples * size < tuning.FAR_INPUT_BYTES
        ):
            return None
        plan = plan_flatten(work.max_tuples, work.dims, work.row_strides, work.indices)
        if plan is None:
            return None
        steps.depends_on_threads(plan.job.cost)
        if not guard and steps.thread_count == 1:
            return None
        room = steps.empty((work.max_tuples,), INT32)
        steps.launch(plan.job, room, *request.indices.arrays)
        shape, strides = (plan.size, *request.row), (plan.stride, *target.strides[depth:])
        policy = IGNORE if work.indices.policy.mode == "ignore" else STRICT
        positions = View.dense(room.address, request.indices.outer, INT32)
        flat = replace(
            request, shape=shape, indices=Indices.of(positions, policy, shape, "positions")
        )
        return flat, target.restrided(shape, strides, plan.low)


def _as_zero_divisor(fault: int) -> int:
    return fault if fault == NO_FAULT else ~fault
