"""The stream engine's inner loops. Each takes one block of updates into the states of one piece.

They are compiled for each recipe, while the driver in `stream` is compiled once.
"""

from typing import NamedTuple

from numba import types

from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._core.dtypes import ELEMENTS, itemsize_of
from numba_tfops._reductions.arithmetic import Value
from numba_tfops._reductions.record import NARROW_SUM_UPDATES, Recipe

from ..indices.locate import READ_AHEAD, Locator
from ..language.intrinsics import (
    I64,
    WORD,
    Builder,
    emit_prefetch,
    emits,
    prefetch,
    rarely,
    stay_rolled,
    within,
)
from ..language.memory import (
    integer_loader,
    integer_storer,
    load_word,
    mover,
    prefetch_row,
    run_mover,
)
from ..language.tables import Fields, Raw, Words, kernel
from ..language.vectors import emit_sweep
from ..runtime.compiler import Callee, Function, helper
from ..runtime.machine import LINE
from .cells import Columns, Piece, Updates, emit_count, emit_set_count, run_bytes

ANY_COLUMNS = 0
FIXED_COLUMNS = (1, 2, 3, 4)  # lengths of runs with a loop of their own
TALLY_BYTES = 2  # in a count of updates; enough, since counting stops near the limit
# A tally gives up on a bucket that runs this far ahead of a pace of so many updates in all.
# With less slack, short bursts of one index would raise false alarms.
_TALLY_SLACK, _TALLY_PACE = 128, NARROW_SUM_UPDATES * 3 // 4
FIRST_MARK = 8192  # updates. That pace is checked here, and at each doubling.
# Overwrites runs of any dtype. A column is a byte, and the fixed lengths are those of `mover`.
MOVE = Recipe(op="update", source="uint8", element="uint8", in_target=True)

# How the driver gives the absorber a block.
LISTED = 0  # as lists of offsets and positions, from which some updates may be missing
LOCATED = 1  # as an offset for every update, in order
AS_GIVEN = 2  # as the indices themselves, which the absorber checks


class Stream(NamedTuple):
    """Distances are in bytes."""

    absorber: Callee
    lines_absorber: Callee  # for `lines.size` pieces at once; or 0
    feed: int
    tuples: int
    block: int  # tuples that are located at a time
    slab: int  # tuples that are partitioned at a time
    first_position: int
    pieces_per_unit: int
    shares: int  # of the tuples. Each has states of its own, or else names rows of its own.
    share_bytes: int
    grain: int  # the tuples in a share are a multiple of this
    parts: int  # for each share
    states_low: int  # where the offsets that `locator` gives start
    state_item: int  # from one column to the next, if parts may split a run
    run_bytes: int
    ahead: int  # updates between a prefetch of their states and its use; 0 if those are in cache
    # An absorber that goes in order reads *entries*: offsets, or the indices themselves.
    entry_step: int
    row_count: int  # which an index must be below
    wrap: int  # what is added to a negative one
    read_ahead: int  # from an update to one that is prefetched
    bucket_shift: int  # for a tally: the low bits of an entry that are always 0
    bucket_mask: int
    lines: Piece  # pieces that take each entry in turn, so that it is read once for them all
    updates: Updates
    locator: Locator


def _run_absorber(recipe: Recipe, fixed: int) -> Function:
    """`absorb(run, columns, update, soon)` takes one update into a run of `fixed` columns, or any.

    `update` is its address, its weight's, its position, and the job's `Updates`. `soon` are the
    addresses of a later run and its update, which are prefetched line by line if the states are the
    target.
    """
    if recipe == MOVE:
        move, move_far = mover(fixed), run_mover(False, True)
        if fixed:
            return helper(lambda run, columns, update, soon: move(run, update[0], columns))
        return helper(lambda run, columns, update, soon: move_far(run, update[0], columns, *soon))
    # A run that recurs waits for its last store, and integers come back soonest one at a time.
    is_wide_integer = ELEMENTS[recipe.element].kind in "iu" and itemsize_of(recipe.element) > 2
    fixed_lanes = 1 if is_wide_integer else fixed
    # For a plain step, the test of whether it would change anything costs as much as the step.
    may_skip = fixed == 1 and not recipe.scans and (recipe.counts or not recipe.reduction.operation)

    @emits(types.void)
    def absorb(b: Builder, run: Value, columns: Value, update: Value, soon: Value) -> None:
        values, weights, position, record = (b.extract_value(update, at) for at in range(4))
        gap, fill = Fields(b, Updates, record).item, Fields(b, Updates, record).fill
        columns, count = I64(fixed) if fixed else columns, emit_count(b, recipe, run)
        later = [
            (b.extract_value(soon, 0), recipe.element),
            (b.extract_value(soon, 1), recipe.source),
        ]

        def step(lanes: int, column: Value) -> None:
            cells = Columns(b, recipe, lanes, column, gap)
            if recipe.in_target and not fixed and lanes * itemsize_of(recipe.working) == LINE:
                for start, element in later:
                    last_byte = I64(lanes * itemsize_of(element) - 1)
                    emit_prefetch(b, b.add(cells.place(start, element), last_byte))
            value = cells.read_update(values, weights)
            state = cells.step(cells.load(run, columns), count, value, position)
            cells.store(run, columns, state)
            if recipe.scans:
                cells.write_so_far(weights, state, count, fill)

        def take() -> None:
            if not fixed:
                emit_sweep(b, columns, recipe.working, step)
            for column in range(0, fixed, fixed_lanes or 1):
                step(fixed_lanes, I64(column))
            emit_set_count(b, recipe, run, b.add(count, I64(1)))

        first, is_settled = Columns(b, recipe, 1, I64(0), gap), None
        if may_skip:
            value = first.read_update(values, weights)
            is_settled = first.is_settled(first.load(run, columns), count, value)
        if is_settled is None:
            return take()
        skips = b.extract_element(is_settled, I64(0))
        if recipe.reduction.operation:  # that step has no branch to mispredict
            skips = b.and_(skips, first.compare("!=", Fields(b, Updates, record).are_many, 0))
        with b.if_then(b.not_(skips)):
            take()

    return absorb


@kernel
def absorb_listed(fixed: int, *constants: int | str) -> Function:
    """Take the update at each of `positions` into the run at each of `offsets`.

    Its slice of the updates is that of `items`: its position, or the offset that its source gives.
    """
    recipe = Recipe.of(constants)
    absorb, in_target = _run_absorber(recipe, fixed), recipe.in_target
    may_straddle = in_target and fixed * recipe.cell_bytes > WORD

    def run(
        plan: Stream,
        states: Raw,
        updates: Raw,
        weights: Raw,
        offsets: Words,
        positions: Words,
        items: Words,
        first: int,
        count: int,
        columns: int,
    ) -> int:
        given, ahead, weight_step = plan.updates, plan.ahead, plan.updates.weight_step
        scale, width = 1 if given.source_size else given.step, columns * given.item
        size = columns * plan.state_item if in_target else plan.run_bytes
        for at in range(min(ahead, count)):
            stay_rolled()
            prefetch(states + offsets[at])
        for at in range(count):
            values, position = updates + items[at] * scale, positions[at]
            later_run = states + offsets[at + ahead]
            later_values = updates + items[at + ahead] * scale
            if fixed:
                prefetch(values + READ_AHEAD)
                if ahead:
                    prefetch(later_run)
                if ahead and may_straddle:
                    prefetch(later_run + size - 1)
            elif in_target:
                prefetch(later_run)
                prefetch(later_values)
                if size % LINE:
                    prefetch(later_run + size - 1)
                    prefetch(later_values + width - 1)
            elif ahead:
                prefetch_row(later_run, size)
                prefetch_row(later_values, width)
            update = values, weights + position * weight_step, first + position, given
            absorb(states + offsets[at], columns, update, (later_run, later_values))
        return NO_FAULT

    return run


_load_count, _store_count = integer_loader(TALLY_BYTES), integer_storer(TALLY_BYTES)


@helper
def _is_filling_up(plan: Stream, counts: Raw, done: int) -> bool:
    """At each of a few marks, whether a bucket will have too many updates if it keeps its pace."""
    if done & done - 1 or done < FIRST_MARK:
        return False
    most = 0
    for bucket in range(plan.bucket_mask + 1):
        most = max(most, _load_count(counts + bucket * TALLY_BYTES))
    return (most - _TALLY_SLACK) * plan.tuples > _TALLY_PACE * done


@kernel
def absorb_in_order(fixed: int, lines: int, tallies: bool, *constants: int | str) -> Function:
    """Take every update of a block in turn, into short runs. It stops at an entry out of range.

    With states in cache, a list or a prefetch would cost as much as the work. Indices that it reads
    as given must name adjacent runs.

    If it `tallies`, the place of the weights holds a count for each bucket of rows, and it also
    stops once a bucket has too many updates for a float32 sum, or is on its way there.
    """
    recipe = Recipe.of(constants)
    absorb, row_bytes = _run_absorber(recipe, fixed), run_bytes(recipe, fixed)
    load_int32, is_strided = integer_loader(4, signed=True), recipe.strided
    has_weights, may_prefetch = bool(recipe.weighs or recipe.scans), fixed == lines == 1

    @helper
    def read(entry: Raw, index_size: int) -> int:
        return load_int32(entry) if index_size == 4 else load_word(entry)

    @helper
    def loop(
        plan: Stream, places: tuple[Raw, Raw, Raw, Raw, int, int], index_size: int, ahead: int
    ) -> int:
        states, values, weights, entries, first, count = places
        step, weight_step = plan.updates.step, plan.updates.weight_step if has_weights else 0
        entry_step, limit, line = index_size or WORD, plan.row_count, plan.lines
        read_ahead, scale = plan.read_ahead, row_bytes if index_size else 1
        in_states, in_updates, in_weights = line.target, line.updates, line.weights
        given, gap = plan.updates, plan.updates.item
        shift, mask = 0 if index_size else plan.bucket_shift, plan.bucket_mask
        for at in range(count):
            if ahead and at + ahead < count:
                prefetch(states + read(entries + ahead * entry_step, index_size) * scale)
            if lines > 1:
                prefetch(values + at % lines * in_updates + read_ahead)
            if is_strided:
                prefetch(values + (at & fixed - 1) * gap + read_ahead)
            entry = read(entries, index_size)
            if index_size and rarely(not within(entry, limit)):
                entry += plan.wrap
                if not within(entry, limit):
                    return first + at
            if tallies:
                bucket = weights + (entry >> shift & mask) * TALLY_BYTES
                taken = _load_count(bucket)
                if rarely(taken == NARROW_SUM_UPDATES):
                    return first + at
                _store_count(bucket, taken + 1)
            for number in range(lines):
                update = (
                    values + number * in_updates,
                    weights + number * in_weights,
                    first + at,
                    given,
                )
                absorb(states + entry * scale + number * in_states, fixed, update, (0, 0))
            entries, values, weights = entries + entry_step, values + step, weights + weight_step
        return NO_FAULT

    def run(
        plan: Stream, states: Raw, values: Raw, weights: Raw, entries: Raw, first: int, count: int
    ) -> int:
        places = states, values, weights, entries, first, count
        if tallies and _is_filling_up(plan, weights, first):
            return first
        if plan.feed == LOCATED:  # each call becomes a loop of its own
            return loop(plan, places, 0, 0)
        is_narrow = plan.entry_step == 4
        if may_prefetch and plan.ahead:
            return loop(plan, places, 4 if is_narrow else WORD, plan.ahead)
        return loop(plan, places, 4, 0) if is_narrow else loop(plan, places, WORD, 0)

    return run


@kernel
def find_zeros(size: int) -> Function:
    """In the place of `absorb_listed`: it writes nothing, and stops at an update that holds a 0."""
    load = integer_loader(size)

    def run(
        plan: Stream,
        states: Raw,
        updates: Raw,
        weights: Raw,
        offsets: Words,
        positions: Words,
        items: Words,
        first: int,
        count: int,
        columns: int,
    ) -> int:
        for at in range(count):
            for column in range(columns):
                if load(updates + positions[at] * plan.updates.step + column * size) == 0:
                    return first + positions[at]
        return NO_FAULT

    return run
