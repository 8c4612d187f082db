"""Plan the jobs of a scatter. Each serves up to the number of index tuples that it is given."""

from math import prod
from typing import NamedTuple

import numpy as np

from numba_tfops._backends.builder import NO_FAULT
from numba_tfops._core.caches import cached_plan
from numba_tfops._core.combiners import ADD, COMBINERS, NARROW_MEAN_UPDATES
from numba_tfops._core.dtypes import FLOAT64, element_of, itemsize_of
from numba_tfops._core.indexing import Policy
from numba_tfops._core.types import Shape, Strides
from numba_tfops._core.views import Axis, dense_strides, extent, merged

from .. import tuning
from ..kernels import fold, means, near, parts, scatter
from ..language.intrinsics import WORD
from ..language.memory import width_class
from ..runtime.compiler import Kernel
from ..runtime.jobs import COUNT, Job
from ..runtime.machine import LINE
from .indices import is_near, locator, near_fields, piece_count, row_cost, row_layout, rows_ahead

FIND_ZEROS = "find zeros"  # an op that writes nothing
ADD_TO_SUMS = "add to sums"  # an op whose target is the runs of sums of `kernels.means`


class ScatterPlan(NamedTuple):
    scan: Job  # does one part
    serial: Job  # does it all, on the same operands; unless it is `scan`, it writes as it checks
    whole: np.ndarray  # the one part of a serial run
    columns: int  # in each run of a row
    column_bytes: int
    splits_columns: bool  # whether the applier takes any number of columns
    min_threads: int  # fewer are slower than one; 0 if no number would gain


@cached_plan
def plan_scatter(
    op: str,
    shape: Shape,
    strides: Strides,
    dtype: np.dtype,
    update_dtype: np.dtype,
    update_step: int,
    count: int,
    depth: int,
    index_dtype: np.dtype,
    policy: Policy,
) -> ScatterPlan:
    """For packed indices, and updates in contiguous rows that are `update_step` bytes apart."""
    pieces, width = row_layout(shape[depth:], strides[depth:], dtype.itemsize)
    low, high = extent(shape, strides, dtype.itemsize)
    applier, item, update_item, fixed = _applier(op, dtype, update_dtype, width)
    columns = width // item
    fields = scatter.Scatter(
        applier,
        tuning.BLOCK,
        tuning.SLAB,
        COUNT,
        low,
        item,
        update_item,
        update_step,
        columns,
        piece_count(pieces),
        0 if fixed and high - low <= tuning.CACHED_TARGET_BYTES else rows_ahead(width),
        pieces,
        locator(shape[:depth], strides[:depth], -low, index_dtype, policy),
    )
    cost = count * piece_count(pieces) * row_cost(depth, width, high - low)
    # Two owners of neighbouring rows pass the line between those back and forth.
    crowded = width < tuning.MIN_HOT_ROW_BYTES and high - low < tuning.MIN_SHARED_BYTES
    if cost < tuning.PARALLEL_SCATTER_COST or op == FIND_ZEROS or crowded:
        min_threads = 0
    else:
        min_threads = tuning.NEAR_THREADS if is_near(width, high - low, policy) else 2
    whole = np.array([0, NO_FAULT, 0, columns, 0], np.int64)
    scan = Job(scatter.scatter(), fields, 1, cost)
    serial, short = scan, fixed and not pieces and (op == "update" or columns == 1)
    if short and is_near(width, high - low, policy):
        moves = op == "update"
        loop = (
            near.near_moves(width, False) if moves else near.near_combines(*applier.constants[:3])
        )
        rows = update_step, COUNT, 0
        job = near_fields(loop, shape[:depth], strides[:depth], index_dtype, policy, rows)
        serial = Job(near.near(False), job, COUNT, cost)
    return ScatterPlan(scan, serial, whole, columns, item, not fixed, min_threads)


def _applier(
    op: str, dtype: np.dtype, updates: np.dtype, width: int
) -> tuple[Kernel, int, int, int]:
    """The kernel, the bytes per column of target and updates, and whether its width is fixed."""
    if op == "update":
        return scatter.scatter_moves(width_class(width)), 1, 1, width_class(width)
    if op == ADD_TO_SUMS:
        element, lanes = ADD.element_for(updates), 1 if width == 2 * WORD else scatter.ANY_LANES
        return means.scatter_means(element, lanes), WORD, itemsize_of(element), True
    combiner = ADD if op == FIND_ZEROS else COMBINERS[op]
    into, element = map(combiner.element_for, (dtype, updates))
    sizes = itemsize_of(into), itemsize_of(element)
    if op == FIND_ZEROS:
        return scatter.find_zeros(element), *sizes, False
    lanes = width // sizes[0] if width // sizes[0] in scatter.FIXED_LANES else scatter.ANY_LANES
    return scatter.scatter_combines(op, into, element, lanes), *sizes, lanes


def plan_step(kernel: Kernel, plan: Job, units: int, written: int = 1) -> Job:
    """Another kernel on the fields of a scatter's `scan` job."""
    return Job(kernel, plan.fields, units, plan.cost, written)


def plan_balance(plan: ScatterPlan, threads: int) -> tuple[Job, int]:
    """The job that cuts a scatter into parts, and the most samples that it takes."""
    few, many = tuning.SAMPLES_PER_THREAD
    samples = threads * min(max(int(plan.scan.cost / threads // tuning.COST_PER_SAMPLE), few), many)
    width = plan.columns * plan.column_bytes
    splits = max(width // tuning.MIN_COLUMN_BYTES, 1) if plan.splits_columns else 1
    cutting = plan.columns, max(LINE // plan.column_bytes, 1), splits
    locating = scatter.Scatter._make(plan.scan.fields).locator
    fields = parts.Balance(COUNT, samples, threads, *cutting, locating)
    return Job(parts.balance(), fields, 1, 0, written=3), samples


@cached_plan
def plan_sort(count: int, dims: Shape, index_dtype: np.dtype, policy: Policy) -> Job:
    bits = max(prod(dims) - 1, 0).bit_length()
    widest = min(fold.MAX_DIGIT_BITS, max(count.bit_length(), 4))  # few buckets for few updates
    passes = -(-bits // widest)
    locating = locator(dims, dense_strides(dims, 1), 0, index_dtype, policy)
    fields = fold.Sort(COUNT, passes, -(-bits // max(passes, 1)), locating)
    return Job(fold.sort(), fields, 1, count * (2 + 3 * passes), written=2)


@cached_plan
def plan_fold(
    op: str,
    shape: Shape,
    strides: Strides,
    itemsize: int,
    update_dtype: np.dtype,
    update_step: int,
    count: int,
    depth: int,
    fresh: bool,
) -> Job:
    element = COMBINERS[op].element_for(update_dtype)
    pieces, width = row_layout(shape[depth:], strides[depth:], itemsize)
    rows = merged(Axis(size, 0, step) for size, step in zip(shape[:depth], strides, strict=False))
    width = width // itemsize * update_dtype.itemsize
    columns = width // itemsize_of(element)
    fields = fold.Fold(
        COUNT, fresh, update_step, columns, piece_count(pieces), rows_ahead(width), rows, pieces
    )
    cost = count * piece_count(pieces) * (6 + width / 12)
    return Job(fold.fold(op, element), fields, COUNT, cost)


@cached_plan
def plan_settle(
    op: str, dtype: np.dtype, rows: int, row_bytes: int, stores: bool, fills: bool
) -> Job:
    element = COMBINERS[op].element_for(dtype)
    fields = fold.Settle(row_bytes // itemsize_of(element), stores, fills)
    cost = rows * (2 + stores * row_bytes / tuning.BYTES_PER_NS)
    return Job(fold.settle(element, COMBINERS[op].finish == "divide"), fields, rows, cost)


def sums_words(dtype: np.dtype, row: Shape) -> int:
    """The length of the run of sums for a row's means; 0 if they are not summed in float32."""
    element = ADD.element_for(dtype)
    columns = prod(row) * dtype.itemsize // itemsize_of(element)
    return 1 + columns if means.can_widen("mean", element) else 0


def most_long_rows(rows: int, count: int) -> int:
    return min(rows, count // (NARROW_MEAN_UPDATES + 1))


@cached_plan
def plan_sum_long(
    shape: Shape,
    updates: np.dtype,
    step: int,
    count: int,
    depth: int,
    index_dtype: np.dtype,
    policy: Policy,
) -> Job:
    """`shape` is that of the sums, if every row had a run of them."""
    strides, dims = dense_strides(shape, WORD), shape[:depth]
    scan = plan_scatter(
        ADD_TO_SUMS, shape, strides, FLOAT64, updates, step, count, depth, index_dtype, policy
    ).scan
    numbering = locator(dims, dense_strides(dims, 1), 0, index_dtype, policy)
    adding = scatter.Scatter._make(scan.fields)._replace(locator=numbering)
    fields = means.SumLong(prod(dims), most_long_rows(prod(dims), count), adding)
    return Job(means.sum_long(), fields, 1, scan.cost, written=3)


@cached_plan
def plan_settle_long(dtype: np.dtype, slots: int, words: int, listed: bool) -> Job:
    kernel = means.settle_long(ADD.element_for(dtype))
    cost = 0 if listed else slots * (2 + words / 2)  # a list is short, and is often empty
    return Job(kernel, means.SettleLong(words - 1, listed), slots, cost)


@cached_plan
def plan_widen(dtype: np.dtype, size: int) -> Job:
    return Job(fold.widen(element_of(dtype)), (), size, 4 * size / tuning.BYTES_PER_NS)
