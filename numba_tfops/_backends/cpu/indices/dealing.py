"""A stable counting sort on every thread, which makes complete segments. As a plain loop:

    for position, row in enumerate(rows):
        dealt[cursors[row]] = position  # or its value
        cursors[row] += 1

Each share of the positions has cursors of its own. The indices are read once, into 32-bit keys.
"""

from typing import NamedTuple

from numba_tfops._codegen.conventions import NO_FAULT

from ..language.intrinsics import WORD, choose, prefetch, stay_rolled
from ..language.memory import integer_loader, integer_storer
from ..language.tables import Operands, Raw, Words, address, job_kernel
from ..runtime.compiler import Function, helper
from .locate import DROPPED, SHORT_BLOCK, Locator, locate_block, new_offsets
from .segments import SEGMENTS, SHUFFLED, STARTS

KEY_BYTES = 4
POSITIONS = 0  # as the size of what is dealt
_AHEAD = 16
_load_key, _store_key = integer_loader(KEY_BYTES), integer_storer(KEY_BYTES)


class Deal(NamedTuple):
    tuples: int
    shares: int
    rows: int  # this is also the key of a tuple that is dropped
    cursors: int  # for each share
    step: int  # between the values
    deals_positions: int
    beyond: int  # the bytes past a cursor that are prefetched
    drops: int  # whether a tuple is dropped when its source is
    locator: Locator  # which gives row numbers
    sources: Locator


@helper
def _bounds(plan: Deal, share: int) -> tuple[int, int]:
    return plan.tuples * share // plan.shares, plan.tuples * (share + 1) // plan.shares


@job_kernel
def count_rows() -> Function:
    """Note each tuple's key, and count them in the cursors. A unit is a share."""

    def run(
        plan: Deal,
        cursors: Words,
        keys: Raw,
        sources: Operands,
        indices: Operands,
        start: int,
        stop: int,
    ) -> int:
        rows, taken, nowhere = new_offsets(), new_offsets(), plan.rows
        for share in range(start, stop):
            counts, (begin, end) = cursors[share * plan.cursors :], _bounds(plan, share)
            for row in range(nowhere + 1):
                counts[row] = 0
            for first in range(begin, end, SHORT_BLOCK):
                size = min(SHORT_BLOCK, end - first)
                dropped, fault = locate_block(plan.locator, indices, first, size, rows)
                if fault != NO_FAULT:
                    return fault
                misses = plan.drops and locate_block(plan.sources, sources, first, size, taken)[0]
                for at in range(size if dropped or misses else 0):
                    is_dropped = rows[at] == DROPPED or (misses and taken[at] == DROPPED)
                    rows[at] = choose(is_dropped, nowhere, rows[at])
                for at in range(size):
                    stay_rolled()
                    prefetch(address(counts[rows[at + 2 * _AHEAD] :]))
                    row = rows[at]
                    _store_key(keys + KEY_BYTES * (first + at), row)
                    counts[row] += 1
        return NO_FAULT

    return run


@job_kernel
def start_rows() -> Function:
    """Turn the counts into cursors, and note where each segment starts. It is a single unit."""

    def run(plan: Deal, groups: Words, cursors: Words, start: int, stop: int) -> int:
        groups[SEGMENTS], groups[SHUFFLED], end = plan.rows, plan.deals_positions, 0
        for row in range(plan.rows + 1):
            groups[STARTS + row] = end
            for at in range(row, plan.shares * plan.cursors, plan.cursors):
                stay_rolled()
                cursors[at], end = end, end + cursors[at]
        return NO_FAULT

    return run


@job_kernel
def deal(value_size: int) -> Function:
    """Deal out the positions, or values of this size. A unit is a share."""
    size = value_size or WORD
    load, store = integer_loader(size), integer_storer(size)

    def run(
        plan: Deal, dealt: Raw, cursors: Words, keys: Raw, values: Raw, start: int, stop: int
    ) -> int:
        step, soon = plan.step, dealt + plan.beyond
        for share in range(start, stop):
            own, (begin, end) = cursors[share * plan.cursors :], _bounds(plan, share)
            for position in range(begin, end):
                key = keys + KEY_BYTES * position
                if position + 2 * _AHEAD < end:
                    prefetch(address(own[_load_key(key + 2 * _AHEAD * KEY_BYTES) :]))
                    prefetch(soon + size * own[_load_key(key + _AHEAD * KEY_BYTES)])
                row = _load_key(key)
                to = own[row]
                own[row] = to + 1
                store(dealt + size * to, load(values + position * step) if value_size else position)
        return NO_FAULT

    return run
