"""`segment_softmax` and its gradient are the dense ones of each segment."""

import numpy as np
import pytest

from tests.support.compare import assert_same

pytestmark = pytest.mark.family("scatter")

IGNORE = {"bad_indices_policy": "ignore"}


def expected_softmax(data, ids, size, dy, log):
    """The result and the gradient, in float64."""
    result, gradient = np.full(data.shape, -np.inf if log else 0.0), np.zeros(data.shape)
    for own in (ids == segment for segment in range(size) if segment in ids):
        centred = data[own].astype("f8") - data[own].max(0)
        logs, upstream = centred - np.log(np.exp(centred).sum(0)), dy[own].astype("f8")
        result[own] = logs if log else np.exp(logs)
        terms = upstream if log else upstream * np.exp(logs)
        gradient[own] = terms - np.exp(logs) * terms.sum(0)
    return result, gradient


@pytest.mark.sample(tfo_backend="cpu-1 cpu-owners", dtype="float32")
@pytest.mark.checked(dtype="float32")
@pytest.mark.on_every_path(dtype="float32")
@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_every_form_gives_each_segment_its_softmax(tfo, dtype, log):
    rng, close = np.random.default_rng(0), 20 * np.finfo(dtype).eps
    for row in (), (4,), (3, 13):
        ids = rng.integers(-1, 6, 300)
        data, dy = rng.normal(0, 1, (2, 300, *row)).astype(dtype)
        data += (ids * 200).astype(dtype).reshape(-1, *(1,) * len(row))  # powers would overflow
        options = IGNORE | {"log": log}
        found = tfo.segment_softmax(data, ids, 5, **options)
        gradient = tfo.gradients.segment_softmax_vjp(dy, data, ids, 5, **options)
        assert found.dtype == gradient.dtype == dtype
        expected = expected_softmax(data, ids, 5, dy, log)
        np.testing.assert_allclose((found, gradient), expected, close, close)
        plan, order = tfo.plan_indices(ids, 5, **IGNORE), ids.argsort(kind="stable")
        assert_same(tfo.segment_softmax(data, plan, **options), found)
        for moved in (data.T, data.T.copy()):
            assert_same(tfo.segment_softmax(moved, ids, 5, axis=-1, **options), found.T.copy())
        offsets = np.searchsorted(ids[order], range(6))
        assert_same(tfo.segment_softmax(data[order], offsets=offsets, log=log), found[order])


def test_out_may_be_the_data_and_is_untouched_by_an_error(tfo):
    data, ids = np.zeros((2, 2)), np.array([[0, 1], [0, 2]])
    with pytest.raises(IndexError, match=r"segment_ids\[1, 1\] = 2"):
        tfo.segment_softmax(data + 1, ids, 2, out=data)
    assert not data.any()
    assert tfo.segment_softmax(data, ids, out=data) is data
    assert data.tolist() == [[0.5, 1], [0.5, 1]]


def test_infinities_and_nan_stay_in_their_segments(tfo):
    data, ids = [-np.inf, 3, np.nan, 1, np.inf, 1, -np.inf, 5], [0, 0, 1, 1, 2, 2, 3, 4]
    assert_same(tfo.segment_softmax(data, ids), np.array([0, 1, *[np.nan] * 5, 1]))


@pytest.mark.arguments
def test_integers_nothing_and_bad_arguments(tfo):
    assert_same(tfo.segment_softmax([7, 7], [0, 0]), np.array([0.5, 0.5]))
    assert tfo.segment_softmax(np.empty((0, 3)), []).shape == (0, 3)
    with pytest.raises(TypeError, match="real numbers, got data of dtype complex128"):
        tfo.segment_softmax([1j], [0])
    with pytest.raises(TypeError, match="segment_softmax takes either segment_ids or offsets"):
        tfo.segment_softmax([1.0])
