"""The stream engine, which takes the updates in the order given. As a plain loop:

    for position, index in enumerate(indices):
        states[index] = step(states[index], updates[position])
    result = finish(states)

Where a state is just a value, the states are the target itself, and nothing is left to finish.
Threads never share a state: each has a part of the rows, some of the pieces, or a *share* of the
updates with states of its own. The blocks of a dense call are such shares.
"""

from collections.abc import Sequence
from typing import NamedTuple

from numba import types

from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._core.strides import Axis
from numba_tfops._reductions.arithmetic import Value
from numba_tfops._reductions.record import Recipe

from ..indices.locate import DROPPED, locate_block, new_offsets, offset_of
from ..language.intrinsics import I64, Builder, call, choose, emit_loop, emits
from ..language.tables import (
    Bytes,
    Fields,
    Operands,
    Raw,
    Table,
    Words,
    address,
    job_kernel,
    stack,
)
from ..language.vectors import emit_sweep
from ..runtime.compiler import Function, helper
from ..runtime.entry import MAX_THREADS
from .absorb import AS_GIVEN, LISTED, Stream
from .cells import Carried, Columns, emit_count, piece_offsets
from .parts import Part, keep_owned

MAX_SLAB = 4096


@helper
def _list(
    plan: Stream,
    part: Part,
    sources: Operands,
    indices: Operands,
    block: tuple[int, int, int],
    lists: tuple[Words, Words, Words],
) -> tuple[int, int]:
    """Locate a block's states and sources. Gives how many `part` keeps, and any fault."""
    given, (first, count, skipped), (offsets, kept, located) = plan.updates, block, lists
    dropped, fault = locate_block(plan.locator, indices, skipped + first, count, offsets)
    if given.source_size and fault == NO_FAULT:
        missing, fault = locate_block(given.sources, sources, first, count, located)
        dropped |= missing
        for at in range(count if missing else 0):
            offsets[at] = choose(located[at] == DROPPED, DROPPED, offsets[at])
    if dropped or part.low > 0 or part.high < NO_FAULT:
        count = keep_owned(part, offsets, kept, count)
        for at in range(count if given.source_size else 0):
            located[at] = located[kept[at]]
    return count, fault


@helper
def _absorb(
    plan: Stream,
    part: Part,
    pieces: tuple[int, int],
    arrays: tuple[Raw, Raw, Raw],
    lists: tuple[Raw, Raw, Raw],
    first: int,
    count: int,
) -> int:
    """Take a block into a range of pieces. Its `lists` count positions from `first`."""
    given, (states, updates, weights), fault = plan.updates, arrays, NO_FAULT
    states += plan.states_low + part.first_column * plan.state_item
    updates += given.low + first * given.step + part.first_column * given.item
    weights += first * given.weight_step + part.first_column * given.weight_item
    (piece, last), first = pieces, plan.first_position + first
    while piece < last and fault == NO_FAULT:
        to, values, factors, _ = piece_offsets(given, piece)
        places = plan, states + to, updates + values, weights + factors
        if plan.feed == LISTED:
            fault = call(plan.absorber, (*places, *lists, first, count, part.columns))
        else:
            absorber, lines = plan.absorber, plan.lines.size
            if lines > 1 and piece + lines <= last:
                finest = given.piece_axes[len(given.piece_axes) - 1].size
                if piece % finest + lines <= finest:
                    absorber, piece = plan.lines_absorber, piece + lines - 1
            fault = call(absorber, (*places, lists[0], first, count))
        piece += 1
    return fault


@job_kernel
def stream() -> Function:
    """A unit is one part of one share, for some of the pieces. It reads all its share's indices."""

    def run(
        plan: Stream,
        states: Raw,
        updates: Raw,
        weights: Raw,
        parts: Table[Part],
        sources: Operands,
        indices: Operands,
        start: int,
        stop: int,
    ) -> int:
        offsets, kept, every, located = new_offsets(), new_offsets(), new_offsets(), new_offsets()
        given, entries = plan.updates, indices[0]
        for at in range(min(plan.block, plan.tuples) if plan.feed == LISTED else 0):
            every[at] = at
        for unit in range(start, stop):
            part, group, first, end, own_states = parts[0], 0, 0, plan.tuples, states
            if unit or plan.shares > 1:  # a small call is spared the divisions
                rest, number = divmod(unit, plan.parts)
                part, (group, share) = parts[number], divmod(rest, plan.shares)
                grains = end // plan.grain
                first = grains * share // plan.shares * plan.grain
                end = grains * (share + 1) // plan.shares * plan.grain
                own_states += share * plan.share_bytes
            piece = group * plan.pieces_per_unit
            pieces = piece, min(piece + plan.pieces_per_unit, given.pieces)
            skipped = piece_offsets(given, piece)[3]  # the same for all of a unit's pieces
            while first < end and part.columns:
                count = listed = min(plan.block, end - first)
                lists, fault = (entries + (skipped + first) * plan.entry_step, 0, 0), NO_FAULT
                if plan.feed != AS_GIVEN:
                    block = first, count, skipped
                    listed, fault = _list(
                        plan, part, sources, indices, block, (offsets, kept, located)
                    )
                    positions = address(every if listed == count else kept)
                    items = address(located) if given.source_size else positions
                    lists = address(offsets), positions, items
                if fault == NO_FAULT:
                    arrays = own_states, updates, weights
                    fault = _absorb(plan, part, pieces, arrays, lists, first, listed)
                if fault != NO_FAULT:
                    return fault
                first += count
        return NO_FAULT

    return run


@job_kernel
def partition() -> Function:
    """Sort each slab's updates by owner, stably. A unit is a slab.

    `ends` gets where each owner's entries end in each slab. `bounds` is the number of owners, and
    then each one's lowest offset.
    """
    new_located, new_owners = stack(Words, MAX_SLAB), stack(Bytes, MAX_SLAB)
    new_cursors = stack(Words, MAX_THREADS)

    def run(
        plan: Stream,
        offsets: Words,
        positions: Words,
        ends: Words,
        bounds: Words,
        indices: Operands,
        start: int,
        stop: int,
    ) -> int:
        owners, lows = bounds[0], bounds[1:]
        located, owner_of, cursors = new_located(), new_owners(), new_cursors()
        for slab in range(start, stop):
            first = slab * plan.slab
            count = max(min(plan.slab, plan.tuples - first), 0)
            fault = locate_block(plan.locator, indices, first, count, located)[1]
            if fault != NO_FAULT:
                return fault
            for owner in range(owners):
                cursors[owner] = 0
            for at in range(count):
                offset, owner, span = located[at], 0, owners
                while span > 1:
                    middle = owner + (span >> 1)
                    owner = choose(lows[middle] <= offset, middle, owner)
                    span -= span >> 1
                owner_of[at] = owner
                cursors[owner] += offset != DROPPED
            end = first
            for owner in range(owners):
                cursors[owner], end = end, end + cursors[owner]
                ends[slab * owners + owner] = end
            for at in range(count):
                offset = located[at]
                if offset != DROPPED:
                    owner = owner_of[at]
                    entry = cursors[owner]
                    cursors[owner] = entry + 1
                    offsets[entry], positions[entry] = offset, first + at
        return NO_FAULT

    return run


@job_kernel
def stream_partitioned() -> Function:
    """Take in what `partition` has sorted. A unit is a part."""

    def run(
        plan: Stream,
        states: Raw,
        updates: Raw,
        weights: Raw,
        parts: Table[Part],
        offsets: Words,
        positions: Words,
        ends: Words,
        bounds: Words,
        start: int,
        stop: int,
    ) -> int:
        owners, slabs = bounds[0], (plan.tuples + plan.slab - 1) // plan.slab
        pieces, arrays = (0, plan.updates.pieces), (states, updates, weights)
        for number in range(start, stop):
            part = parts[number]
            for slab in range(slabs if part.columns else 0):
                at = slab * owners + part.owner
                first = ends[at - 1] if part.owner else slab * plan.slab
                lists = (
                    address(offsets[first:]),
                    address(positions[first:]),
                    address(positions[first:]),
                )
                _absorb(plan, part, pieces, arrays, lists, 0, ends[at] - first)
        return NO_FAULT

    return run


class Settle(NamedTuple):
    columns: int
    column_step: int  # in the target
    target_low: int
    shares: int
    share_bytes: int
    ddof: int
    begins: int  # whether to start the states from the target, rather than finish them
    inner: Axis  # the last of the axes that lead to each run, in the target and in the states
    in_target: Sequence[Axis]  # the others
    in_states: Sequence[Axis]


def _run_settler(recipe: Recipe, only_merges: bool) -> Function:
    """States that are `onto` a target and do not count hold only the changes to it."""
    holds_changes = recipe.onto and not recipe.counts

    def finish(cells: Columns, plan: Fields, target: Value, run: Value, fill: Value) -> None:
        b, columns = cells.b, plan.columns
        merged = Carried(b, [emit_count(b, recipe, run), *cells.load(run, columns)])
        if recipe.merges or recipe.in_blocks:
            with emit_loop(b, I64(1), plan.shares) as share:
                later = b.add(run, b.mul(share, plan.share_bytes))
                (count, *state), more = merged.get(), emit_count(b, recipe, later)
                state = cells.merge(state, count, cells.load(later, columns), more)
                merged.set([b.add(count, more), *state])
        count, *state = merged.get()
        if only_merges:
            return cells.store_counted(target, columns, state, count)
        if not holds_changes:
            return cells.write_result(target, state, count, fill, plan.ddof)
        with b.if_then(b.not_(cells.is_untouched(state))):
            cells.write_target(target, cells.merge(cells.read_target(target), count, state, count))

    @emits(types.void)
    def settle_run(b: Builder, job: Value, target: Value, run: Value, fill: Value) -> None:
        plan = Fields(b, Settle, job)

        def step(lanes: int, column: Value) -> None:
            cells = Columns(b, recipe, lanes, column, plan.column_step)
            if not recipe.onto or holds_changes:
                return finish(cells, plan, target, run, fill)
            with b.if_else(cells.compare("!=", plan.begins, 0)) as (begins, finishes):
                with begins:
                    cells.store(run, plan.columns, cells.read_target(target))
                with finishes:
                    finish(cells, plan, target, run, fill)

        emit_sweep(b, plan.columns, recipe.working, step)

    return settle_run


@job_kernel
def settle(*constants: int | str) -> Function:
    """Finish the states into the target, or begin them from it. A unit is a run.

    The last constant says whether it only merges the shares, into a target that holds states.
    """
    settle_run = _run_settler(Recipe.of(constants[:-1]), bool(constants[-1]))

    def run(plan: Settle, target: Raw, states: Raw, fill: Raw, start: int, stop: int) -> int:
        inner = plan.inner
        for outer in range(start // inner.size, -(-stop // inner.size)):
            to = target + plan.target_low + offset_of(plan.in_target, outer)
            at, done = states + offset_of(plan.in_states, outer), outer * inner.size
            for run in range(max(start - done, 0), min(stop - done, inner.size)):
                settle_run(plan, to + run * inner.target, at + run * inner.source, fill)
        return NO_FAULT

    return run
