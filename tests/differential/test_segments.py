"""`segment_reduce` against the calls that it stands for in TensorFlow, pandas and NumPy."""

import numpy as np
import pytest

from tests.support.compare import assert_same

pytestmark = pytest.mark.slow

_rng = np.random.default_rng(0)
# Small integers, so that sums are exact in any order.
DATA = _rng.integers(-4, 5, (60, 3)).astype("f4")
IDS, SOURCES = _rng.integers(0, 9, 60), _rng.integers(0, 60, 60)
_LIMIT = np.finfo("f4").max


@pytest.mark.parametrize(
    ("reduce", "fill"), [("sum", 0), ("prod", 1), ("min", _LIMIT), ("max", -_LIMIT), ("mean", 0)]
)
def test_unsorted_segment_ops(tf, tfo, reduce, fill):
    ids = np.where(IDS == 3, -1, IDS)  # which TensorFlow drops
    expected = getattr(tf.math, f"unsorted_segment_{reduce}")(DATA, ids, 11).numpy()
    options = {"reduce": reduce, "fill_value": fill, "bad_indices_policy": "ignore"}
    np.testing.assert_array_equal(tfo.segment_reduce(DATA, ids, 11, **options), expected)


@pytest.mark.parametrize("reduce", ["sum", "min", "max"])
def test_sorted_segment_ops(tf, tfo, reduce):
    ids = np.sort(IDS) * 2
    expected = getattr(tf.math, f"segment_{reduce}")(DATA, ids).numpy()
    assert_same(tfo.segment_reduce(DATA, ids, reduce=reduce), expected)


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_sparse_segment_ops_and_their_gradients(tf, tfo, reduce):
    ids, data = np.sort(IDS), tf.Variable(DATA)
    with tf.GradientTape() as tape:
        expected = getattr(tf.sparse, f"segment_{reduce}")(data, SOURCES, ids)
    options = {"reduce": reduce, "indices": SOURCES}
    np.testing.assert_allclose(tfo.segment_reduce(DATA, ids, **options), expected, 1e-6)
    gradient = tf.convert_to_tensor(tape.gradient(expected, data, tf.constant(DATA[:9])))
    found = tfo.gradients.segment_reduce_vjp(DATA[:9], DATA, ids, **options)
    np.testing.assert_allclose(found, gradient, atol=1e-6)


@pytest.mark.parametrize(
    "reduce", ["sum", "prod", "min", "max", "mean", "count", "var", "std", "first", "last"]
)
def test_pandas_group_bys(tfo, reduce):
    data = np.where(np.random.default_rng(1).random(DATA.shape) < 0.2, np.nan, DATA)
    expected = pytest.importorskip("pandas").DataFrame(data).groupby(IDS).agg(reduce)
    found = tfo.segment_reduce(data, IDS, reduce=reduce, skipna=True, ddof=1)
    np.testing.assert_allclose(found, expected, 1e-6)


@pytest.mark.parametrize("extreme", ["min", "max"])
def test_pandas_positions(tfo, extreme):
    expected = pytest.importorskip("pandas").DataFrame(DATA).groupby(IDS).agg(f"idx{extreme}")
    assert_same(tfo.segment_reduce(DATA, IDS, reduce=f"arg{extreme}"), expected)


def test_bincount(tfo):
    weights = np.random.default_rng(1).standard_normal(len(IDS))
    assert_same(tfo.segment_reduce(weights, IDS), np.bincount(IDS, weights))
    assert_same(tfo.segment_reduce(IDS, IDS, reduce="count"), np.bincount(IDS))
