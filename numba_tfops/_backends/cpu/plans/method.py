"""Choose how a scatter is done: pure logic on its layouts."""

from math import prod
from typing import Any, Literal

import numpy as np

from numba_tfops._backends.requests import Scatter
from numba_tfops._core.dtypes import HALVES, element_of
from numba_tfops._core.view import View

from .. import tuning
from .scatter import ScatterPlan, most_long_rows, sums_words

Method = Literal["direct", "totals", "sums", "fold"]
Sharing = Literal["serial", "scan", "partition"]


def method_of(request: Scatter[View], count: int, target: View | None) -> Method:
    """How to apply `count` updates to `target`, or without one, to reduce them alone.

    "direct" applies each in turn. "totals" does so in accumulators, counts each row's updates, and
    then finishes every row. "sums" is that for means which may all go on in float64. "fold" sorts
    the updates by row, and finishes a row at a time.
    """
    combiner, rows = request.combiner, prod(request.dims)
    row_bytes = prod(request.row) * request.updates.itemsize
    if combiner.name == "update":
        return "direct"
    if combiner.state == "position":
        return "fold"
    widens = element_of(request.dtype) in HALVES and not combiner.selects
    # An index plan's order beats the order given once wide rows fall out of the cache.
    far = row_bytes >= tuning.PLANNED_ROW_BYTES and rows * row_bytes >= tuning.PLANNED_TARGET_BYTES
    if request.indices.memo is not None and far and not (widens and target):
        return "fold"
    if not widens and not combiner.state and (target or _fill_is_identity(request)):
        return "direct"
    # A float32 copy of wide rows pays only when each takes several updates.
    weight = 4 if widens and row_bytes >= tuning.MIN_FOLD_BYTES else 1
    if weight * rows > tuning.DENSE_ROWS_PER_UPDATE * count or (target and not target.is_dense):
        return "fold"
    return "sums" if long_rows(request, count) == rows else "totals"


def is_stepwise(request: Scatter[Any]) -> bool:
    """Whether the updates can be applied a few at a time, with no failure but a bad index."""
    combiner, dtype = request.combiner, request.dtype
    if combiner.state or not dtype.isnative or (combiner.name == "div" and dtype.kind in "iu"):
        return False
    widens = element_of(dtype) in HALVES and not combiner.selects
    return not widens and (request.base is not None or _fill_is_identity(request))


def long_rows(request: Scatter[View], count: int) -> int:
    """The most rows that can take enough updates for their mean to go on in float64."""
    if request.combiner.finish != "divide" or not sums_words(request.dtype, request.row):
        return 0
    return most_long_rows(prod(request.dims), count)


def sharing_of(plan: ScatterPlan, count: int, threads: int) -> Sharing:
    """How threads share direct updates: each scans all indices, or those are dealt out first."""
    if not 0 < plan.min_threads <= threads:
        return "serial"
    few_threads = threads <= tuning.FILTER_THREADS
    return "scan" if few_threads or count > tuning.MAX_PARTITIONED else "partition"


def _fill_is_identity(request: Scatter[Any]) -> bool:
    fill = np.zeros((), request.dtype) if request.fill is None else request.fill
    return request.combiner.start(request.dtype).tobytes() == fill.tobytes()
