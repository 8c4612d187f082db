"""The CUDA back end's constants. They follow from the hardware's sizes."""

WARP = 32
# Threads in every block. The sort gives each thread one digit, so this is also its radix.
BLOCK = 256
DIGIT_BITS = 8
# The most blocks in a row of a grid: the hardware's limit.
GRID_WIDTH = 2**31 - 1
# The widest load or store, in bytes.
VECTOR = 16
# Bytes that a thread loads before its first store. With a full GPU, that hides the latency.
BYTES_IN_FLIGHT = 32
MAX_UNROLL = 4

# Below this many bytes a call costs its launch, so a tuned kernel would only add a compilation.
SMALL_BYTES = 1 << 16
# Scratch arrays below this size share one allocation, since each costs as much as a launch.
JOINED_BYTES = 1 << 26
# A thread rearranges at most this many bytes in registers, picked from a span of at most so many.
MAX_TILE, MAX_SPAN = 64, 256
# A transpose moves squares of WARP elements a side, which must be at least half full.
MIN_TRANSPOSE = WARP // 2

# A gather of this many bytes in all, and this many for each index, is not waited for. Its indices
# are checked by a kernel of their own, which at that ratio costs little.
LONG_GATHER, WIDE_ROW = 1 << 24, 128

# The most inputs of `add_n` with a kernel of their own. More are listed in a table, which one
# launch extends by TABLE_PIECE addresses, and are loaded in groups.
MAX_FUSED, TABLE_PIECE, SUM_GROUP = 9, 64, 8
# Elements per thread in arithmetic. More would lower the occupancy for bytes and halves.
MAX_SUM_LANES, MAX_SCATTER_LANES = 8, 4

# Loads that a thread of the sort or of a fold keeps in flight, and so a block's share at a time.
BATCH = 8
STAGE = BLOCK * BATCH
# The most blocks of the kernels that loop over work: about 4 and 16 for each multiprocessor of a
# large GPU. A block of the sort reads the others' counts, so it wants few.
SORTING_BLOCKS, FOLDING_BLOCKS = 512, 2048
# Blocks of the sort on a multiprocessor at once: the most at which ptxas spills nothing for sm_90.
SORT_RESIDENT = 4
# Blocks whose digit counts are also summed, so that no block of the sort reads all the others'.
SORT_GROUP = 16
# A destination with more updates than this is folded by whole blocks, not by a thread a column.
# Only their sums widen, so it may not exceed NARROW_SUM_UPDATES.
LONG_RUN = 256
# Such a block takes up to this many columns: a 32-byte sector of float32.
LONG_COLUMNS = 8
# `update` keeps a table with an entry per row, unless the rows outnumber both of these.
CLAIM_ROWS, CLAIM_ROWS_PER_UPDATE = 1 << 22, 8


def unroll(width: int) -> int:
    """How many items of `width` bytes one thread moves."""
    return max(1, min(MAX_UNROLL, BYTES_IN_FLIGHT // width))
