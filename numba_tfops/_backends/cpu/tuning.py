"""Every threshold of the CPU back end.

They were set with `python -m bench` on two cores of an AMD EPYC with 1 MiB of L2 cache each and
32 MiB of L3; those for more threads are estimates. Costs are estimated nanoseconds on one thread.
"""

from .runtime.limits import cache_bytes

L2 = min(max(cache_bytes(2, 1 << 20), 256 << 10), 4 << 20)
# A server's larger L3 is shared with many other cores, and often with other tenants.
L3 = min(max(cache_bytes(3, 32 << 20), 8 << 20), 64 << 20)

# Threads.
PARALLEL_COST = 12_000  # below this, a launch costs more than it gains
PARALLEL_SCATTER_COST = 35_000  # a scatter also pays for sampling and for sorting out its rows
COST_PER_THREAD = 6_000  # the least work that is worth one more thread
CHUNKS_PER_THREAD = 16  # so that threads which finish early can take over from a slow one
COMPILE_COST = 200_000_000  # work that repays compiling the kernels for threads at its first run
BYTES_PER_NS = 24  # one core's copy speed in cache, for estimates

# Copies.
TINY_COPY = 2048  # elements; NumPy's own loop finishes these before a plan is looked up
STREAM_BYTES = L3 * 3 // 4  # of source and result, which then overflow L3, so uncached stores win
PREFETCH_BYTES = 2 * L2  # source and target together; in less, prefetches only add work
LONG_RUN_BYTES = 4096  # the hardware prefetches such runs well enough, while they are in L3
TILE_BYTES = 16 << 10  # of the target, per call of a block kernel
STAGED_TILE_BYTES = 2 << 10  # the same when streaming; at 8 KiB, reads and writes stop overlapping
TRANSPOSE_BYTES = 512  # a side of a square tile; shorter ones waste the lines that they straddle
MIN_TRANSPOSE_STRIDE = 64  # source stride from which each element costs a cache line
MIN_PADDED_SHARE = 16  # a slice under 1/16 of a gradient's size is better zeroed first

# Casts and mosaics, which go box by box. Boxes must fit on the stage of `copy/compound.py`.
MIN_CAST_RUN = 64  # elements; shorter rows are joined, on the stage if need be
CAST_BOX_BYTES = 80 << 10  # of all a cast's operands together
CAST_SIDE_BYTES = 128  # of the source, across the rows of a box that is transposed
CAST_ROWS = 128  # in a box; each may need a vector of its own scale and offset
BAND_ROW_BYTES = 8 << 10  # regions that share longer rows seldom share a cache line
BAND_PIECE_BYTES, BAND_BYTES = 2 << 10, 64 << 10  # a box for each region, and the most in all
BAND_WIDTH = 512  # bytes of a row in one band, once its regions are too many for a tall box
JOINED_BYTES = 32 << 10  # NumPy joins arrays that are smaller than this on average
RAGGED_BYTES = 512 << 10  # the same for arrays of varying sizes, whose plan would not be reused

# Gather and scatter.
COMMON_OPERATIONS = ("add", "min", "max")  # only these repay the time to compile rarer kernels
BLOCK = 512  # indices located at a time; their offsets stay in L1
PREFETCH_LINES = 48  # cache lines requested ahead of the row being moved
SPLIT_ROW_BYTES = 256 << 10  # a gathered row wider than this is shared between threads
CACHED_TARGET_BYTES = 2 * L2  # in less than this, short rows gain nothing by prefetching
MIN_SHARED_BYTES = 32 << 10  # threads share a smaller target only if its rows are wide
MIN_HOT_ROW_BYTES = 1024  # how wide
CACHED_ROW_THREADS = 4  # on short rows in cache, fewer lose more by each reading all the indices
FAR_INPUT_BYTES = L3 // 4  # this many bytes of updates or of indices come from memory, not cache
MIN_COLUMN_BYTES = 128  # the narrowest share of a hot row that is worth a thread
FILTER_THREADS = 4  # up to here each thread reads all the indices; beyond, they are partitioned
MAX_PARTITIONED = 1 << 27  # indices, at 16 bytes of scratch space each
SLAB = 4096  # indices partitioned at a time
SAMPLES_PER_THREAD = 16, 256  # the fewest and most; 128 balance the threads to within about 5%
COST_PER_SAMPLE = 1000  # of the scatter; taking and sorting one costs about 40
PLANNED_TARGET_BYTES = L3 * 3 // 8  # a plan's order pays once the target falls out of L3
PLANNED_ROW_BYTES = 128  # narrower updates are not worth fetching in a plan's order

# Reductions.
DENSE_ROWS_PER_UPDATE = 2  # up to here, a pass over the whole target beats sorting the updates
MIN_FOLD_BYTES = 64  # narrower rows fold badly, since each comes from a new cache line
FOLD_BLOCK = 1024  # updates listed at a time
FOLD_CACHED_BYTES = L2 // 8  # fewer bytes of updates gain nothing by prefetching
DIGIT_BITS = 11  # more buckets than this no longer fit in L1
UPDATES_PER_SHARED_ROW = 4  # a thread with states of its own must take this many for each row
# For such states to beat updating the target directly, a call needs this many updates in all, and
# this many for each row. A target of wide rows must also fit in MAX_SHARED_BYTES.
MIN_SHARED_UPDATES, UPDATES_PER_DIRECT_ROW = 40_000, 8
MAX_SHARED_BYTES = L2 // 4
LINES, LINES_BYTES = 4, 96 << 10  # lines that take each index in turn, and the most of their states
UPDATES_PER_SETTLED_ROW = 400  # with fewer, a test of whether one is a new extreme costs more
UPDATES_PER_LANE = 4  # for each row; with fewer, finishing strided columns outweighs their gain
MAX_READ_AHEAD = L2 // 8  # such lines prefetch the next ones if those are no farther than this
STREAMED_STATE_BYTES = 3 * L2  # larger states of wide rows repay a sort; the widest, a quarter
# It pays to look whether narrow updates are sorted if there are this many, and this many a row.
MIN_SORTED_UPDATES, UPDATES_PER_RUN = 32_000, 6
MIN_LINE = 100  # indices; in shorter lines, adding coordinates costs less than a call for each
MAX_BATCH_SHARES = 256  # units of work, for indices that have a batch of rows each
MAX_DEAL_SHARES = 32  # of a counting sort
CACHED_DEAL_RUN = 32  # entries of a share in each row; with fewer, threads fight for lines in cache
# The fewest cells of a row that a thread ranks, and the most such bands.
BAND_CELLS, MAX_BANDS = 32, 64
# Threads share a few wide rows by bands of columns. The stream engine reads narrow bands slowly, so
# it wants only this many units for each thread. On 16 cores, 1 took 15% longer, and 4 hardly less.
MIN_BAND_BYTES, UNITS_PER_THREAD = 2048, 2
SEGMENT_BANDS = 256  # of all the grouped engine's segments together, which cost it nothing
PIECES_TOGETHER = 8  # lines along the last axis for which the indices are located once

# Counting each row's updates ahead of a float32 sum. Set on two cores of an Intel Ice Lake.
COUNTED_STATE_ROWS = L2 // 16  # up to here, single numbers' counts and float64 sums fit in L2
CACHED_BUCKETS = 8 << 10  # whose counts fit in L1, so that fewer would gain nothing
FEWEST_BUCKETS = 256  # so that neighbouring updates seldom wait for the same count
# At most, on average: far enough below the limit for few false alarms; or nearer, to stay in L1.
UPDATES_PER_BUCKET, UPDATES_PER_CACHED_BUCKET = 128, 384
TALLY_SHARE, MAX_TALLY_SHARES = 16 << 10, 8  # the fewest indices in a share, and the most shares

# A gather of shorter runs is worth a copy of its result, if that makes them this many times longer.
SHORT_RUN_BYTES, TURNED_GAIN = 32, 8
# But not for fewer indices, whose streams the hardware follows; nor for a row that is worth a copy
# job of its own. The two ways took the same time at 8 to 16 indices, and at 512 to 1,024 bytes.
FEWEST_TURNED_INDICES, OWN_JOB_BYTES = 16, 1024
MIN_SLICE_PIECES = 48  # a row of this many separate runs repays a copy job of its own
SLAB_BYTES = 2 * L2  # of scratch space at a time, for arguments that must be packed

# add_n.
SUM_GROUP = 8  # inputs read at once; more streams than this defeat the hardware prefetcher
SUM_ROW_BYTES = 32  # an input with shorter contiguous rows is packed first
SUM_BLOCK = 4096  # elements whose partial sums stay in L1

# Results.
POOLED_BYTES = 256 << 10  # malloc reuses smaller buffers by itself
FAULT_BYTES = 64 << 10  # filling this much takes as long as one page fault


def streams(written: int, read: int) -> bool:
    """Whether uncached stores pay for a result of `written` bytes, from a source of `read`."""
    return written + min(read, written) >= STREAM_BYTES
