"""The CUDA back end's constants. Most follow from the hardware's sizes."""

from numba_tfops._codegen.conventions import GPU_VECTOR

WARP = 32
# Threads in every block. The sort gives each thread one digit, so this is also its radix.
BLOCK = 256
DIGIT_BITS = 8
# The threads that may share one row's updates. Each team has a list of runs. The lists' lengths are
# followed by a word that tells whether the positions were shuffled.
TEAMS = 1, WARP, BLOCK
SHUFFLED = len(TEAMS)
# The most blocks in a row of a grid: the hardware's limit.
GRID_WIDTH = 2**31 - 1
VECTOR = GPU_VECTOR  # the widest load or store, in bytes
# Bytes that a thread loads before its first store. With a full GPU, that hides the latency.
BYTES_IN_FLIGHT = 32
MAX_UNROLL = 4

# Below this many bytes the launch dominates, so a specialised kernel would only add compile time.
SMALL_BYTES = 1 << 16
# Scratch arrays below this size share one allocation, since each costs as much as a launch.
JOINED_BYTES = 1 << 26
# A thread rearranges at most MAX_TILE bytes in registers, read from within MAX_SPAN source bytes.
MAX_TILE, MAX_SPAN = 64, 256
# A transpose moves squares of WARP elements a side, which must be at least half full.
MIN_TRANSPOSE = WARP // 2

# The host does not wait for a gather of at least LONG_GATHER bytes, and WIDE_ROW bytes per index.
# It waits only for a separate kernel that checks the indices, which is cheap for such wide rows.
LONG_GATHER, WIDE_ROW = 1 << 24, 128

# `add_n` has a kernel for each number of inputs up to MAX_FUSED. With more, their addresses go in a
# table on the GPU, and the kernel loads SUM_GROUP inputs at a time.
MAX_FUSED, SUM_GROUP = 9, 8
TABLE_PIECE = 128  # words of a table that one launch writes: a power of two, up to BLOCK
MIN_LISTED_REGIONS = 5  # of a copy; a table costs the host about as much as four launches
# Elements per thread in arithmetic. More would lower the occupancy for bytes and halves.
MAX_SUM_LANES, MAX_SCATTER_LANES = 8, 4

# In a sort or a fold, a thread keeps BATCH loads in flight, so a block takes STAGE items at a time.
# On an H100, folds with 4 were as fast on even runs, and up to 60% slower on skewed ones.
BATCH = 8
STAGE = BLOCK * BATCH
# With this many runs in all its blocks, a dense call gives each a warp and not a block. On an H100
# that is 1.8 to 2.6 times as fast, or if the ids are sorted, 0.8.
DENSE_WARPS = 1024
# The most blocks of the kernels that loop over work: about 4 and 16 for each multiprocessor of a
# large GPU. The sort has fewer, since each of its blocks reads the others' digit counts.
SORTING_BLOCKS, FOLDING_BLOCKS = 512, 2048
# The sort also totals its digit counts per group of this many blocks, so that a block can read the
# groups' totals instead of every other block's counts.
SORT_GROUP = 16
# The most updates of a row that one thread per column folds, and that a warp does. Beyond that it
# takes a block. Only blocks switch float32 sums to float64, so neither may pass NARROW_SUM_UPDATES.
THREAD_RUN, WARP_RUN = 256, 1024
# Such a warp or block takes up to this many columns: a 32-byte sector of float32.
LONG_COLUMNS = 8
# `update` finds each row's last write in a table with an entry per target row. It sorts instead if
# there are more than CLAIM_ROWS rows, and more than CLAIM_ROWS_PER_UPDATE rows for each update.
CLAIM_ROWS, CLAIM_ROWS_PER_UPDATE = 1 << 22, 8


def sort_resident(capability: tuple[int, int]) -> int:
    """Blocks of the sort on a multiprocessor at once: the most at which ptxas spills nothing."""
    return 2 if capability < (8, 0) else 4 if capability < (10, 0) else 3


def sum_resident(capability: tuple[int, int]) -> int:
    """The same for a simple sum of wide rows, which is then up to 25% faster on an H100.

    For the other GPUs that were tried, ptxas would spill.
    """
    return 4 if capability == (9, 0) else 1


def formula_turns(width: int) -> int:
    """How many elements one thread converts, if its first operand has `width` bytes."""
    return min(BATCH, BYTES_IN_FLIGHT // width)


def unroll(width: int) -> int:
    """How many items of `width` bytes one thread moves."""
    return max(1, min(MAX_UNROLL, BYTES_IN_FLIGHT // width))
