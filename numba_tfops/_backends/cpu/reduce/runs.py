"""The grouped engine's kernel for narrow updates that come in order. As a plain loop:

    for row in rows:
        result[row] = reduce(updates[starts[row] : starts[row + 1]])

Each step of a sum must wait for the one before, which leaves a core three quarters idle. So long
segments are folded several at a time, each in a *way* of its own. A short one costs most where it
ends, since that branch cannot be predicted. So short sums are padded with zeros to a common length.
"""

from typing import NamedTuple

from numba import types

from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._reductions.arithmetic import Value
from numba_tfops._reductions.record import NARROW_SUM_UPDATES, Recipe

from ..indices.segments import STARTS, first_from
from ..language.intrinsics import I64, WORD, Builder, emit_choose, emit_loop, emit_prefetch, emits
from ..language.tables import Fields, Mutable, Raw, Table, Words, address, job_kernel, stack
from ..runtime.compiler import Function, helper
from .cells import Carried, Columns, piece_offsets, run_bytes
from .grouped import Grouped, segments_of

WAYS = 4
SHORT = 48  # the processor overlaps shorter segments by itself
PADDED_TO = 8  # updates. Fewer leave more ends to mispredict, and more waste steps.
READ_AHEAD = 128  # updates
_Strided = tuple[Raw, int]  # an address and a step
_Rest = tuple[Raw, int]  # the fill and `ddof`


class Runs(NamedTuple):
    shortest: int  # of the segments that this job does
    longest: int
    row_step: int  # in the target
    shares: int  # of the entries
    grouped: Grouped


class Way(Mutable):
    """A segment that is being folded."""

    updates: int  # the address of its next one
    position: int
    count: int  # of those so far
    left: int  # 0 if the way is idle
    target: int


def _folders(recipe: Recipe, columns: int) -> tuple[Function, Function, Function, Function]:
    """What folds a whole segment; and what begins, advances and ends those in the ways."""
    state_bytes = run_bytes(recipe, columns)
    # Padding would change a target's -0 to +0, and any count that the steps keep.
    would_show = recipe.onto or recipe.counts_cells or recipe.long
    stride = PADDED_TO if recipe.reduction.ignores_zeros and not would_show else 1

    def cells_of(b: Builder) -> Columns:
        return Columns(b, recipe, columns, I64(0))

    def start(cells: Columns, to: Value) -> list[Value]:
        return cells.read_target(to) if recipe.onto else cells.start()

    def finish(cells: Columns, state: list[Value], to: Value, count: Value, rest: Value) -> None:
        if recipe.in_blocks:
            return cells.store_counted(to, I64(columns), state, count)
        cells.write_result(to, state, count, *(cells.b.extract_value(rest, at) for at in range(2)))

    @emits(types.void)
    def fold_whole(b: Builder, to: Value, segment: Value, step: Value, rest: Value) -> None:
        updates, first, length, zeros = (b.extract_value(segment, x) for x in range(4))
        cells = cells_of(b)
        state = Carried(b, start(cells, to))
        emit_prefetch(b, b.add(updates, b.mul(step, I64(4 * READ_AHEAD))))
        with emit_loop(b, I64(0), length, stride) as turn:
            for at in (b.add(turn, I64(number)) for number in range(stride)):
                update = b.add(updates, b.mul(at, step))
                if stride > 1:
                    update = emit_choose(b, b.icmp_signed("<", at, length), update, zeros)
                value = cells.read_update(update, update)
                state.set(cells.step(state.get(), at, value, b.add(first, at)))
        finish(cells, state.get(), to, length, rest)

    @emits(types.void)
    def begin(b: Builder, state: Value, to: Value) -> None:
        cells = cells_of(b)
        cells.store(state, I64(columns), start(cells, to))

    @emits(types.void)
    def advance(b: Builder, ways: Value, states: Value, step: Value, length: Value) -> None:
        cells, size = cells_of(b), WORD * len(Way.__annotations__)
        fields = [Fields(b, Way, b.add(ways, I64(at * size))) for at in range(WAYS)]
        firsts = [(way.updates, way.position, way.count) for way in fields]
        places = [b.add(states, I64(at * state_bytes)) for at in range(WAYS)]
        carried = [Carried(b, cells.load(place, I64(columns))) for place in places]
        with emit_loop(b, I64(0), length) as at:
            for state, (updates, position, count) in zip(carried, firsts, strict=True):
                update = b.add(updates, b.mul(at, step))
                emit_prefetch(b, b.add(update, b.mul(step, I64(READ_AHEAD))))
                value = cells.read_update(update, update)
                state.set(cells.step(state.get(), b.add(count, at), value, b.add(position, at)))
        for state, place in zip(carried, places, strict=True):
            cells.store(place, I64(columns), state.get())

    @emits(types.void)
    def end(b: Builder, state: Value, to: Value, count: Value, rest: Value) -> None:
        cells = cells_of(b)
        finish(cells, cells.load(state, I64(columns)), to, count, rest)

    return fold_whole, begin, advance, end


@job_kernel
def fold_runs(columns: int, *constants: int | str) -> Function:
    """A unit is a share, and does the segments that start there. They are complete."""
    recipe = Recipe.of(constants)
    fold_whole, begin, advance, end = _folders(recipe, columns)
    state_bytes = run_bytes(recipe, columns)
    only_long = recipe.long and not recipe.in_blocks
    new_zeros = stack(Words, 2 * columns)
    new_ways = stack(Table[Way], WAYS)
    new_states = stack(Words, WAYS * state_bytes // WORD + 1)

    @helper
    def fold_short(
        starts: Words, first: int, last: int, rows: _Strided, updates: _Strided, rest: _Rest
    ) -> int:
        """Fold segments up to one that is not short, and give its number."""
        zeros, position = new_zeros(), starts[first]
        for word in range(2 * columns):
            zeros[word] = 0
        for segment in range(first, last):
            length = starts[segment + 1] - position
            if length >= SHORT:
                return segment
            whole = updates[0] + position * updates[1], position, length, address(zeros)
            fold_whole(rows[0] + segment * rows[1], whole, updates[1], rest)
            position += length
        return last

    @helper
    def free_a_way(ways: Table[Way], states: Raw, step: int, rest: _Rest) -> int:
        """Go on until a segment ends, and give the number of ways that are still busy."""
        length, soonest, busy = NO_FAULT, 0, 0
        for number in range(WAYS):
            if 0 < ways[number].left < length:
                length, soonest = ways[number].left, number
        for number in range(WAYS):
            if not ways[number].left:  # it repeats another's reads, which costs no time
                ways[number].updates, ways[number].count = ways[soonest].updates, 1 << 40
        advance(address(ways), states, step, length)
        for number in range(WAYS):
            way = ways[number]
            if way.left:
                way.updates, way.position = way.updates + length * step, way.position + length
                way.count, way.left = way.count + length, way.left - length
                busy += way.left > 0
                if not way.left:
                    end(states + number * state_bytes, way.target, way.count, rest)
        return busy

    def run(
        plan: Runs, target: Raw, updates: Raw, groups: Words, fill: Raw, start: int, stop: int
    ) -> int:
        given, entries, rest = plan.grouped.updates, plan.grouped.tuples, (fill, plan.grouped.ddof)
        starts, ways, states = groups[STARTS:], new_ways(), new_states()
        start, stop = entries * start // plan.shares, entries * stop // plan.shares
        first, last = segments_of(plan.grouped, groups, start, stop)
        step, row_step, shortest, longest = given.step, plan.row_step, plan.shortest, plan.longest
        for number in range(WAYS):
            ways[number].left = 0
        for word in range(WAYS * state_bytes // WORD + 1):  # a stray subnormal would be slow
            states[word] = 0
        busy = piece = 0
        segment, to, values = first, target, updates
        while first < last:
            while busy < WAYS and piece < given.pieces:
                if only_long:  # skip those that end too soon to be long
                    after = starts[segment] + NARROW_SUM_UPDATES + 1
                    segment += first_from(starts[segment + 1 :], last - segment, after)
                else:
                    segment = fold_short(
                        starts, segment, last, (to, row_step), (values, step), rest
                    )
                if segment < last:
                    position = starts[segment]
                    length, row = starts[segment + 1] - position, to + segment * row_step
                    if shortest <= length <= longest:
                        number = 0
                        while ways[number].left:
                            number += 1
                        way, busy = ways[number], busy + 1
                        way.updates, way.position = values + position * step, position
                        way.count, way.left, way.target = 0, length, row
                        begin(address(states) + number * state_bytes, row)
                    segment += 1
                if segment == last:
                    segment, piece = first, piece + 1
                    in_target, in_updates, _, _ = piece_offsets(given, piece % given.pieces)
                    to, values = target + in_target, updates + in_updates
            if not busy:
                break
            busy = free_a_way(ways, address(states), step, rest)
        return NO_FAULT

    return run
