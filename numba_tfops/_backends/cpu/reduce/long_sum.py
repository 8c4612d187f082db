"""The stream engine's kernels for a float32 sum that may have to go on in float64.

Keeping a count and a float64 for every cell would slow every such sum. So `tally` first finds out
whether any row takes too many updates:

    for index in indices:
        counts[bucket(index)] += 1
    crowded = counts.max() > NARROW_SUM_UPDATES

Where there are many rows they share buckets, so that the counts stay in cache. That can raise a
false alarm, which costs time but changes no result. Where one thread adds narrow rows, that pass
would cost as much as the sum, so `absorb_in_order` counts as it adds.

After an alarm, states that fit the cache keep both sums. For others, `stream_long` does:

    for row, update in zip(indices, updates):
        counts[row] += 1
        if counts[row] <= NARROW_SUM_UPDATES:
            result[row] += update
        else:
            wide.setdefault(row, result[row].astype(float64))[...] += update
    for row in wide:
        result[row] = wide[row]

It sorts each block into those two kinds without a branch, which skewed indices would mispredict.
"""

from typing import Annotated, NamedTuple

from numba import types

from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._reductions.arithmetic import like
from numba_tfops._reductions.casts import F32, F64
from numba_tfops._reductions.record import NARROW_SUM_UPDATES

from ..indices.locate import (
    DROPPED,
    MAX_AHEAD,
    MAX_BLOCK,
    SHORT_BLOCK,
    Locator,
    locate_block,
    new_offsets,
)
from ..language.intrinsics import (
    I32,
    I64,
    WORD,
    Builder,
    Value,
    atomic,
    call,
    choose,
    emits,
    prefetch,
)
from ..language.memory import (
    integer_loader,
    integer_storer,
    load_word,
    store_word,
)
from ..language.tables import Operands, Raw, Table, Words, job_kernel
from ..language.vectors import emit_elements, emit_put
from ..runtime.compiler import Callee, Function
from ..runtime.machine import LINE
from .absorb import TALLY_BYTES, Stream
from .parts import Part, keep_owned

_load, _store = integer_loader(TALLY_BYTES), integer_storer(TALLY_BYTES)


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

    def run(plan: Tally, tables: Raw, indices: Operands, start: int, stop: int) -> int:
        rows, mask, shift = new_offsets(), plan.buckets - 1, plan.shift
        for share in range(start, stop):
            counts, most = tables + share * plan.buckets * TALLY_BYTES, 0
            for bucket in range(plan.buckets):
                _store(counts + bucket * TALLY_BYTES, 0)
            first = plan.tuples * share // plan.shares
            end = plan.tuples * (share + 1) // plan.shares
            while first < end and most <= NARROW_SUM_UPDATES:
                size = min(SHORT_BLOCK, end - first)
                dropped = locate_block(plan.locator, indices, first, size, rows)[0]
                for at in range(size if dropped else 0):  # count those in all the buckets in turn
                    rows[at] = choose(rows[at] == DROPPED, first + at & mask, rows[at])
                for at in range(size):
                    bucket = _hashed(rows[at]) >> shift if shift else rows[at]
                    place = counts + bucket * TALLY_BYTES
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
        size, most = plan.buckets * TALLY_BYTES, 0
        for share in range(1, plan.shares):
            for at in range(0, size, TALLY_BYTES):
                _store(tables + at, _load(tables + at) + _load(tables + share * size + at))
        for at in range(0, size, TALLY_BYTES):
            most = max(most, _load(tables + at))
        crowded[0] = most > NARROW_SUM_UPDATES
        return NO_FAULT

    return run


COUNT_BYTES = 4
# A long row's count is replaced by FIRST_SLOT plus the number of its slot among the float64 sums.
# A slot starts with a line that holds the row's offset, and the slot that its thread took before.
FIRST_SLOT, NO_SLOT = NARROW_SUM_UPDATES + 1, -1
_LIST = MAX_BLOCK + MAX_AHEAD
_AHEAD = 16
_load_count, _store_count = integer_loader(COUNT_BYTES), integer_storer(COUNT_BYTES)
_add = atomic("add")


class LongStream(NamedTuple):
    wide_absorber: Callee
    row_bytes: int
    slots: int
    slot_bytes: int
    rows: Locator  # which gives row numbers
    stream: Stream  # for the absorbers


@emits(types.void)
def _widen(b: Builder, total: Value, value: Value) -> None:
    narrow = emit_elements(b, value, "float32", 1)
    emit_put(b, total, "float64", b.fpext(narrow, like(narrow, F64)))


@emits(types.void)
def _narrow(b: Builder, to: Value, total: Value) -> None:
    wide = emit_elements(b, total, "float64", 1)
    emit_put(b, to, "float32", b.fptrunc(wide, like(wide, F32)))


@job_kernel
def stream_long() -> Function:
    """A unit is a part. `wide`, `counts` and the number of slots `taken` start as zeros."""

    def run(
        plan: LongStream,
        target: Raw,
        wide: Raw,
        counts: Raw,
        taken: Raw,
        updates: Raw,
        parts: Table[Part],
        indices: Operands,
        start: int,
        stop: int,
        lists: Annotated[Words, 4 * WORD * _LIST],
    ) -> int:
        rows, positions, given = new_offsets(), new_offsets(), plan.stream
        early, early_positions = lists, lists[_LIST:]
        late, late_positions = lists[2 * _LIST :], lists[3 * _LIST :]
        columns = given.updates.columns
        for number in range(start, stop):
            part, newest = parts[number], NO_SLOT
            for first in range(0, given.tuples if part.columns else 0, given.block):
                size = min(given.block, given.tuples - first)
                fault = locate_block(plan.rows, indices, first, size, rows)[1]
                if fault != NO_FAULT:
                    return fault
                size, ready = keep_owned(part, rows, positions, size), newest
                earlies = lates = 0
                for at in range(size):
                    prefetch(counts + rows[at + _AHEAD] * COUNT_BYTES)
                    offset, place = rows[at] * plan.row_bytes, counts + rows[at] * COUNT_BYTES
                    count = _load_count(place)
                    if count == NARROW_SUM_UPDATES:
                        count = FIRST_SLOT + _add(taken, 1)
                        if count >= FIRST_SLOT + plan.slots:
                            return first  # only if another thread is changing the indices
                        slot = (count - FIRST_SLOT) * plan.slot_bytes
                        store_word(wide + slot, offset)
                        store_word(wide + slot + WORD, newest)
                        newest = slot
                    is_early = count < NARROW_SUM_UPDATES
                    _store_count(place, count + is_early)
                    early[earlies], early_positions[earlies] = offset, positions[at]
                    late[lates] = (count - FIRST_SLOT) * plan.slot_bytes + LINE
                    late_positions[lates] = positions[at]
                    earlies += is_early
                    lates += 1 - is_early
                block = updates + first * given.updates.step
                listed = early, early_positions, early_positions, first, earlies, columns
                call(given.absorber, (given, target, block, 0, *listed))
                slot = newest
                while slot != ready:
                    row = target + load_word(wide + slot)
                    for column in range(columns):
                        _widen(wide + slot + LINE + 8 * column, row + 4 * column)
                    slot = load_word(wide + slot + WORD)
                listed = late, late_positions, late_positions, first, lates, columns
                call(plan.wide_absorber, (given, wide, block, 0, *listed))
            while newest != NO_SLOT:
                row = target + load_word(wide + newest)
                for column in range(columns):
                    _narrow(row + 4 * column, wide + newest + LINE + 8 * column)
                newest = load_word(wide + newest + WORD)
        return NO_FAULT

    return run
