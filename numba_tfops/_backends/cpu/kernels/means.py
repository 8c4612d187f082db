"""Means whose float32 sums continue in float64 after NARROW_MEAN_UPDATES updates.

A run of *sums* is a word that counts its updates, and then a float64 for each column. Until the
count passes the limit, each sum is rounded back to float32. That gives the bits of float32
arithmetic, since rounding twice is harmless to a sum or a quotient from 2 * 24 + 2 bits on.
"""

from functools import cache
from typing import NamedTuple

from llvmlite import ir

from numba_tfops._backends.builder import NO_FAULT
from numba_tfops._core.combiners import COMBINERS, NARROW_MEAN_UPDATES
from numba_tfops._core.dtypes import accumulator_of, itemsize_of

from ..language.intrinsics import WORD, Builder, Value, Vector, call, emits, prefetch, stay_rolled
from ..language.memory import load_word, move, store_word
from ..language.tables import Raw, Words, address, job_kernel, kernel
from ..language.vectors import combiner, emit_splat, loader, storer, sweep
from ..runtime.compiler import Function, helper
from ..runtime.machine import LINE
from .locate import DROPPED, MAX_BLOCK, first_outside, locate_block, new_offsets
from .scatter import ANY_LANES, Scatter, applier


class SumLong(NamedTuple):
    rows: int
    slots: int  # the most rows that can be long
    scatter: Scatter  # into runs of sums, but with a locator that gives row numbers


class SettleLong(NamedTuple):
    columns: int
    listed: int  # whether `rows` gives each slot's row; if not, every row has a slot


def can_widen(op: str, element: str) -> bool:
    """Whether `op` is a mean that starts in float32."""
    return COMBINERS[op].finish == "divide" and accumulator_of(element) == "float32"


@cache
def _conversions(lanes: int) -> tuple[Function, Function]:
    """From float32 to float64, and back."""
    singles, doubles = (ir.VectorType(of, lanes) for of in (ir.FloatType(), ir.DoubleType()))
    return (
        emits(Vector(doubles))(lambda builder, value: builder.fpext(value, doubles)),
        emits(Vector(singles))(lambda builder, value: builder.fptrunc(value, singles)),
    )


@cache
def _adding_step(element: str, lanes: int) -> Function:
    load, load_sums = loader(element, lanes), loader("float64", lanes)
    add, store_sums = combiner("add", "float64", lanes), storer("float64", lanes)
    widen, narrow = _conversions(lanes)
    size, whole_line = itemsize_of(element), 4 * lanes == LINE

    @helper
    def step(rows: tuple[Raw, Raw, Raw, int], at: int) -> None:
        sums, source, next_source, count = rows
        if whole_line:
            prefetch(next_source + at * size)
        total = add(load_sums(sums + WORD * at), widen(load(source + at * size)))
        if count <= NARROW_MEAN_UPDATES:
            stay_rolled()  # also keeps this a branch, so that long sums do not wait for it
            total = widen(narrow(total))
        store_sums(sums + WORD * at, total)

    return step


@cache
def sums_adder(element: str, lanes: int) -> Function:
    """`add(sums, source, words, next_sums, next_source)`, for one column or for ANY_LANES."""
    if lanes == ANY_LANES:
        add_row = sweep(lambda lanes: _adding_step(element, lanes), element)
    else:
        step = _adding_step(element, lanes)
        add_row = helper(lambda rows, columns: step(rows, 0))

    @helper
    def add(sums: Raw, source: Raw, words: int, next_sums: Raw, next_source: Raw) -> None:
        prefetch(next_sums)
        count = load_word(sums) + 1
        store_word(sums, count)
        add_row((sums + WORD, source, next_source, count), words - 1)

    return add


@cache
def sums_divider(element: str) -> Function:
    """`run((target, sums), columns)`: store the means of a run of sums."""
    size = itemsize_of(element)

    def step(lanes: int) -> Function:
        load, store = loader("float64", lanes), storer(element, lanes)
        narrow = _conversions(lanes)[1]

        @emits(Vector(ir.VectorType(ir.DoubleType(), lanes)))
        def divide(builder: Builder, sums: Value, count: Value) -> Value:
            divisor = emit_splat(builder, builder.sitofp(count, ir.DoubleType()), lanes)
            return builder.fdiv(sums, divisor)

        @helper
        def divide_at(rows: tuple[Raw, Raw], at: int) -> None:
            target, sums = rows
            means = divide(load(sums + WORD * (1 + at)), load_word(sums))
            store(target + at * size, narrow(means))

        return divide_at

    return sweep(step, element)


@kernel
def scatter_means(element: str, lanes: int) -> Function:
    """An applier whose target is runs of sums. A column is a word, and a run is never split."""
    return applier(sums_adder(element, lanes))


@job_kernel
def sum_long() -> Function:
    """Sum anew the rows whose `tally` is past the limit, if there are any. It is a single unit.

    Each gets a slot in `sums` and `rows`; the other slots' rows are DROPPED. `tally` is spoilt.
    """

    def run(
        plan: SumLong,
        sums: Words,
        rows: Words,
        tally: Words,
        updates: Raw,
        indices: Raw,
        start: int,
        stop: int,
    ) -> int:
        scatter, slots = plan.scatter, 0
        for slot in range(plan.slots):
            rows[slot] = DROPPED
        row = first_outside(tally, 0, plan.rows, NARROW_MEAN_UPDATES + 1)
        if row == NO_FAULT:
            return NO_FAULT
        # The slots run out only if another thread changed the indices as they were tallied.
        while row != NO_FAULT and slots < plan.slots:
            rows[slots], tally[row] = row, ~slots
            row = first_outside(tally, row + 1, plan.rows, NARROW_MEAN_UPDATES + 1)
            slots += 1
        for word in range(slots * scatter.columns):
            sums[word] = 0
        offsets, positions = new_offsets(), new_offsets()
        for first in range(0, scatter.tuples, MAX_BLOCK):
            count, kept = min(MAX_BLOCK, scatter.tuples - first), 0
            locate_block(scatter.locator, indices, first, count, offsets)
            for at in range(count):  # no branch: the next entry overwrites one of a short row
                slot = DROPPED if offsets[at] == DROPPED else ~tally[offsets[at]]
                offsets[kept], positions[kept] = WORD * scatter.columns * slot, first + at
                kept += slot >= 0
            work = scatter, address(sums), updates, offsets, positions, kept, scatter.columns
            call(scatter.applier, work)
        return NO_FAULT

    return run


@job_kernel
def settle_long(element: str) -> Function:
    """Store the means of runs of sums, or the row `fill` for an empty one. A unit is a slot."""
    divide, size = sums_divider(element), itemsize_of(element)

    def run(
        plan: SettleLong, result: Raw, sums: Words, rows: Words, fill: Raw, start: int, stop: int
    ) -> int:
        for slot in range(start, stop):
            row = rows[slot] if plan.listed else slot
            if row == DROPPED:
                break
            to, own = result + row * plan.columns * size, sums[slot * (1 + plan.columns) :]
            if own[0]:
                divide((to, address(own)), plan.columns)
            else:
                move(to, fill, plan.columns * size)
        return NO_FAULT

    return run
