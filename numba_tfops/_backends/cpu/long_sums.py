"""Keep float32 sums at float32's speed unless some cell really takes too many updates for it."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

import numpy as np

from numba_tfops._backends.requests import Scatter
from numba_tfops._core.combiners import NARROW_SUM_UPDATES
from numba_tfops._core.dtypes import INT64
from numba_tfops._core.view import View
from numba_tfops._core.views import dense_strides

from . import tuning
from .kernels import tally
from .kernels.describe import most_tuples
from .plans.indices import locator
from .runtime.jobs import COUNT, Job
from .steps import Steps

AddSteps = Callable[[Scatter[View]], None]


def is_worth_counting(request: Scatter[View], for_scan: bool) -> bool:
    """Whether a pass to count each row's updates may save more than it costs."""
    rows, count = prod(request.dims), most_tuples(request.indices.count)
    if not request.may_sum_long or count > rows * NARROW_SUM_UPDATES:
        return False
    # A scan of single numbers whose states are in cache counts them more cheaply as it adds them.
    return not (for_scan and prod(request.shape) == rows <= tuning.SCAN_COUNTED_ROWS)


def by_longest_cell(
    steps: Steps, request: Scatter[View], if_short: AddSteps, otherwise: AddSteps
) -> None:
    """Count each row's updates. If all are few, go on with a request that says so."""
    indices = steps.packed_indices(request.indices)
    (tuples,), count, dims = indices.arrays, most_tuples(indices.count), request.dims
    wanted = max(count // tuning.UPDATES_PER_BUCKET, min(count, tuning.CACHED_BUCKETS))
    bits = (min(prod(dims), wanted) - 1).bit_length()
    fields = tally.Tally(
        tuples=COUNT,
        shares=min(max(count // tuning.TALLY_SHARE, 1), tuning.MAX_TALLY_SHARES),
        buckets=1 << bits,
        shift=32 - bits if prod(dims) > 1 << bits else 0,
        locator=locator(dims, dense_strides(dims, 1), 0, tuples.dtype, indices.policy),
    )
    tables = steps.empty((fields.shares, fields.buckets), np.dtype(f"u{tally.COUNT_BYTES}"))
    crowded = steps.empty((1,), INT64)
    steps.launch(Job(tally.tally(), fields, fields.shares, cost=count), tables, tuples)
    steps.launch(Job(tally.find_crowded(), fields, 1, cost=0, written=2), crowded, tables)
    request = replace(request, indices=indices)
    steps.branch(
        crowded[0], lambda: if_short(replace(request, short_cells=True)), lambda: otherwise(request)
    )
