"""Kernels that read indices. They are the only ones compiled per depth and index dtype."""

from typing import Any

from ..tuning import BLOCK, unroll
from .addressing import bounds_type, resolver, steps_type, walker
from .intrinsics import (
    INT,
    INT32S,
    INTS,
    Kernel,
    atomic,
    first_item,
    kernel,
    least,
    loader,
    registers,
    storer,
    words,
)
from .moving import PATTERN, pattern_reader

lower = atomic("min", INT)


def gather(rank: int, depth: int, index: str, wraps: bool, unit: int) -> Kernel:
    """Walk the result in units. With `checks`, a bad index sets `fault` to 0."""
    walk, resolve, turns = walker(rank), resolver(depth, index, wraps), unroll(unit)
    read, write, fill_at = loader(unit), storer(unit), pattern_reader(unit)
    new_data, new_ints = registers(words(unit), turns), registers(INT, turns)

    @kernel(steps=steps_type(rank), bounds=bounds_type(depth), fill=PATTERN, fault=INTS)
    def run(
        result: int,
        params: int,
        indices: int,
        count: int,
        steps: Any,
        bounds: Any,
        fill: Any,
        checks: int,
        fault: Any,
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

    @kernel(
        keys=INT32S, entries=INTS, steps=steps_type(rank), bounds=bounds_type(depth), fault=INTS
    )
    def run(
        keys: Any,
        entries: Any,
        form: int,
        shift: int,
        indices: int,
        count: int,
        rows: int,
        steps: Any,
        bounds: Any,
        checks: int,
        fault: Any,
    ) -> None:
        position = first_item(1)
        if position >= count:
            return
        row, valid = resolve(indices + walk(position, steps)[0], bounds)
        if not valid:
            row = rows
            if checks and position < fault[0]:
                lower(fault, 0, position)
        if form == 4:
            keys[position] = row
        elif form == 8:
            entries[position] = row << shift | position

    return run
