"""A stable radix sort of int64 entries, one digit a pass, and the runs of equal rows after it.

In both kernels of a pass a block takes `chunk` entries, and a thread speaks for one digit.
"""

from numba import cuda

from ..tuning import BATCH, BLOCK, LONG_RUN, SORT_GROUP, SORT_RESIDENT, STAGE, WARP
from .intrinsics import (
    INT,
    INT32,
    Ints,
    Kernel,
    atomic,
    block_count,
    block_index,
    first_item,
    least,
    rank_in_warp,
    registers,
    shared,
    sum_in_warp,
    sync_block,
    sync_warp,
    thread_index,
)

WARPS = BLOCK // WARP
DIGIT = BLOCK - 1
STAGE_BITS = STAGE.bit_length()
add, add32 = atomic("add", INT), atomic("add", INT32)
new_batch = registers(INT, BATCH)


def count_digits() -> Kernel:
    """Fill a block's row of `counts`, and add it to its group's row of the zeroed `groups`."""
    new_tally = shared(INT32, BLOCK)

    @cuda.jit(launch_bounds=BLOCK)
    def run(entries: Ints, count: int, shift: int, chunk: int, counts: Ints, groups: Ints) -> None:
        thread, block, tally, held = thread_index(), block_index(), new_tally(), new_batch()
        end = least((block + 1) * chunk, count)
        tally[thread] = 0
        sync_block()
        for first in range(block * chunk + thread, end, STAGE):
            for turn in range(BATCH):
                held[turn] = entries[least(first + turn * BLOCK, end - 1)]
            for turn in range(BATCH):
                if first + turn * BLOCK < end:
                    add32(tally, held[turn] >> shift & DIGIT, 1)
        sync_block()
        counts[block * BLOCK + thread] = tally[thread]
        add(groups, block // SORT_GROUP * BLOCK + thread, tally[thread])

    return run


def distribute() -> Kernel:
    """Order each stage of entries in shared memory, so that it leaves in contiguous pieces."""
    new_tallies, new_sums = shared(INT32, WARPS * BLOCK), shared(INT, WARPS)
    new_stage = shared(INT, STAGE)
    new_moves = shared(INT, BLOCK)
    new_ranks = registers(INT32, BATCH)

    @cuda.jit(launch_bounds=(BLOCK, SORT_RESIDENT))
    def run(
        entries: Ints, count: int, shift: int, chunk: int, counts: Ints, groups: Ints, target: Ints
    ) -> None:
        thread, block = thread_index(), block_index()
        warp, lane = thread // WARP, thread & WARP - 1
        tallies, sums, stage, moves = new_tallies(), new_sums(), new_stage(), new_moves()
        held, ranks = new_batch(), new_ranks()

        # How often this thread's digit occurs in all, and before the stage in hand.
        total = before = 0
        for group in range((block_count() + SORT_GROUP - 1) // SORT_GROUP):
            total += groups[group * BLOCK + thread]
            if group < block // SORT_GROUP:
                before = total
        for other in range(block & -SORT_GROUP, block):
            before += counts[other * BLOCK + thread]

        end = least((block + 1) * chunk, count)
        for start in range(block * chunk, end, STAGE):
            for turn in range(BATCH):
                at = start + (warp * BATCH + turn) * WARP + lane
                entry = entries[least(at, end - 1)]
                held[turn] = entry if at < end else -1  # padding, which sorts last
            for other in range(WARPS):
                tallies[other * BLOCK + thread] = 0
            sync_block()

            for turn in range(BATCH):
                digit = held[turn] >> shift & DIGIT
                lower, peers = rank_in_warp(digit)
                seen = tallies[warp * BLOCK + digit]
                ranks[turn] = seen + lower
                sync_warp()
                if lower == 0:
                    tallies[warp * BLOCK + digit] = seen + peers
                sync_warp()
            sync_block()

            # One scan over the digits serves both the whole array and the stage.
            here = 0
            for other in range(WARPS):
                here += tallies[other * BLOCK + thread]
            both = total << STAGE_BITS | here
            scanned = sum_in_warp(both)
            if lane == WARP - 1:
                sums[warp] = scanned
            sync_block()
            scanned -= both
            for other in range(warp):
                scanned += sums[other]
            slot = scanned & (1 << STAGE_BITS) - 1
            moves[thread] = (scanned >> STAGE_BITS) + before - slot
            before += here
            for other in range(WARPS):
                tally = tallies[other * BLOCK + thread]
                tallies[other * BLOCK + thread] = slot
                slot += tally
            sync_block()

            for turn in range(BATCH):
                digit = held[turn] >> shift & DIGIT
                stage[tallies[warp * BLOCK + digit] + ranks[turn]] = held[turn]
            sync_block()
            for at in range(thread, least(STAGE, end - start), BLOCK):
                target[moves[stage[at] >> shift & DIGIT] + at] = stage[at]

    return run


def find_runs() -> Kernel:
    """List each row's (start, end) among sorted entries: in `short` or `long`, in no order.

    The zeroed `totals` take the lengths of the two lists.
    """
    new_found, new_base = shared(INT32, 1), shared(INT, 1)

    @cuda.jit(launch_bounds=BLOCK)
    def run(
        entries: Ints, count: int, shift: int, rows: int, totals: Ints, short: Ints, long: Ints
    ) -> None:
        start, found, base = first_item(1), new_found(), new_base()
        if thread_index() == 0:
            found[0] = 0
        sync_block()
        row = entries[start] >> shift if start < count else rows
        last, slot = start, -1
        if row < rows and (start == 0 or entries[start - 1] >> shift != row):
            step, growing = 1, True
            while step:  # gallop, then bisect
                if last + step < count and entries[last + step] >> shift == row:
                    last += step
                else:
                    growing = False
                step = step << 1 if growing else step >> 1
            if last - start < LONG_RUN:
                slot = add32(found, 0, 1)
            else:
                at = 2 * add(totals, 1, 1)
                long[at], long[at + 1] = start, last + 1
        sync_block()
        if thread_index() == 0 and found[0]:
            base[0] = add(totals, 0, found[0])
        sync_block()
        if slot >= 0:
            at = 2 * (base[0] + slot)
            short[at], short[at + 1] = start, last + 1

    return run
