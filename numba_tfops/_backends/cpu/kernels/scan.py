"""Reduce in the order given: keep a state for every cell, and then finish them all."""

from collections.abc import Sequence
from typing import NamedTuple

from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._core.recipes import Recipe
from numba_tfops._core.views import Axis

from ..language.cells import cells
from ..language.intrinsics import WORD, call, choose, prefetch, stay_rolled, within
from ..language.memory import integer_loader, load_word, prefetch_row, store_word
from ..language.tables import Raw, Table, Words, job_kernel, kernel
from ..language.vectors import sweep
from ..runtime.compiler import Callee, Function, helper
from ..runtime.machine import LINE
from .locate import DROPPED, READ_AHEAD, Locator, locate_block, new_offsets, offset_of
from .parts import Part, keep_owned
from .updates import Piece, Updates


class Scan(NamedTuple):
    """The states stand in the target's place."""

    absorber: Callee
    tuples: int
    block: int
    first_position: int
    together: int  # the pieces that one unit does
    shares: int  # of the tuples, each with states of its own
    share_bytes: int
    parts: int  # for each share
    run_bytes: int
    ahead: int  # updates between a prefetch and its use; 0 if the states are in cache
    direct: int  # the bytes in an index if they serve as they are, negated to go backwards; or 0
    read_ahead: int  # the bytes from an update to one that is prefetched
    lines: Piece  # that such an absorber does for each index
    updates: Updates
    locator: Locator


class Settle(NamedTuple):
    columns: int
    shares: int
    share_bytes: int
    ddof: int
    begins: int  # whether to start the states from the target, rather than finish them
    inner: Axis  # the last of the axes that lead to each run, in the target and in the states
    in_target: Sequence[Axis]  # the others
    in_states: Sequence[Axis]


def _run_sweep(step: Function, recipe: Recipe, single: bool) -> Function:
    if not single:
        return sweep(step, recipe.working, (LINE, 16))
    only = step(1)
    return helper(lambda arguments, columns: only(arguments, 0))


def _absorber(recipe: Recipe, single: bool) -> Function:
    """`absorb(run, columns, values, weights, position)`, which takes one update into a run."""
    counts = recipe.counts_rows
    skips = recipe.counts or recipe.combiner.state != "Value"  # else the test costs as much

    def absorbing_step(lanes: int) -> Function:
        _, load, store, step, *_ = cells(recipe, lanes)

        @helper
        def absorb_at(update: tuple[Raw, int, int, Raw, Raw, int], column: int) -> None:
            run, columns, count, values, weights, position = update
            state = step(load(run, columns, column), count, values, weights, column, position)
            store(run, columns, column, state)

        return absorb_at

    absorb_run, one = _run_sweep(absorbing_step, recipe, single), cells(recipe, 1)
    load_one, is_settled = one.load, one.is_settled

    @helper
    def absorb(run: Raw, columns: int, values: Raw, weights: Raw, position: int) -> None:
        count = load_word(run) if counts else 0
        if single and skips and is_settled(load_one(run, 1, 0), count, values):
            return
        absorb_run((run, columns, count, values, weights, position), columns)
        if counts:
            store_word(run, count + 1)

    return absorb


@kernel
def absorb_directly(together: int, far: bool, *constants: int | str) -> Function:
    """For single numbers at signed positions along one axis, some lines of them `together`."""
    absorb_one = _absorber(Recipe(*constants), True)  # type: ignore[arg-type]

    def loop_for(load: Function) -> Function:
        @helper
        def loop(plan: Scan, arrays: tuple[Raw, Raw, Raw, Raw], first: int, count: int) -> int:
            (states, values, weights, indices), given, lines = arrays, plan.updates, plan.lines
            size, ahead, step, weight_step = plan.direct, plan.ahead, given.step, given.weight_step
            limit, scale = plan.locator.dims[0].size, plan.locator.dims[0].stride
            for at in range(count):
                if far and at + ahead < count:
                    prefetch(states + load(indices + ahead * size) * scale)
                if together > 1:
                    prefetch(values + at % together * lines.updates + plan.read_ahead)
                index = load(indices)
                if not within(index, limit):
                    return at
                for line in range(together):
                    to, weight = (
                        states + index * scale + line * lines.target,
                        weights + line * lines.weights,
                    )
                    absorb_one(to, 1, values + line * lines.updates, weight, first + at)
                indices, values, weights = indices + size, values + step, weights + weight_step
            return NO_FAULT

        return loop

    narrow, wide = loop_for(integer_loader(4, signed=True)), loop_for(load_word)

    def run(
        plan: Scan, states: Raw, updates: Raw, weights: Raw, indices: Raw, first: int, count: int
    ) -> int:
        if abs(plan.direct) == WORD:
            return wide(plan, (states, updates, weights, indices), first, count)
        return narrow(plan, (states, updates, weights, indices), first, count)

    return run


@kernel
def absorb(single: bool, *constants: int | str) -> Function:
    """Take a block of updates into runs of a `single` column, or of any number."""
    absorb_one = _absorber(Recipe(*constants), single)  # type: ignore[arg-type]

    def run(
        plan: Scan,
        states: Raw,
        updates: Raw,
        weights: Raw,
        offsets: Words,
        positions: Words,
        items: Words,
        first: int,
        count: int,
    ) -> int:
        given, ahead, weight_step = plan.updates, plan.ahead, plan.updates.weight_step
        width = given.columns * given.item
        columns, scale = 1 if single else given.columns, 1 if given.index_size else given.step
        for at in range(min(ahead, count)):
            stay_rolled()
            prefetch(states + offsets[at])
        for at in range(count):
            stay_rolled()
            values, weight = updates + items[at] * scale, weights + positions[at] * weight_step
            if single:
                prefetch(states + offsets[at + ahead])
                prefetch(values + READ_AHEAD)
            elif ahead:
                soon, later = states + offsets[at + ahead], updates + items[at + ahead] * scale
                prefetch_row(soon, plan.run_bytes)
                prefetch_row(later, width)
            absorb_one(states + offsets[at], columns, values, weight, first + positions[at])
        return NO_FAULT

    return run


@helper
def _list(
    plan: Scan,
    part: Part,
    indices: Raw,
    sources: Raw,
    first: int,
    count: int,
    offsets: Words,
    kept: Words,
    located: Words,
) -> tuple[int, int]:
    """Locate a block's states and sources. Gives how many `part` keeps, and any fault."""
    given = plan.updates
    dropped, fault = locate_block(plan.locator, indices, first, count, offsets)
    if given.index_size and fault == NO_FAULT:
        missing, fault = locate_block(given.sources, sources, first, count, located)
        dropped |= missing
        for at in range(count if missing else 0):
            offsets[at] = choose(located[at] == DROPPED, DROPPED, offsets[at])
    if dropped or part.low > 0 or part.high < NO_FAULT:
        count = keep_owned(part, offsets, kept, count)
        for at in range(count if given.index_size else 0):
            located[at] = located[kept[at]]
    return count, fault


@job_kernel
def scan() -> Function:
    """A unit is one part of one share, for some pieces."""

    def run(
        plan: Scan,
        states: Raw,
        updates: Raw,
        sources: Raw,
        weights: Raw,
        indices: Raw,
        parts: Table[Part],
        start: int,
        stop: int,
    ) -> int:
        offsets, kept, every, located = new_offsets(), new_offsets(), new_offsets(), new_offsets()
        given, updates = plan.updates, updates + plan.updates.low
        for at in range(0 if plan.direct else min(plan.block, plan.tuples)):
            every[at] = at
        if plan.direct < 0:
            indices -= (plan.tuples - 1) * plan.direct
            updates -= (plan.tuples - 1) * given.step
        for unit in range(start, stop):
            part, (group, share) = parts[unit % plan.parts], divmod(unit // plan.parts, plan.shares)
            begin, end = (
                plan.tuples * share // plan.shares,
                plan.tuples * (share + 1) // plan.shares,
            )
            for first in range(begin, end if part.columns else 0, plan.block):
                count = min(plan.block, end - first)
                fault, positions, done = NO_FAULT, every, count
                if not plan.direct:
                    done, fault = _list(
                        plan, part, indices, sources, first, count, offsets, kept, located
                    )
                    positions = every if done == count else kept
                items, position = (
                    located if given.index_size else positions,
                    plan.first_position + first,
                )
                piece, last = group * plan.together, min((group + 1) * plan.together, given.pieces)
                while piece < last and fault == NO_FAULT:
                    to = states + share * plan.share_bytes + offset_of(given.in_target, piece)
                    values = updates + offset_of(given.in_updates, piece) + first * given.step
                    factors = (
                        weights + offset_of(given.in_weights, piece) + first * given.weight_step
                    )
                    if plan.direct:
                        entries = indices + first * plan.direct
                        fault = call(
                            plan.absorber, (plan, to, values, factors, entries, position, count)
                        )
                    else:
                        block = offsets, positions, items, position, done
                        call(plan.absorber, (plan, to, values, factors, *block))
                    piece += 1
                if fault != NO_FAULT:
                    return fault + first * (plan.direct != 0)
        return NO_FAULT

    return run


@job_kernel
def settle(*constants: int | str) -> Function:
    """Finish the states, or begin them. A unit is a run."""
    recipe = Recipe(*constants)  # type: ignore[arg-type]
    counts, onto, merges = recipe.counts_rows, recipe.onto, recipe.merges
    holds_changes = recipe.holds_changes

    def settler(lanes: int) -> Function:
        start, load, store, _, _, merge, is_empty, finish = cells(recipe, lanes)

        @helper
        def settle_at(run: tuple[Settle, Raw, Raw, Raw], column: int) -> None:
            plan, target, states, fill = run
            if onto and plan.begins:
                store(states, plan.columns, column, start(target, column))
                return
            state, count = load(states, plan.columns, column), load_word(states) if counts else 0
            for _ in range(1, plan.shares if merges else 0):
                stay_rolled()
                states += plan.share_bytes
                more = load_word(states) if counts else 0
                state = merge(state, count, load(states, plan.columns, column), more)
                count += more
            if holds_changes and not is_empty(state):
                state, count = merge(start(target, column), 0, state, 0), 1
            if count or not onto:  # no other cell is written, since another call may be writing it
                finish(target, column, state, count, fill, plan.ddof)

        return settle_at

    settle_run = _run_sweep(settler, recipe, False)

    def run(plan: Settle, target: Raw, states: Raw, fill: Raw, start: int, stop: int) -> int:
        inner = plan.inner
        for outer in range(start // inner.size, -(-stop // inner.size)):
            to, at = (
                target + offset_of(plan.in_target, outer),
                states + offset_of(plan.in_states, outer),
            )
            done = outer * inner.size
            for run in range(max(start - done, 0), min(stop - done, inner.size)):
                settle_run(
                    (plan, to + run * inner.target, at + run * inner.source, fill), plan.columns
                )
        return NO_FAULT

    return run
