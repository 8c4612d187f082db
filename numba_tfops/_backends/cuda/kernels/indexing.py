"""Kernels that read indices. They are the only ones compiled per depth and index dtype."""

from typing import Annotated, Any, TypeAlias

from numba import cuda

from numba_tfops._reductions.arithmetic import Value

from ..tuning import BLOCK, unroll
from .addressing import Divisor, bounds_type, divide, resolver, steps_type, walker
from .intrinsics import (
    FLAG,
    I1,
    I64,
    INT,
    INTS,
    VOID,
    Builder,
    Int32s,
    Ints,
    Kernel,
    atomic,
    emitted,
    first_item,
    least,
    loader,
    record,
    registers,
    storer,
    words,
)
from .moving import Pattern, pattern_reader
from .searching import first_at_least

lower = atomic("min", INT)
# A `queue.Gate`: its word and its check's number, which is 0 if there is no gate.
GATE = record(INTS, INT)
Gate: TypeAlias = Annotated[Any, GATE]


@emitted(VOID, GATE)
def close(b: Builder, gate: list[Value]) -> None:
    word, number = gate
    with b.if_then(b.icmp_signed("!=", number, I64(0))):
        b.store(number, word)


@emitted(FLAG, GATE)
def is_closed(b: Builder, gate: list[Value]) -> Value:
    (word, number), before = gate, b.block
    with b.if_then(b.icmp_signed("!=", number, I64(0))):
        holds_number, looking = b.icmp_signed("==", b.load(word), number), b.block
    result = b.phi(I1)
    result.add_incoming(I1(0), before)
    result.add_incoming(holds_number, looking)
    return result


def gather(rank: int, depth: int, index: str, wraps: bool, unit: int) -> Kernel:
    """Walk the result in units. With `checks`, a bad index sets `fault` to 0."""
    walk, resolve, turns = walker(rank), resolver(depth, index, wraps), unroll(unit)
    read, write, fill_at = loader(unit), storer(unit), pattern_reader(unit)
    new_data, new_ints = registers(words(unit), turns), registers(INT, turns)

    @cuda.jit(launch_bounds=BLOCK)
    def run(
        result: int,
        params: int,
        indices: int,
        count: int,
        steps: Annotated[Any, steps_type(rank)],
        bounds: Annotated[Any, bounds_type(depth)],
        fill: Pattern,
        checks: int,
        fault: Ints,
    ) -> None:
        first, data, valid = first_item(turns), new_data(), new_ints()
        for turn in range(turns):
            at, column = walk(least(first + turn * BLOCK, count - 1), steps)
            row, valid[turn] = resolve(indices + at, bounds)
            data[turn] = read(params + row + column)
        for turn in range(turns):
            offset = (first + turn * BLOCK) * unit
            if offset < count * unit:
                write(result + offset, data[turn] if valid[turn] else fill_at(fill, offset))
                if checks and not valid[turn]:
                    fault[0] = 0

    return run


def locate(rank: int, depth: int, index: str, wraps: bool) -> Kernel:
    """Turn index tuples into row numbers, with `rows` for a bad one.

    `form` says what is stored: nothing (0), the row as an int32 (4), or an int64 entry with the
    row above `shift` bits of position (8). With `checks`, `fault` takes the first bad position.
    """
    walk, resolve = walker(rank), resolver(depth, index, wraps)

    @cuda.jit(launch_bounds=BLOCK)
    def run(
        keys: Int32s,
        entries: Ints,
        form: int,
        shift: int,
        indices: int,
        count: int,
        rows: int,
        steps: Annotated[Any, steps_type(rank)],
        bounds: Annotated[Any, bounds_type(depth)],
        checks: int,
        fault: Ints,
        gate: Gate,
    ) -> None:
        position = first_item(1)
        if position >= count:
            return
        row, valid = resolve(indices + walk(position, steps)[0], bounds)
        if not valid:
            row = rows
            close(gate)
            if checks and position < fault[0]:
                lower(fault, 0, position)
        if form == 4:
            keys[position] = row
        elif form == 8:
            entries[position] = row << shift | position

    return run


def label() -> Kernel:
    """Give `labelled` positions their segments, or -1. `fault` takes the first bad offset."""

    @cuda.jit(launch_bounds=BLOCK)
    def run(
        labels: Ints,
        labelled: int,
        offsets: Ints,
        count: int,
        offset_count: int,
        fault: Ints,
        gate: Gate,
    ) -> None:
        at = first_item(1)
        if at < offset_count and not (offsets[at - 1] if at else 0) <= offsets[at] <= count:
            close(gate)
            lower(fault, 0, at)
        if at < labelled:
            passed = first_at_least(offsets, offset_count, at + 1)
            labels[at] = passed - 1 if passed < offset_count else -1

    return run


def count_up() -> Kernel:
    @cuda.jit(launch_bounds=BLOCK)
    def run(numbers: Ints, count: int) -> None:
        at = first_item(1)
        if at < count:
            numbers[at] = at

    return run


def unravel() -> Kernel:
    """Each entry's coordinate on an axis of `size`, whose step is `inner` positions."""

    @cuda.jit(launch_bounds=BLOCK)
    def run(
        result: Ints, count: int, entries: Ints, shift: int, inner: Divisor, size: Divisor
    ) -> None:
        at = first_item(1)
        if at < count:
            result[at] = divide(divide(entries[at] & (1 << shift) - 1, inner)[0], size)[1]

    return run
