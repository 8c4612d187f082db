"""How a dense sum, mean or variance is cut into blocks, which threads can then share:

    for block in range(blocks):
        own = updates[count * block // blocks : count * (block + 1) // blocks]
        states = merge(states, reduce(own))

A call is *dense* if it has more than `NARROW_SUM_UPDATES` updates for each row. Its blocks decide
its bits, so they follow from its shapes alone, and these numbers are not for tuning.
"""

from numba_tfops._reductions.record import NARROW_SUM_UPDATES

MOST_BLOCKS = 128
UPDATES_PER_ROW = 128  # in a block, on average, so that its states cost little to start and merge
BLOCK_VALUES = 8192  # the fewest in a block
MOST_STATES = 1 << 22  # of all the blocks' cells together
FEWEST_WIDE_BLOCKS = 8  # if fewer fit in that, threads do better to share the rows


def block_count(updates: int, rows: int, row_size: int) -> int:
    """A power of two; or 0 if the call is not dense. `@njit` code compiles this too.

    Only the leading four bits of `updates - 1` count, so that calls with nearly as many updates can
    share a prepared call.
    """
    unit = 1
    while updates > 16 * unit:
        unit *= 2
    counted = (updates - 1) // unit * unit
    if rows * row_size == 0 or counted // NARROW_SUM_UPDATES < rows:
        return 0
    room = MOST_STATES // (rows * row_size)
    if room < FEWEST_WIDE_BLOCKS:
        return 1
    most = min(MOST_BLOCKS, room, counted // (UPDATES_PER_ROW * rows))
    blocks = 1
    while 2 * blocks <= most and counted // (2 * blocks) * row_size >= BLOCK_VALUES:
        blocks *= 2
    return blocks
