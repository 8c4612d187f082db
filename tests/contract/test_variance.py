"""A variance is accurate whatever a cell's first value is."""

import numpy as np
import pytest

from tests.support import reference
from tests.support.compare import assert_same

pytestmark = pytest.mark.family("scatter")


@pytest.mark.parametrize("size", [3, 2000])
@pytest.mark.parametrize("row", [(), (19,)], ids=str)
@pytest.mark.parametrize("skipna", [False, True])
def test_the_origin_moves_at_the_same_counts_on_every_path(tfo, skipna, row, size):
    rng = np.random.default_rng(0)
    ids = rng.permutation(np.repeat(range(3), [32, 33, 600]))
    data = rng.normal(1e6, 1, (len(ids), *row)).astype("f4")
    data[(rng.random(data.shape) < 0.3) & skipna] = np.nan
    options = {"reduce": "var", "skipna": skipna}
    expected = reference.segment_reduce(data, ids, size, **options)
    assert_same(tfo.segment_reduce(data, ids, size, **options), expected)


@pytest.mark.large
@pytest.mark.parametrize("odd", [1, 40, 1000])
def test_odd_values_at_the_start_cancel_nothing(tfo, odd):
    data = np.full(10**7, 293.15)
    data[:odd] = -9999
    found = tfo.segment_reduce(data, np.zeros(len(data), "i4"), 1, reduce="var")
    assert found[0] == pytest.approx(data.var(), rel=1e-8)
