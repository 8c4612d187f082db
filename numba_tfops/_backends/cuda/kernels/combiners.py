"""Combining words: in order within a thread, or atomically in memory."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from numba_tfops._codegen.arithmetic import Value
from numba_tfops._core.combiners import ADD, COMBINERS, NARROW_MEAN_UPDATES
from numba_tfops._core.dtypes import accumulator_of, itemsize_of

from .elements import Numbers, join, split
from .intrinsics import (
    F32,
    F64,
    FLAG,
    I1,
    I32,
    I64,
    INT,
    INTS,
    VOID,
    Builder,
    Function,
    add_atomically,
    emitted,
    floats,
    load,
    pointer,
    record,
    resized,
    store,
    words,
)

_SINGLES = {"float32": 1, "complex64": 2}  # the accumulators made of float32, and of how many


class Reducer(NamedTuple):
    """A fold over words. Its state is an accumulator and, for the arg forms, the winning entry."""

    empty: Function  # ()
    start: Function  # (words)
    step: Function  # (state, words, entry)
    result: Function  # (state), as words
    finish: Function  # (address, state, count, entries, position_mask), which stores the result


@cache
def reducer(op: str, element: str, lanes: int) -> Reducer:
    wide, width = accumulator_of(element), itemsize_of(element) * lanes
    state_type: Any = record(words(itemsize_of(wide) * lanes), INT)
    combiner = COMBINERS[op].step

    @emitted(state_type)
    def empty(b: Builder) -> Value:
        reducing = COMBINERS[op] if COMBINERS[op].identity else ADD  # the others never start empty
        data = reducing.start(np.dtype(wide)).tobytes() * lanes
        return [[I32(int(x)) for x in np.frombuffer(data.ljust(4, b"\0"), np.int32)], I64(-1)]

    @emitted(state_type, words(width))
    def start(b: Builder, data: list[Value]) -> Value:
        return [Numbers(b, wide).encode(Numbers(b, element).decode(data, lanes)), I64(-1)]

    @emitted(state_type, state_type, words(width), INT)
    def step(b: Builder, state: Value, data: list[Value], entry: Value) -> Value:
        numbers, winner = Numbers(b, wide), state[1]
        old, new = numbers.decode(state[0], lanes), Numbers(b, element).decode(data, lanes)
        if COMBINERS[op].finish != "position":
            pairs = zip(old, new, strict=True)
            return [
                numbers.encode([numbers.combine(combiner, numbers.kind, *p) for p in pairs]),
                winner,
            ]
        is_first = b.icmp_signed("<", winner, I64(0))
        wins = b.or_(is_first, numbers.beats(combiner, numbers.kind, *new, *old))
        return [numbers.encode([b.select(wins, *new, *old)]), b.select(wins, entry, winner)]

    def narrowed(b: Builder, state: Value) -> Value:
        return Numbers(b, element).encode(Numbers(b, wide).decode(state[0], lanes))

    @emitted(VOID, INT, state_type, INT, INTS, INT)
    def finish(
        b: Builder, at: Value, state: Value, count: Value, entries: Value, mask: Value
    ) -> None:
        if COMBINERS[op].finish == "position":
            store(b, at, 8, join(b, [b.and_(b.load(b.gep(entries, [state[1]])), mask)]))
            return
        if COMBINERS[op].finish == "divide":
            numbers = Numbers(b, wide)
            divisor = b.sitofp(count, numbers.float_type)
            means = [b.fdiv(total, divisor) for total in numbers.scalars(state[0], lanes)]
            state = [join(b, [numbers.to_bits(mean) for mean in means])]
        store(b, at, width, narrowed(b, state))

    return Reducer(empty, start, step, emitted(words(width), state_type)(narrowed), finish)


@cache
def long_reducer(op: str, element: str) -> Reducer:
    """For a run of any length. `reducer` serves means of up to NARROW_MEAN_UPDATES updates."""
    widens = COMBINERS[op].finish == "divide" and accumulator_of(element) in _SINGLES
    return _widening_mean(element) if widens else reducer(op, element, 1)


def _widening_mean(element: str) -> Reducer:
    """Its state is a float32 sum and a float64 one for each part, and the number of updates.

    The second sum stays -0.0, which changes no addend, until it takes over the first. So each
    waits only for its own additions, and not for the choice between them.
    """
    width, parts = itemsize_of(element), _SINGLES[accumulator_of(element)]
    state_type: Any = record(floats(F32, parts), floats(F64, parts), INT)

    @emitted(state_type, state_type, words(width), INT)
    def step(b: Builder, state: Value, data: list[Value], entry: Value) -> Value:
        values, count = Numbers(b, element).scalars(data, 1), b.add(state[2], I64(1))
        early, late = (b.icmp_signed(side, count, I64(NARROW_MEAN_UPDATES)) for side in "<>")
        singles, doubles = [], []
        for single, double, value in zip(*state[:2], values, strict=True):
            singles.append(b.fadd(single, value))
            addend = b.select(late, value, b.select(early, F32(-0.0), singles[-1]))
            doubles.append(b.fadd(double, b.fpext(addend, F64)))
        return [singles, doubles, count]

    @emitted(VOID, INT, state_type, INT, INTS, INT)
    def finish(
        b: Builder, at: Value, state: Value, count: Value, entries: Value, mask: Value
    ) -> None:
        late, means = b.icmp_signed(">", count, I64(NARROW_MEAN_UPDATES)), []
        for sums in zip(*state[:2], strict=True):
            single, double = (b.fdiv(total, b.sitofp(count, total.type)) for total in sums)
            means.append(
                Numbers(b, element).to_bits(b.select(late, b.fptrunc(double, F32), single))
            )
        store(b, at, width, join(b, means))

    def empty(b: Builder, *ignored: Value) -> Value:
        return [[F32(0.0)] * parts, [F64(-0.0)] * parts, I64(0)]

    # A mean never starts from the target's old value.
    start = emitted(state_type, words(width))(empty)
    return reducer("mean", element, 1)._replace(
        empty=emitted(state_type)(empty), start=start, step=step, finish=finish
    )


@cache
def applier(op: str, element: str, lanes: int) -> Function:
    """`(address, words)`, which combines them into memory, in no order. It tells if all is well.

    "update" is a plain store, and "div" only looks for a zero.
    """
    itemsize = itemsize_of(element)

    @emitted(FLAG, INT, words(itemsize * lanes))
    def apply(b: Builder, address: Value, data: list[Value]) -> Value:
        numbers = Numbers(b, element)
        if op == "update":
            store(b, address, itemsize * lanes, data)
        elif op == "div":
            (divisor,) = numbers.scalars(data, lanes)
            return b.icmp_unsigned("!=", divisor, divisor.type(0))
        elif op in ("add", "sub"):
            values = numbers.scalars(data, lanes)
            negate = numbers.builder.fneg if numbers.kind in "fc" else b.neg
            add_atomically(b, address, values if op == "add" else [negate(x) for x in values])
        else:
            # A stale value is a safe filter: a cell only ever moves one way.
            seen = split(b, load(b, address, itemsize * lanes), itemsize, lanes)
            for lane, new in enumerate(numbers.decode(data, lanes)):
                with b.if_then(
                    b.icmp_unsigned("!=", _merged(numbers, op, seen[lane], new), seen[lane])
                ):
                    _swap_in(b, numbers, op, b.add(address, I64(lane * itemsize)), new)
        return I1(1)

    return apply


def _merged(numbers: Numbers, op: str, bits: Value, new: Value) -> Value:
    return numbers.to_bits(numbers.combine(op, numbers.kind, numbers.from_bits(bits), new))


def _swap_in(b: Builder, numbers: Numbers, op: str, address: Value, new: Value) -> None:
    """Compare and swap the bits of the word that holds a cell, until the cell needs no change."""
    word = I64 if numbers.part_width == 8 else I32
    within = b.and_(address, I64(3))
    cell, shift = pointer(b, b.sub(address, within), word), resized(b, b.mul(within, I64(8)), word)
    first, entry = b.load(cell), b.block
    look, swap, done = (b.append_basic_block(name) for name in ("look", "swap", "done"))
    b.branch(look)

    b.position_at_end(look)
    seen = b.phi(word)
    old = b.trunc(b.lshr(seen, shift), ir.IntType(8 * numbers.part_width))
    change = b.shl(b.zext(b.xor(old, _merged(numbers, op, old, new)), word), shift)
    b.cbranch(b.icmp_unsigned("==", change, word(0)), done, swap)

    b.position_at_end(swap)
    outcome = b.cmpxchg(cell, seen, b.xor(seen, change), "monotonic", "monotonic")
    found = b.extract_value(outcome, 0)
    b.cbranch(b.icmp_unsigned("==", found, seen), done, look)
    seen.add_incoming(first, entry)
    seen.add_incoming(found, swap)
    b.position_at_end(done)
