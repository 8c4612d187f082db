"""`segment_scan` gives, at each slice, what `segment_reduce` gives for the slices so far."""

import numpy as np
import pytest

from tests.support import reference
from tests.support.compare import assert_same

pytestmark = pytest.mark.family("scatter")

NAMES = ["sum", "prod", "min", "max", "count", "mean", "last"]
IGNORE = {"bad_indices_policy": "ignore"}


def expected_scan(data, ids, size, **options):
    """A dropped slice reads an extra segment, which is empty."""
    ids = np.where((ids >= 0) & (ids < size), ids, -1)
    prefixes = (
        reference.segment_reduce(data[: at + 1], ids[: at + 1], size + 1, **IGNORE, **options)[row]
        for at, row in enumerate(ids)
    )
    return np.stack(list(prefixes))


@pytest.mark.sample(tfo_backend="cpu-1 cpu-owners", dtype="float32", reduce="mean last")
@pytest.mark.checked(dtype="float32", reduce="mean")
@pytest.mark.on_every_path(dtype="float32", reduce="mean")
@pytest.mark.parametrize("row", [(), (35,)], ids=str)
@pytest.mark.parametrize(
    ("reduce", "dtype"),
    [
        *((name, "float32") for name in NAMES),
        ("sum", "int8"),
        ("mean", "int32"),
        ("prod", "complex64"),
        ("sum", "float16"),
    ],
)
def test_every_form_gives_the_reduction_so_far(tfo, reduce, dtype, row):
    rng = np.random.default_rng(0)
    ids, data = rng.integers(-1, 5, 30), rng.uniform(1, 3, (30, *row)).astype(dtype)
    options = {"reduce": reduce, "skipna": dtype == "float32"}
    if options["skipna"]:
        data[rng.random(data.shape) < 0.3] = np.nan
    expected = expected_scan(data, ids, 4, **options)
    for given in (ids, tfo.plan_indices(ids, 4, **IGNORE)):
        assert_same(tfo.segment_scan(data, given, 4, **IGNORE, **options), expected)
    sparse = np.where(ids == 4, -1, ids * 100)
    assert_same(tfo.segment_scan(data, sparse, 400, **IGNORE, **options), expected)
    for moved in (data.T, data.T.copy()):
        assert_same(
            tfo.segment_scan(moved, ids, 4, axis=-1, **IGNORE, **options), expected.T.copy()
        )
    ids = np.sort(ids)
    found = tfo.segment_scan(data, offsets=np.searchsorted(ids, range(5)), **options)
    assert_same(found, expected_scan(data, ids, 4, **options))


def test_a_long_running_sum_goes_on_in_float64(tfo):
    tenths = np.full(5000, 0.1, "f4")
    for found in (
        tfo.segment_scan(tenths, np.zeros(5000, int)),
        tfo.segment_scan(tenths, offsets=[0, 5000]),
    ):
        assert_same(found[:1024].copy(), tenths[:1024].cumsum())
        assert found[-1] == tfo.segment_reduce(tenths, np.zeros(5000, int), 9)[0]


def test_out_may_be_the_data_and_is_untouched_by_an_error(tfo):
    data, ids = np.arange(1.0, 7).reshape(2, 3), np.array([[0, 1, 0], [0, 1, 2]])
    with pytest.raises(IndexError, match=r"segment_ids\[1, 2\] = 2"):
        tfo.segment_scan(data + 1, ids, 2, out=data)
    with pytest.raises(IndexError, match="offsets"):
        tfo.segment_scan(data + 1, offsets=[1, 0], out=data)
    assert tfo.segment_scan(data, ids, out=data) is data
    assert data.tolist() == [[1, 2, 4], [8, 7, 6]]


@pytest.mark.host
@pytest.mark.arguments
def test_times_fills_and_nothing(tfo):
    dates = np.array(["NaT", 5, "NaT"], "m8[D]").view("M8[D]")
    assert_same(tfo.segment_scan(dates, [0, 0, 0], reduce="last", skipna=True), dates[[0, 1, 1]])
    assert tfo.segment_scan(
        [np.nan, 2], [0, 0], reduce="max", skipna=True, fill_value=-1
    ).tolist() == [-1, 2]
    assert tfo.segment_scan([1, 2], [0, 0], 0, fill_value=7, **IGNORE).tolist() == [7, 7]
    assert tfo.segment_scan(np.empty((0, 3)), []).shape == (0, 3)


@pytest.mark.host
@pytest.mark.arguments
def test_bad_arguments_are_named(tfo):
    with pytest.raises(ValueError, match=r"reduce must be one of .*'count'\], got 'median'"):
        tfo.segment_scan([1.0], [0], reduce="median")
    with pytest.raises(TypeError, match="segment_scan takes either segment_ids or offsets"):
        tfo.segment_scan([1.0])
    with pytest.raises(TypeError, match="numbers and times, got data of dtype <U1"):
        tfo.segment_scan(["a"], [0], reduce="last")
