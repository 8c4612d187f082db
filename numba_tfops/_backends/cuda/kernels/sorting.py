"""A stable radix sort of int64 entries, one digit a pass.

In both kernels of a pass a block takes `chunk` entries, and a thread speaks for one digit. The
first count also looks whether the entries are `shuffled`. If they are not, the rest do nothing.
"""

from numba import cuda

from ..tuning import BATCH, BLOCK, SORT_GROUP, STAGE, WARP
from .intrinsics import (
    INT,
    INT32,
    Ints,
    Kernel,
    atomic,
    block_count,
    block_index,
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
    def run(
        entries: Ints,
        count: int,
        shift: int,
        chunk: int,
        counts: Ints,
        groups: Ints,
        shuffled: Ints,
        looks: int,
    ) -> None:
        if not (looks or shuffled[0]):
            return
        thread, block, tally, held = thread_index(), block_index(), new_tally(), new_batch()
        end, falls = least((block + 1) * chunk, count), False
        tally[thread] = 0
        sync_block()
        for first in range(block * chunk + thread, end, STAGE):
            for turn in range(BATCH):
                held[turn] = entries[least(first + turn * BLOCK, end - 1)]
            for turn in range(BATCH):
                at = first + turn * BLOCK
                if at < end:
                    add32(tally, held[turn] >> shift & DIGIT, 1)
                    if looks and at:
                        falls |= entries[at - 1] > held[turn]
        if falls:
            shuffled[0] = 1
        sync_block()
        counts[block * BLOCK + thread] = tally[thread]
        add(groups, block // SORT_GROUP * BLOCK + thread, tally[thread])

    return run


def distribute(resident: int) -> Kernel:
    """Order each stage of entries in shared memory, so that it leaves in contiguous pieces."""
    new_tallies, new_sums = shared(INT32, WARPS * BLOCK), shared(INT, WARPS)
    new_stage = shared(INT, STAGE)
    new_moves = shared(INT, BLOCK)
    new_ranks = registers(INT32, BATCH)

    @cuda.jit(launch_bounds=(BLOCK, resident))
    def run(
        entries: Ints,
        count: int,
        shift: int,
        chunk: int,
        counts: Ints,
        groups: Ints,
        shuffled: Ints,
        target: Ints,
    ) -> None:
        if not shuffled[0]:
            return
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
