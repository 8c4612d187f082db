"""Choose how a scatter is done: pure logic on its layouts."""

from dataclasses import replace
from math import prod
from typing import Any, Literal

from numba_tfops._backends.requests import Scatter
from numba_tfops._core.combiners import NARROW_SUM_UPDATES, UPDATE
from numba_tfops._core.dtypes import HALVES, element_of
from numba_tfops._core.view import View
from numba_tfops._core.views import is_dense

from .. import tuning
from ..kernels.describe import most_tuples
from ..kernels.scatter import FIXED_LANES
from .reduce import position_step, reduction_of
from .scatter import ScatterPlan

Method = Literal["direct", "counted", "scan", "fold", "either"]
Sharing = Literal["serial", "scan", "partition"]


def is_direct(request: Scatter[Any]) -> bool:
    """Whether each update can be applied straight to the result."""
    if not request.is_plain or request.combiner is UPDATE:
        return request.is_plain
    widens = element_of(request.dtype) in HALVES and not request.combiner.selects
    return not (widens or request.may_sum_long) and (
        request.base is not None or request.fill_is_identity
    )


def is_direct_if_short(request: Scatter[View], target: View) -> bool:
    """For a sum that may be long. Large strided updates are better read where they lie."""
    updates, outer = request.updates, request.indices.outer
    if method_of(replace(request, short_cells=True), target) != "direct":
        return False
    in_rows = is_dense(request.row, updates.strides[len(outer) :], updates.itemsize)
    return in_rows or not position_step(updates, 0, outer) or updates.nbytes <= tuning.SLAB_BYTES


def method_of(request: Scatter[View], target: View) -> Method:
    """How to do a scatter. Unless it `is_direct`, the request must be `readable`.

    "direct" applies each update in turn. "scan" does that to a state for every cell, and then
    finishes them all. "fold" groups the updates by row, and finishes a row at a time. "either"
    folds if the indices are already in order, and else scans. The builder may then choose
    "counted", which is "direct" for a float32 sum, after a count to see whether any row is long.
    """
    rows, count = prod(request.dims), most_tuples(request.indices.count)
    planned = request.indices.memo is not None
    if is_direct(request):
        if _shares_well(request, rows, count):
            return "scan"
        # An index plan's order beats the order given once wide rows fall out of the cache.
        row_bytes = prod(request.row) * request.updates.itemsize
        far = (
            row_bytes >= tuning.PLANNED_ROW_BYTES
            and rows * row_bytes >= tuning.PLANNED_TARGET_BYTES
        )
        return "fold" if planned and far and request.combiner is not UPDATE else "direct"
    if rows > tuning.DENSE_ROWS_PER_UPDATE * count:
        return "fold"
    reduction = reduction_of(request, target)
    if reduction.width < tuning.MIN_FOLD_BYTES:
        return "scan"
    cached = tuning.CACHED_TARGET_BYTES if planned else tuning.SCANNED_BYTES
    if reduction.state_bytes > cached or rows > count:
        return "fold"
    return "scan" if request.drops_sources else "either"


def _shares_well(request: Scatter[View], rows: int, count: int) -> bool:
    """Whether threads had better each reduce a share of the updates, whose order cannot matter.

    That also saves a pass to check the indices, since the target is written last.
    """
    columns = prod(request.row)
    small = rows * columns * request.updates.itemsize <= tuning.MAX_SHARED_BYTES
    suits = columns == 1 or (columns not in FIXED_LANES and small)
    many = count * columns >= tuning.MIN_SHARED_UPDATES
    dense = count >= tuning.UPDATES_PER_DIRECT_ROW * rows
    common = request.combiner.step in tuning.COMMON_STEPS
    return common and suits and many and dense and request.recipe().merges


def is_stepwise(request: Scatter[Any]) -> bool:
    """Whether the updates can be applied a few at a time, with no failure but a bad index."""
    divides = request.combiner.name == "div" and request.dtype.kind in "iu"
    fills = request.base is None and not request.fill_is_identity
    request = replace(request, short_cells=request.indices.count <= NARROW_SUM_UPDATES)
    return is_direct(request) and not (divides or fills)


def sharing_of(plan: ScatterPlan, count: int, threads: int) -> Sharing:
    """How threads share direct updates: each scans all indices, or those are dealt out first."""
    if not 0 < plan.min_threads <= threads:
        return "serial"
    few_threads = threads <= tuning.FILTER_THREADS
    return "scan" if few_threads or count > tuning.MAX_PARTITIONED else "partition"
