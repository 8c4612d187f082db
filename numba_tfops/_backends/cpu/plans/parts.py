"""Share a scatter between threads, so that each destination has one writer."""

from itertools import pairwise

import numpy as np

from numba_tfops._backends.builder import NO_FAULT

from .. import tuning
from ..kernels import scatter
from ..runtime.machine import LINE
from .scatter import ScatterPlan


def balance(
    plan: ScatterPlan, threads: int, samples: np.ndarray, table: np.ndarray, bounds: np.ndarray
) -> None:
    """Put parts of about equal work in the zeroed `table`, and their owners in `bounds`.

    The table has two places for each thread, whose first places are filled first.
    """
    samples.sort()
    samples = samples[samples.searchsorted(0) :]  # without the dropped ones
    width = plan.columns * plan.column_bytes
    most_splits = max(width // tuning.MIN_COLUMN_BYTES, 1) if plan.splits_columns else 1
    parts, lows = cut(
        samples, threads, plan.columns, max(LINE // plan.column_bytes, 1), most_splits
    )
    table[0::2][: len(parts)] = parts[:threads]
    if len(parts) > threads:
        table[1::2][: len(parts) - threads] = parts[threads:]
    bounds[: 1 + len(lows)] = len(lows), *lows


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
