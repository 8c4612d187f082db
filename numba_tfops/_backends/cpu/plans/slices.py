"""Plan a gather or an overwrite whose rows are better copied one by one."""

import numpy as np

from numba_tfops._core.indexing import Policy
from numba_tfops._core.view import View
from numba_tfops._core.views import Axis, extent, merged

from .. import tuning
from ..kernels import slices
from ..runtime.jobs import COUNT, Job, PerTuple
from ..runtime.machine import LINE
from .copy import plan_copy
from .indices import locator, piece_count, row_layout


def plan_slices(
    table: View, indexed: range, rows: View, index_dtype: np.dtype, policy: Policy, gathers: bool
) -> Job | None:
    """A job for the axes of `table` in `indexed`. `rows` has one axis in their place.

    None unless a row has many pieces, which lie closer to each other than the rows do.
    """
    first, end = indexed.start, indexed.stop
    dims, steps = table.shape[first:end], table.strides[first:end]
    shape, strides = (x[:first] + x[end:] for x in (table.shape, table.strides))
    own = rows.strides[:first] + rows.strides[first + 1 :]
    pieces, width = row_layout(table.shape[end:], table.strides[end:], table.itemsize)
    pieces += tuple(merged(map(Axis, shape[:first], own, strides)))
    if 0 in dims or width >= LINE or piece_count(pieces) < tuning.MIN_SLICE_PIECES:
        return None
    apart = [abs(step) for size, step in zip(dims, steps, strict=True) if size > 1]
    if min(abs(axis.source) for axis in pieces) >= min([*apart, LINE]):
        return None
    to, start = (own, strides) if gathers else (strides, own)
    copy, low = plan_copy(shape, to, shape, start, table.itemsize), extent(dims, steps, 0)[0]
    locating = locator(dims, steps, -low, index_dtype, policy)
    # A scatter must keep its rows in order, and rows that are interleaved share their lines.
    by_rows = gathers and not first
    layout = by_rows, COUNT, rows.strides[first], low
    fields = slices.Slices(copy.kernel, copy.units, *layout, copy.fields, locating)
    units = PerTuple(copy.units) if by_rows else copy.units
    return Job(slices.slices(gathers), fields, units, rows.shape[first] * (copy.cost + 20))
