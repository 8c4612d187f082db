"""Share a scatter between threads, so that each destination has one writer."""

from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from numba_tfops._backends.strided import NO_FAULT

from . import tuning
from .kernels import scatter
from .kernels.locate import MAX_AHEAD
from .plans.scatter import ScatterPlan, plan_step
from .runtime.machine import LINE

if TYPE_CHECKING:
    from .device import Host

_INT64 = np.dtype(np.int64)


def scan(
    host: "Host",
    plan: ScatterPlan,
    target: np.ndarray,
    updates: np.ndarray,
    indices: np.ndarray,
    threads: int,
) -> int:
    """Each thread reads all the indices, and keeps its own."""
    parts = np.array(_balance(host, plan, indices, threads)[0], np.int64)
    job = plan_step(scatter.scatter(), plan.scan, len(parts))
    return host.run(job, target, updates, indices, parts, thread_count=threads)


def partition(
    host: "Host",
    plan: ScatterPlan,
    target: np.ndarray,
    updates: np.ndarray,
    indices: np.ndarray,
    threads: int,
) -> int:
    """Indices are read once and dealt to their owners. No write precedes the last check."""
    parts, lows = _balance(host, plan, indices, threads)
    owners = np.array([len(lows), *lows], np.int64)
    slabs = -(-plan.tuples // tuning.SLAB)
    offsets, positions = (host.empty((plan.tuples + MAX_AHEAD,), _INT64) for _ in range(2))
    ends = host.empty((slabs, len(lows)), _INT64)
    job = plan_step(scatter.partition(), plan.scan, slabs, 3)
    fault = host.run(job, offsets, positions, ends, indices, owners, thread_count=threads)
    if fault == NO_FAULT:
        job = plan_step(scatter.scatter_partitioned(), plan.scan, len(parts))
        table = np.array(parts, np.int64)
        host.run(
            job, target, updates, table, offsets, positions, ends, owners, thread_count=threads
        )
    return fault


def _balance(
    host: "Host", plan: ScatterPlan, indices: np.ndarray, threads: int
) -> tuple[list[scatter.Part], list[int]]:
    """Parts of about equal work, and the lowest offset of each owner among them."""
    samples = np.empty(min(tuning.SAMPLES_PER_THREAD * threads, plan.tuples), np.int64)
    samples[0] = len(samples)
    host.run(plan_step(scatter.sample(), plan.scan, 1), samples, indices)
    samples.sort()
    samples = samples[samples.searchsorted(0) :]  # without the dropped ones
    width = plan.columns * plan.column_bytes
    most_splits = max(width // tuning.MIN_COLUMN_BYTES, 1) if plan.splits_columns else 1
    return cut(samples, threads, plan.columns, max(LINE // plan.column_bytes, 1), most_splits)


def cut(
    samples: np.ndarray, threads: int, columns: int, grain: int, most_splits: int
) -> tuple[list[scatter.Part], list[int]]:
    """Cut at quantiles of the sorted offsets. An owner of a hot row is split by columns."""
    total = len(samples)
    quantiles = {samples.item(total * at // threads) for at in range(1, threads)} if total else ()
    lows = sorted({0, *quantiles})
    edges = [*samples.searchsorted(lows).tolist(), total]
    parts = []
    for owner, (low, high) in enumerate(pairwise([*lows, NO_FAULT])):
        share = (edges[owner + 1] - edges[owner]) * threads / max(total, 1)
        splits = min(max(round(share), 1), most_splits)
        step = -(-columns // (splits * grain)) * grain
        for first in range(0, columns, step):
            parts.append(scatter.Part(low, high, first, min(step, columns - first), owner))
    if len(lows) > 1 and edges[1] == 0:  # the lowest owner is expected to get nothing
        return _without_first_owner(parts), [0, *lows[2:]]
    return parts, lows


def _without_first_owner(parts: list[scatter.Part]) -> list[scatter.Part]:
    kept = [part for part in parts if part.owner]
    return [part._replace(low=part.low * (part.owner > 1), owner=part.owner - 1) for part in kept]
