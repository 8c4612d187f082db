"""Pick a way to scatter: directly, through a float32 copy of halves, or by sorting and folding."""

from dataclasses import replace
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from numba_tfops._backends.device import Scatter
from numba_tfops._backends.strided import NO_FAULT
from numba_tfops._core.combiners import COMBINERS, NARROW_MEAN_UPDATES
from numba_tfops._core.dtypes import FLOAT64, HALVES, element_of, native
from numba_tfops._core.indexing import Policy
from numba_tfops._core.types import Shape, Strides
from numba_tfops._core.views import Axis, broadcast_strides, dense_strides, is_dense, merged

from . import parallel_scatter, tuning
from .plans.scatter import (
    ADD_TO_SUMS,
    FIND_ZEROS,
    most_long_rows,
    plan_fold,
    plan_scatter,
    plan_settle,
    plan_settle_long,
    plan_sort,
    plan_sum_long,
    plan_widen,
    sums_words,
)

if TYPE_CHECKING:
    from .device import Host

_INT64, _FLOAT32 = np.dtype(np.int64), np.dtype(np.float32)
_ONE = np.ones((), np.int64)


def scatter_rows(host: "Host", target: np.ndarray, work: Scatter, guard: bool) -> int:
    """`StridedDevice.scatter_rows`, for a non-empty target that kernels can handle."""
    if not COMBINERS[work.op].selects and element_of(target.dtype) in HALVES:
        if target.flags.c_contiguous and _is_dense_work(target.shape, work, copies=True):
            totals = host.empty(target.shape, _FLOAT32)
            host.run(plan_widen(target.dtype, target.size), totals, target)
            return _through_totals(host, target, totals, work, None)
        return _fold(host, target, work, fresh=False)
    if work.memo is not None and _plan_pays(target.shape, work):
        return _fold(host, target, work, fresh=False)
    return _directly(host, work.op, target, work, guard and work.memo is None)


def reduce_rows(
    host: "Host", shape: Shape, dtype: np.dtype, work: Scatter, fill: Any, out: Any
) -> tuple[np.ndarray, int]:
    """`StridedDevice.reduce_rows`, for a non-empty result in native byte order."""
    op, halves = work.op, element_of(dtype) in HALVES
    if op == "update" or (op == "add" and fill is None and not halves and work.memo is None):
        result = _filled(host, shape, dtype, fill, work, out)
        return result, _directly(host, op, result, work, False)
    if COMBINERS[op].finish == "position" or (work.memo is not None and _plan_pays(shape, work)):
        dense = False
    elif not COMBINERS[op].selects and halves:
        dense = _is_dense_work(shape, work, copies=True)
    else:
        given = np.zeros((), dtype) if fill is None else fill
        if op != "mean" and COMBINERS[op].start(dtype).tobytes() == given.tobytes():
            result = _filled(host, shape, dtype, fill, work, out)
            return result, _directly(host, op, result, work, False)
        dense = _is_dense_work(shape, work, copies=False)
    if not dense:
        result = _filled(host, shape, dtype, fill, work, out)
        return result, _fold(host, result, work, fresh=True)
    result = totals = host.empty(shape, dtype) if out is None else out
    fill = np.zeros((), dtype) if fill is None else fill
    if _may_have_long_means(shape, work) and _may_all_be_long(shape, work):
        return result, _through_sums(host, result, work, fill)
    if not COMBINERS[op].selects and halves:
        totals = host.empty(shape, _FLOAT32)
    host.fill(totals, COMBINERS[op].start(totals.dtype))
    return result, _through_totals(host, result, totals, work, fill)


def find_zero_divisor(host: "Host", shape: Shape, work: Scatter) -> int:
    updates, step = _update_rows(host, shape, work)
    indices, dtype = host.packed_native(work.indices), native(updates.dtype)
    strides = dense_strides(shape, dtype.itemsize)
    plan = plan_scatter(
        FIND_ZEROS, shape, strides, dtype, dtype, step, indices.shape, indices.dtype, work.policy
    )
    return host.run(plan.scan, updates, updates, indices, plan.whole)


def sort(host: "Host", indices: np.ndarray, dims: Shape, policy: Policy) -> tuple[np.ndarray, int]:
    """The (row, position) of each index tuple, by row and then position; and any bad position."""
    indices, count = host.packed_native(indices), prod(indices.shape[:-1])
    entries, spare = (host.empty((count, 2), _INT64) for _ in range(2))
    return entries, host.run(plan_sort(count, dims, indices.dtype, policy), entries, spare, indices)


def add_to_sums(host: "Host", sums: np.ndarray, shape: Shape, work: Scatter) -> int:
    """Take updates for a result of `shape` into a run of `sums` for each of its rows."""
    return _directly(host, ADD_TO_SUMS, sums, work, False, shape)


def settle_sums(host: "Host", result: np.ndarray, sums: np.ndarray, fill: np.ndarray) -> None:
    """Store the mean of each row's run of `sums`."""
    *dims, words = sums.shape
    filler = host.materialise(fill, result.shape[len(dims) :], None)
    host.run(plan_settle_long(result.dtype, prod(dims), words, False), result, sums, sums, filler)


def _directly(
    host: "Host",
    op: str,
    target: np.ndarray,
    work: Scatter,
    guard: bool,
    meant: Shape | None = None,
) -> int:
    """`meant` is the shape that the updates are for, if it is not the target's."""
    shape, indices = target.shape, host.packed_native(work.indices)
    updates, step = _update_rows(host, shape if meant is None else meant, work)
    plan = plan_scatter(
        op,
        shape,
        target.strides,
        target.dtype,
        updates.dtype,
        step,
        indices.shape,
        indices.dtype,
        work.policy,
    )
    threads = host.threads_for(plan.scan.cost) if plan.min_threads else 1
    if threads < plan.min_threads:
        threads = 1
    if threads > tuning.FILTER_THREADS and plan.tuples <= tuning.MAX_PARTITIONED:
        return parallel_scatter.partition(host, plan, target, updates, indices, threads)
    one_block = plan.tuples <= tuning.BLOCK and threads == 1  # `scan` checks it before any write
    if guard and not one_block:
        fault = host.find_bad_index(indices, shape[: indices.shape[-1]], work.policy)
        if fault != NO_FAULT:
            return fault
    if threads > 1:
        return parallel_scatter.scan(host, plan, target, updates, indices, threads)
    job = plan.scan if one_block else plan.serial
    return host.run(job, target, updates, indices, plan.whole, thread_count=1)


def _through_totals(
    host: "Host", result: np.ndarray, totals: np.ndarray, work: Scatter, fill: np.ndarray | None
) -> int:
    """Scatter into `totals`, count each row's updates, then finish the rows of `result`."""
    depth = work.indices.shape[-1]
    fault = _directly(host, "add" if work.op == "mean" else work.op, totals, work, False)
    if fault != NO_FAULT:
        return fault
    tally = host.full(result.shape[:depth] or (1,), _INT64, None, work.indices.size)
    _directly(host, "add", tally, replace(work, updates=_ONE), False)
    row = result.shape[depth:]
    stores, fills = totals is not result or work.op == "mean", fill is not None
    job = plan_settle(work.op, result.dtype, tally.size, prod(row) * result.itemsize, stores, fills)
    filler = host.materialise(fill, row, None) if fills else tally
    host.run(job, result, totals, tally, filler)
    if _may_have_long_means(result.shape, work):
        _redo_long_means(host, result, tally, work, filler)
    return NO_FAULT


def _through_sums(host: "Host", result: np.ndarray, work: Scatter, fill: np.ndarray) -> int:
    """Take means in one pass, with float64 sums for every row."""
    sums = host.full(_sums_shape(result.shape, work), FLOAT64, None, work.indices.size)
    fault = add_to_sums(host, sums, result.shape, work)
    if fault == NO_FAULT:
        settle_sums(host, result, sums, fill)
    return fault


def _redo_long_means(
    host: "Host", result: np.ndarray, tally: np.ndarray, work: Scatter, filler: np.ndarray
) -> None:
    """Replace the means of any rows that took too many updates for float32."""
    shape, indices = _sums_shape(result.shape, work), host.packed_native(work.indices)
    updates, step = _update_rows(host, result.shape, work)
    slots, words = most_long_rows(tally.size, prod(indices.shape[:-1])), shape[-1]
    sums, rows = host.empty((slots, words), FLOAT64), host.empty((slots,), _INT64)
    job = plan_sum_long(shape, updates.dtype, step, indices.shape, indices.dtype, work.policy)
    host.run(job, sums, rows, tally, updates, indices)
    host.run(plan_settle_long(result.dtype, slots, words, True), result, sums, rows, filler)


def _fold(host: "Host", target: np.ndarray, work: Scatter, fresh: bool) -> int:
    shape, depth = target.shape, work.indices.shape[-1]
    entries = None if work.memo is None else work.memo.get("sorted")
    if entries is None:
        entries, fault = sort(host, work.indices, shape[:depth], work.policy)
        if fault != NO_FAULT:
            return fault
    updates, step = _update_rows(host, shape, work)
    initial = updates
    if fresh and COMBINERS[work.op].finish != "position":
        initial = host.materialise(COMBINERS[work.op].start(target.dtype), shape[depth:], None)
    job = plan_fold(
        work.op,
        shape,
        target.strides,
        target.itemsize,
        updates.dtype,
        step,
        work.indices.shape,
        fresh,
    )
    return host.run(job, target, updates, entries, initial)


def _filled(
    host: "Host", shape: Shape, dtype: np.dtype, fill: Any, work: Scatter, out: Any
) -> np.ndarray:
    if out is None:
        return host.full(shape, dtype, fill, work.indices.size + work.updates.nbytes // 4096)
    host.fill(out, fill)
    return out


def _row_bytes(shape: Shape, work: Scatter) -> int:
    return prod(shape[work.indices.shape[-1] :]) * work.updates.itemsize


def _is_dense_work(shape: Shape, work: Scatter, copies: bool) -> bool:
    """Whether the updates are so many that a pass over every row adds little."""
    *counts, depth = work.indices.shape
    # A float32 copy of wide rows pays only when each takes several updates.
    weight = 4 if copies and _row_bytes(shape, work) >= tuning.MIN_FOLD_BYTES else 1
    return weight * prod(shape[:depth]) <= tuning.DENSE_ROWS_PER_UPDATE * prod(counts)


def _sums_shape(shape: Shape, work: Scatter) -> Shape:
    depth = work.indices.shape[-1]
    return *shape[:depth], sums_words(work.updates.dtype, shape[depth:])


def _may_have_long_means(shape: Shape, work: Scatter) -> bool:
    """Whether a row can take enough updates for its float32 sums to go on in float64."""
    many = work.op == "mean" and prod(work.indices.shape[:-1]) > NARROW_MEAN_UPDATES
    return many and _sums_shape(shape, work)[-1] > 0


def _may_all_be_long(shape: Shape, work: Scatter) -> bool:
    *counts, depth = work.indices.shape
    return most_long_rows(prod(shape[:depth]), prod(counts)) == prod(shape[:depth])


def _plan_pays(shape: Shape, work: Scatter) -> bool:
    """Whether an index plan's sorted order beats the order given."""
    return (
        work.op != "update"
        and prod(shape) * work.updates.itemsize >= tuning.PLANNED_TARGET_BYTES
        and _row_bytes(shape, work) >= tuning.PLANNED_ROW_BYTES
    )


def _update_rows(host: "Host", shape: Shape, work: Scatter) -> tuple[np.ndarray, int]:
    """The updates as contiguous rows, and the bytes from one to the next."""
    updates = work.updates
    packed, step = _update_layout(
        shape, work.indices.shape, updates.shape, updates.strides, updates.itemsize
    )
    if packed is None:
        return updates, step
    if step == 0 and updates.ndim:
        updates = updates[(*(0,) * (work.indices.ndim - 1), ...)]
    return host.materialise(updates, packed, None), step


@tuning.cached_plan
def _update_layout(
    target: Shape, indices: Shape, shape: Shape, strides: Strides, itemsize: int
) -> tuple[Shape | None, int]:
    """The shape to copy the updates to, if they cannot be used as they are; and their step."""
    counts, row = indices[:-1], target[indices[-1] :]
    strides = broadcast_strides(shape, strides, len(counts) + len(row))
    outer = merged(Axis(size, 0, step) for size, step in zip(counts, strides, strict=False))
    step = outer[0].source if outer else 0
    if len(outer) < 2 and is_dense(row, strides[len(counts) :], itemsize):
        return None, step
    if len(outer) < 2 and step == 0:
        return row, 0
    return counts + row, prod(row) * itemsize
