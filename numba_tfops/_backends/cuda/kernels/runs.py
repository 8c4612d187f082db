"""A *run* is one row's entries. These kernels list the runs, by the team that each is worth.

A listed run is three words: its first entry, its end, and its row.
"""

from typing import Annotated, Any, Literal, TypeAlias

from numba import cuda

from numba_tfops._reductions.arithmetic import Value

from ..tuning import BLOCK, SHUFFLED
from .indexing import Gate, is_closed
from .intrinsics import (
    I64,
    INT,
    INT32,
    INTS,
    Builder,
    Ints,
    Kernel,
    atomic,
    block_index,
    emitted,
    first_item,
    ints,
    least,
    record,
    shared,
    sync_block,
    thread_index,
)
from .searching import emit_bisect, first_at_least, word

# The sorted entries, the bits of their positions, the totals, and one list of runs.
GROUPING = record(INTS, INT, INTS, INTS)
Grouping: TypeAlias = Annotated[Any, GROUPING]
# The entries, and masks for an entry's number and for its position. Both are 0 if none was moved.
ORDER = record(INTS, INT, INT)
add, add32 = atomic("add", INT), atomic("add", INT32)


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


@emitted(INT, ORDER, INT, INT, INT)
def first_from(b: Builder, order: list[Value], start: Value, end: Value, position: Value) -> Value:
    """The first entry of a run that has this position or a later one."""
    return emit_bisect(
        b, start, end, lambda at: b.icmp_signed("<", emit_position(b, order, at), position)
    )


def find_runs(method: Literal["offsets", "rows", "entries"]) -> Kernel:
    """List the runs in no order. `limits` are the shortest and the longest for a thread, and the
    longest for a warp. The totals start as zeros.

    | Method | A thread takes |
    |---|---|
    | "offsets" | One of the `given` offsets |
    | "rows" | A row, and searches for its first entry |
    | "entries" | An entry, and if that is its row's first, searches for the last |

    In the first two, a run ends where the next thread's starts, so a block has BLOCK - 1 of them.
    The entries are in `given` if the sort found nothing to do.
    """
    new_found, new_base, new_starts = shared(INT32, 1), shared(INT, 1), shared(INT, BLOCK)
    by_entries, by_offsets = method == "entries", method == "offsets"

    @cuda.jit(launch_bounds=BLOCK)
    def run(
        given: Ints,
        shuffled: Ints,
        sizes: Annotated[Any, ints(3)],
        limits: Annotated[Any, ints(3)],
        totals: Ints,
        by_thread: Ints,
        by_warp: Ints,
        by_block: Ints,
        gate: Gate,
    ) -> None:
        if is_closed(gate):
            return
        (count, shift, rows), thread = sizes, thread_index()
        found, base, starts = new_found(), new_base(), new_starts()
        entries, end = shuffled if totals[SHUFFLED] else given, -1
        if by_entries:
            start = first_item(1)
            row = entries[start] >> shift if start < count else rows
            if row < rows and (start == 0 or entries[start - 1] >> shift != row):
                end, step, growing = start, 1, True
                while step:  # gallop, then bisect
                    if end + step < count and entries[end + step] >> shift == row:
                        end += step
                    else:
                        growing = False
                    step = step << 1 if growing else step >> 1
                end += 1
        else:
            row = least(block_index() * (BLOCK - 1) + thread, rows)
            start = given[row] if by_offsets else first_at_least(entries, count, row << shift)
            starts[thread] = start
        if thread == 0:
            found[0] = 0
        sync_block()
        if not by_entries and row < rows and thread < BLOCK - 1:
            end = starts[thread + 1]
        length = end - start  # negative if this thread has no run
        slot = add32(found, 0, 1) if limits[0] <= length <= limits[1] else 0
        sync_block()
        if thread == 0 and found[0]:
            base[0] = add(totals, 0, found[0])
        sync_block()
        if length > limits[2]:
            runs, at = by_block, 3 * add(totals, 2, 1)
        elif length > limits[1]:
            runs, at = by_warp, 3 * add(totals, 1, 1)
        elif length >= limits[0]:
            runs, at = by_thread, 3 * (base[0] + slot)
        else:
            return
        runs[at], runs[at + 1], runs[at + 2] = start, end, row

    return run
