"""Find out whether any row takes too many updates for a float32 sum. As a plain loop:

    for index in indices:
        counts[bucket(index)] += 1
    crowded = counts.max() > NARROW_SUM_UPDATES

Where there are many rows they share buckets, so that the counts stay in cache. That can raise a
false alarm, which costs time but changes no result.
"""

from typing import NamedTuple

from numba import types

from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._core.combiners import NARROW_SUM_UPDATES

from ..language.intrinsics import I32, I64, Builder, Value, choose, emits
from ..language.memory import integer_loader, integer_storer
from ..language.tables import Raw, Words, job_kernel
from ..runtime.compiler import Function
from .locate import DROPPED, SHORT_BLOCK, Locator, locate_block, new_offsets

COUNT_BYTES = 2  # enough, since counting stops within a block of the limit
_load, _store = integer_loader(COUNT_BYTES), integer_storer(COUNT_BYTES)


class Tally(NamedTuple):
    tuples: int
    shares: int  # of the tuples, each with counts of its own
    buckets: int  # a power of two, below 2**31
    shift: int  # from a row's hash to its bucket; 0 if each row has its own
    locator: Locator  # which gives row numbers


@emits(types.int64)
def _hashed(builder: Builder, row: Value) -> Value:
    """The fraction of `row` times the golden ratio, in 32 bits. It spreads any regular pattern."""
    return builder.zext(builder.mul(builder.trunc(row, I32), I32(0x9E3779B1 - 2**32)), I64)


@job_kernel
def tally() -> Function:
    """Count the updates in each bucket, until one is crowded. A unit is a share."""

    def run(plan: Tally, tables: Raw, indices: Raw, start: int, stop: int) -> int:
        rows, mask, shift = new_offsets(), plan.buckets - 1, plan.shift
        for share in range(start, stop):
            counts, most = tables + share * plan.buckets * COUNT_BYTES, 0
            for bucket in range(plan.buckets):
                _store(counts + bucket * COUNT_BYTES, 0)
            first = plan.tuples * share // plan.shares
            end = plan.tuples * (share + 1) // plan.shares
            while first < end and most <= NARROW_SUM_UPDATES:
                size = min(SHORT_BLOCK, end - first)
                dropped = locate_block(plan.locator, indices, first, size, rows)[0]
                for at in range(size if dropped else 0):  # count those in all the buckets in turn
                    rows[at] = choose(rows[at] == DROPPED, first + at & mask, rows[at])
                for at in range(size if shift else 0):
                    rows[at] = _hashed(rows[at]) >> shift
                for at in range(size):
                    place = counts + rows[at] * COUNT_BYTES
                    count = _load(place) + 1
                    _store(place, count)
                    most = max(most, count)
                first += size
        return NO_FAULT

    return run


@job_kernel
def find_crowded() -> Function:
    """Add up the shares' counts, and note whether any is over the limit. It is a single unit."""

    def run(plan: Tally, crowded: Words, tables: Raw, start: int, stop: int) -> int:
        size, most = plan.buckets * COUNT_BYTES, 0
        for share in range(1, plan.shares):
            for at in range(0, size, COUNT_BYTES):
                _store(tables + at, _load(tables + at) + _load(tables + share * size + at))
        for at in range(0, size, COUNT_BYTES):
            most = max(most, _load(tables + at))
        crowded[0] = most > NARROW_SUM_UPDATES
        return NO_FAULT

    return run
