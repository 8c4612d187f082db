"""A narrow mean sums a cell's first updates in float32, and any more in float64."""

import numpy as np
import pytest

from numba_tfops._reductions.record import NARROW_SUM_UPDATES as NARROW
from tests.support.compare import assert_same
from tests.support.dtypes import BFLOAT16

LENGTHS = [3, NARROW - 1, NARROW, NARROW + 1, 2 * NARROW + 77]


def mean_of(rows):
    """The rule, on float32 rows."""
    total = np.cumsum(rows[:NARROW], 0)[-1]
    if len(rows) > NARROW:
        total = np.cumsum([total, *rows[NARROW:]], 0, "f8")[-1]
    return (total / len(rows)).astype("f4")


@pytest.mark.parametrize("dtype", ["f4", "c8", "f2", BFLOAT16], ids=str)
def test_a_sum_continues_in_float64_after_the_narrow_updates(mirror, dtype):
    rng, part = np.random.default_rng(0), "f4" if dtype == "c8" else dtype
    cells = rng.permutation(np.repeat(range(len(LENGTHS)), LENGTHS))
    updates = rng.uniform(1, 2, (len(cells), 10)).astype(part)
    # A huge pair that cancels leaves each rounding between the two visible, even in a half.
    for cell in range(len(LENGTHS)):
        first, *_, last = np.flatnonzero(cells == cell)
        updates[cells == cell, :4] /= 500
        updates[first, :4], updates[last, :4] = 2**15, -(2**15)
    means = [mean_of(updates[cells == cell].astype("f4")) for cell in range(len(LENGTHS))]
    expected = np.array(means).astype(part).view(dtype)
    shape = 2 * len(LENGTHS), expected.shape[1]  # so that the call is not dense
    result = mirror.scatter_nd(cells, updates.view(dtype), shape, reduce="mean")
    assert_same(result[: len(LENGTHS)].copy(), expected)
