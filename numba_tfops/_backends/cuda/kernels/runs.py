"""A *run* is one row's entries. These kernels list the runs, by the team that each is worth.

A listed run is three words: its first entry, its end, and its row.
"""

from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

from numba import cuda
from numba.cuda import cgutils

from numba_tfops._reductions.arithmetic import Value

from ..tuning import BLOCK, SHUFFLED
from .intrinsics import (
    I64,
    INT,
    INT32,
    INTS,
    Builder,
    Ints,
    Kernel,
    atomic,
    emitted,
    first_item,
    ints,
    record,
    shared,
    sync_block,
    thread_index,
)

# The sorted entries, the bits of their positions, the totals, and one list of runs.
GROUPING = record(INTS, INT, INTS, INTS)
Grouping: TypeAlias = Annotated[Any, GROUPING]
# The entries, and masks for an entry's number and for its position. Both are 0 if none was moved.
ORDER = record(INTS, INT, INT)
add, add32 = atomic("add", INT), atomic("add", INT32)


def word(b: Builder, words: Value, at: Value) -> Value:
    return b.load(b.gep(words, [at]))


@emitted(ORDER, GROUPING)
def order_of(b: Builder, grouping: list[Value]) -> Value:
    entries, shift, totals, _ = grouping
    every = b.sub(I64(0), word(b, totals, I64(SHUFFLED)))
    return [entries, every, b.and_(every, b.sub(b.shl(I64(1), shift), I64(1)))]


def emit_position(b: Builder, order: list[Value], at: Value) -> Value:
    """Without a branch, so that a batch of these loads is in flight together."""
    entries, every, mask = order
    return b.or_(b.and_(word(b, entries, b.and_(at, every)), mask), b.and_(at, b.not_(every)))


position_at = emitted(INT, ORDER, INT)(emit_position)


def emit_bisect(b: Builder, low: Value, high: Value, is_before: Callable[[Value], Value]) -> Value:
    """The first place from `low` up to `high` that is not before what is sought; or else `high`."""
    first, end = (cgutils.alloca_once_value(b, bound) for bound in (low, high))
    test, halve, done = (b.append_basic_block() for _ in range(3))
    b.branch(test)
    b.position_at_end(test)
    low, high = b.load(first), b.load(end)
    b.cbranch(b.icmp_signed("<", low, high), halve, done)
    b.position_at_end(halve)
    middle = b.lshr(b.add(low, high), I64(1))
    goes_up = is_before(middle)
    b.store(b.select(goes_up, b.add(middle, I64(1)), low), first)
    b.store(b.select(goes_up, high, middle), end)
    b.branch(test)
    b.position_at_end(done)
    return low


@emitted(INT, ORDER, INT, INT, INT)
def first_from(b: Builder, order: list[Value], start: Value, end: Value, position: Value) -> Value:
    """The first entry of a run that has this position or a later one."""
    return emit_bisect(
        b, start, end, lambda at: b.icmp_signed("<", emit_position(b, order, at), position)
    )


def find_runs(from_offsets: bool) -> Kernel:
    """List the runs in no order. `limits` are the longest for a thread and for a warp.

    A thread takes an entry, which is in `given` if the sort found nothing to do. Or it takes one of
    the `given` offsets, which have been checked. The totals start as zeros.
    """
    new_found, new_base = shared(INT32, 1), shared(INT, 1)

    @cuda.jit(launch_bounds=BLOCK)
    def run(
        given: Ints,
        shuffled: Ints,
        sizes: Annotated[Any, ints(3)],
        limits: Annotated[Any, ints(2)],
        totals: Ints,
        by_thread: Ints,
        by_warp: Ints,
        by_block: Ints,
    ) -> None:
        (count, shift, rows), found, base = sizes, new_found(), new_base()
        start = end = row = first_item(1)
        if thread_index() == 0:
            found[0] = 0
        sync_block()
        if from_offsets:
            if row < rows:
                start, end = given[row], given[row + 1]
        elif start < count:
            entries = shuffled if totals[SHUFFLED] else given
            row = entries[start] >> shift
            if row < rows and (start == 0 or entries[start - 1] >> shift != row):
                step, growing = 1, True
                while step:  # gallop, then bisect
                    if end + step < count and entries[end + step] >> shift == row:
                        end += step
                    else:
                        growing = False
                    step = step << 1 if growing else step >> 1
                end += 1
        length = end - start
        slot = add32(found, 0, 1) if 0 < length <= limits[0] else 0
        sync_block()
        if thread_index() == 0 and found[0]:
            base[0] = add(totals, 0, found[0])
        sync_block()
        if length > limits[1]:
            runs, at = by_block, 3 * add(totals, 2, 1)
        elif length > limits[0]:
            runs, at = by_warp, 3 * add(totals, 1, 1)
        elif length:
            runs, at = by_thread, 3 * (base[0] + slot)
        else:
            return
        runs[at], runs[at + 1], runs[at + 2] = start, end, row

    return run
