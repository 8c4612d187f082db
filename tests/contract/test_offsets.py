"""What is particular to `offsets`. The property tests draw them too."""

import numpy as np
import pytest

from tests.support.calls import call
from tests.support.checks import check_call
from tests.support.compare import assert_same

pytestmark = pytest.mark.family("scatter")


@pytest.mark.checked
@pytest.mark.sample(tfo_backend="cpu-1", dtype="i4")
@pytest.mark.parametrize("dtype", ["i4", "u1", ">u8"])
def test_offsets_of_any_dtype_and_stride_cut_indices_and_weights(tfo, dtype):
    rng, offsets = np.random.default_rng(1), np.array([2, 9, 80, 80, 190], dtype)
    options = {"indices": rng.integers(0, 20, 200), "weights": rng.random(200, "f4")}
    table = rng.random((20, 5), "f4")
    check_call(tfo, call("segment_reduce", table, offsets=offsets, **options), layout="reversed")


@pytest.mark.parametrize("policy", ["error", "ignore"])
def test_the_policy_is_for_the_indices(tfo, policy):
    table, offsets, indices = np.array([1.0, 10.0]), np.array([0, 2, 3]), np.array([0, 2, 1])
    options = {"offsets": offsets, "indices": indices, "bad_indices_policy": policy}
    if policy == "ignore":
        assert_same(tfo.segment_reduce(table, **options), [1.0, 10.0])
    else:
        with pytest.raises(IndexError, match=r"indices\[1\] = 2"):
            tfo.segment_reduce(table, **options)


@pytest.mark.checked
@pytest.mark.parametrize("policy", ["error", "ignore"])
@pytest.mark.parametrize(
    ("offsets", "quoted"),
    [([0, 3, 2, 4], r"\[2\] = 2"), ([-1, 2, 3, 4], r"\[0\] = -1"), ([0, 1, 5, 9], r"\[2\] = 5")],
)
def test_a_bad_offset_is_quoted_and_nothing_is_written(tfo, offsets, quoted, policy):
    out = np.full(3, 9.0)
    with pytest.raises(IndexError, match=f"offsets{quoted}, .* between 0 and 4"):
        tfo.segment_reduce(
            np.ones(4), offsets=np.array(offsets), out=out, bad_indices_policy=policy
        )
    assert_same(out, [9.0] * 3)


@pytest.mark.parametrize("shape", [(0,), (0, 3), (4, 0)])
def test_offsets_are_checked_when_there_is_nothing_to_reduce(tfo, shape):
    found = tfo.segment_reduce(np.ones(shape), offsets=np.zeros(3, int), reduce="prod")
    assert_same(found, np.ones((2, *shape[1:])))
    with pytest.raises(IndexError, match=r"offsets\[1\] = 5"):
        tfo.segment_reduce(np.ones(shape), offsets=np.array([0, 5]))


@pytest.mark.host
@pytest.mark.parametrize("dtype", ["U2", "O"])
def test_offsets_select_among_any_items(tfo, dtype):
    words = np.array(["a", "bc", "d"], dtype)
    options = {"offsets": np.array([0, 2, 2, 3]), "fill_value": "-"}
    assert tfo.segment_reduce(words, reduce="first", **options).tolist() == ["a", "-", "d"]
    assert tfo.segment_reduce(words, reduce="last", **options).tolist() == ["bc", "-", "d"]


@pytest.mark.large
def test_a_long_segment_sums_as_it_does_by_ids(tfo):
    data, offsets = np.full((300_000, 2), 0.1, "f4"), np.array([0, 5, 299_000, 300_000])
    ids = np.repeat(np.arange(3), np.diff(offsets))
    assert_same(tfo.segment_reduce(data, offsets=offsets), tfo.segment_reduce(data, ids))


@pytest.mark.arguments
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, TypeError, "either segment_ids or offsets, got neither"),
        ({"segment_ids": [0, 0], "offsets": [0, 2]}, TypeError, "got both"),
        ({"offsets": [[0, 2]]}, ValueError, r"offsets must be 1-D.*\(1, 2\)"),
        ({"offsets": np.zeros(0, int)}, ValueError, r"offsets must be 1-D.*\(0,\)"),
        ({"offsets": [0.0, 2.0]}, TypeError, "offsets"),
        ({"offsets": [0, 2], "num_segments": 2}, ValueError, "num_segments = 2, but 2 offsets"),
        ({"offsets": [0, 2], "indices": [[0, 1]]}, ValueError, "indices must be 1-D"),
    ],
)
def test_bad_arguments(tfo, options, error, message):
    with pytest.raises(error, match=message):
        tfo.segment_reduce(np.ones(2), **options)
