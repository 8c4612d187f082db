"""Sorted ids take other kernels than shuffled ones, and must give the same bits."""

import numpy as np
import pytest

from tests.support.calls import call
from tests.support.checks import check_call

pytestmark = pytest.mark.family("scatter")

# Empty, short and long segments, and some on both sides of where a float32 sum widens.
LENGTHS = [0, 47, 48, 300, 0, 1024, 1, 1025, 60, 61, 62, 2100, 5, 49, 0]
IDS = np.repeat(np.arange(len(LENGTHS)), LENGTHS)
OFFSETS = np.cumsum([0, *LENGTHS])


def drawn(*shape):
    return np.random.default_rng(0).uniform(1, 300, shape).astype("f4")


@pytest.mark.checked(reduce="sum")
@pytest.mark.sample(tfo_backend="cpu-1 cpu-folded", reduce="sum")
@pytest.mark.on_every_path(reduce="sum")
@pytest.mark.parametrize("reduce", ["sum", "mean", "var", "argmax", "first"])
@pytest.mark.parametrize(("before", "after"), [((), ()), ((), (3,)), ((2,), ())], ids=str)
def test_runs_of_any_length(tfo, reduce, before, after):
    data, options = drawn(*before, len(IDS), *after), {"axis": len(before), "reduce": reduce}
    check_call(tfo, call("segment_reduce", data, IDS, len(LENGTHS), **options))
    check_call(tfo, call("segment_reduce", data, offsets=OFFSETS[1:-2], **options))


@pytest.mark.host
@pytest.mark.parametrize("skipna", [False, True])
def test_short_runs_take_in_nothing_beyond_their_ends(tfo, skipna):
    data, offsets = np.array([2, 3, np.inf, 5, 6, 7], "f4"), np.array([0, 2, 3, 6])
    options = {"offsets": offsets, "skipna": skipna}
    means, least = tfo.segment_reduce(data, reduce=("mean", "min"), **options)
    assert least.tolist() == [2, np.inf, 5]
    assert means.tolist() == [2.5, np.inf, 6]
    assert tfo.segment_reduce(data, reduce="mean", **options).tolist() == [2.5, np.inf, 6]


@pytest.mark.on_every_path
def test_short_runs_in_place_keep_a_negative_zero(tfo):
    target = tfo.scatter_nd_add(np.full(20, -0.0), np.arange(100) // 5, np.full(100, -0.0))
    assert np.signbit(target).all()


@pytest.mark.checked
@pytest.mark.parametrize("last", [14, 2, 15])
def test_in_place_with_a_last_id_that_may_fall_or_be_bad(tfo, last):
    ids = np.append(IDS, last)
    check_call(
        tfo, call("scatter_nd_add", drawn(len(LENGTHS)), ids, drawn(len(ids))), layout="strided"
    )


@pytest.mark.checked
@pytest.mark.on_every_path(lines="9")
@pytest.mark.parametrize("lines", [8, 9, 67])
def test_any_number_of_lines_along_the_last_axis(tfo, lines):
    ids = np.arange(60) // 7 % 4
    check_call(
        tfo,
        call("segment_reduce", drawn(2, lines, 60), ids, 4, axis=2, reduce="mean"),
        layout="strided",
    )
    check_call(tfo, call("segment_reduce", drawn(lines, 60), ids, 4, axis=1, reduce="mean"))
