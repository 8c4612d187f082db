"""`segment_reduce` in compiled code gives the plain op's bits and errors."""

import numpy as np
import pytest
from numba.core.errors import TypingError

from tests.overloads.compiled import agree, compiled
from tests.support.compare import assert_same

pytestmark = pytest.mark.slow

_rng = np.random.default_rng(0)
DATA, IDS = _rng.normal(1, 0.1, (120, 3)).astype("f4"), _rng.integers(0, 3, 120) * 2
GAPPY = np.where(_rng.random(DATA.shape) < 0.3, np.nan, DATA)
GAPPY[IDS == 2, 0] = np.nan
OFFSETS, ROWS = np.array([2, 50, 50, 110]), _rng.integers(0, 120, 120)


@pytest.mark.sample(reduce="var")
@pytest.mark.oldest(reduce="var")
@pytest.mark.parametrize("reduce", ["prod", "min", "mean", "count", "var", "first", "argmax"])
def test_each_reduction_skips_nan(reduce):
    found = agree("segment_reduce", GAPPY, IDS, reduce=reduce, skipna=True, ddof=1, fastmath=True)
    assert found.shape == (5, 3)


FORMS = {
    "integers widen": (np.int8(DATA * 100), IDS, {}),
    "the last axis": (DATA.T, IDS, {"axis": -1, "reduce": "argmin"}),
    "ids of two axes": (DATA.reshape(3, 8, 15), IDS.reshape(8, 15), {"axis": 1, "reduce": "var"}),
    "dropped ids": (
        DATA,
        IDS - 1,
        {"num_segments": 3, "bad_indices_policy": "ignore", "reduce": "last"},
    ),
    "offsets": (DATA, None, {"offsets": OFFSETS, "reduce": "mean"}),
    "a bag": (DATA, None, {"offsets": OFFSETS, "indices": ROWS, "weights": DATA[:, 0].copy()}),
    "weights for columns": (np.float64(DATA), IDS, {"indices": ROWS, "weights": DATA[:1]}),
    "out": (DATA, IDS, {"num_segments": 5, "out": np.ones((5, 3)), "reduce": "std"}),
    "a weighted mean": (DATA, IDS, {"weights": DATA[:, 0].copy(), "reduce": "mean"}),
    "exponentials": (DATA, IDS, {"reduce": "logsumexp"}),
    "truths": (DATA > 0.9, IDS, {"reduce": "all"}),
    "dense blocks": (np.tile(DATA, (60, 1)), np.tile(IDS, 60), {"reduce": "mean"}),
    "dates": (ROWS.astype("M8[D]"), IDS, {"reduce": "first"}),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form(form):
    data, ids, options = FORMS[form]
    assert isinstance(agree("segment_reduce", data, ids, **options), np.ndarray)


def test_scatter_nd_has_the_same_reductions():
    found = agree("scatter_nd", IDS, GAPPY, (5, 3), reduce="count", skipna=True)
    assert_same(found, [np.sum(~np.isnan(GAPPY[row == IDS]), 0) for row in range(5)])


def test_bad_values_raise_the_plain_errors():
    options = {"indices": ROWS, "weights": np.ones(120), "ddof": 0}
    for ids, size, changed in [
        (IDS, 3, {}),
        (IDS, -1, {}),
        (IDS[1:].copy(), 5, {}),
        (IDS, 5, {"indices": ROWS + 99}),
        (IDS, 5, {"weights": np.ones(2)}),
        (IDS, 5, {"ddof": -1}),
    ]:
        assert isinstance(
            agree("segment_reduce", np.ones(120), ids, size, **options | changed), Exception
        )
    for offsets in [0, 9, 8], [-1, 0], [0, 121], []:
        found = agree("segment_reduce", DATA, None, offsets=np.array(offsets, int), reduce="mean")
        assert isinstance(found, Exception)


@pytest.mark.parametrize(
    ("message", "args", "options"),
    [
        ("either segment_ids or offsets", (DATA,), {}),
        ("weights are for sums and means only", (DATA, IDS), {"weights": DATA, "reduce": "max"}),
        ("segment_ids", (DATA, DATA), {}),
        ("axis", (DATA, IDS), {"axis": 2}),
    ],
)
def test_mistakes_that_the_types_reveal(message, args, options):
    with pytest.raises(TypingError, match=message):
        compiled("segment_reduce", *args, **options)
