"""datetime64 and timedelta64 have an order, in which NaT wins as NaN does."""

import random

import numpy as np
import pytest

from tests.support.calls import call
from tests.support.checks import check_call
from tests.support.compare import assert_same
from tests.support.samples import times_with_nat

pytestmark = [pytest.mark.family("scatter"), pytest.mark.host, pytest.mark.slow]
ORDERS = ["min", "max", "argmin", "argmax"]
each_dtype = pytest.mark.parametrize("dtype", ["M8[s]", "m8[ns]", ">M8[D]"])
each_row = pytest.mark.parametrize("row", [(), (3,), (19,)], ids=str)


@each_dtype
@each_row
@pytest.mark.parametrize(("op", "ufunc"), [("min", np.minimum), ("max", np.maximum)])
def test_min_and_max_into_a_target_agree_with_numpy(tfo, op, ufunc, row, dtype):
    indices, updates = times_with_nat(dtype, 40, row)
    target = updates[-12:].copy()
    expected = target.astype(target.dtype.newbyteorder("="))
    ufunc.at(expected, indices, updates.astype(expected.dtype))
    assert_same(getattr(tfo, f"tensor_scatter_nd_{op}")(target, indices, updates), expected)
    assert_same(getattr(tfo, f"scatter_nd_{op}")(target, indices, updates), expected)


@pytest.mark.sample(tfo_backend="cpu-1", reduce="max")
@each_dtype
@each_row
@pytest.mark.parametrize("size", [12, 200])
@pytest.mark.parametrize("reduce", ORDERS)
def test_reductions_of_times_follow_the_reference_in_any_layout(tfo, reduce, size, row, dtype):
    sample = call("scatter_nd", *times_with_nat(dtype, 40, row), (size, *row), reduce=reduce)
    for seed in range(3):
        check_call(tfo, sample, random.Random(seed))


@pytest.mark.parametrize("reduce", ["argmin", "argmax"])
def test_the_first_nat_wins_the_arg_forms(tfo, reduce):
    dates = np.array(["2020-01-01", "NaT", "1900-01-01", "NaT", "2100-01-01"], "M8[D]")
    assert_same(tfo.scatter_nd([0] * 5, dates, 2, reduce=reduce), [1, -1])


def test_an_unreached_cell_holds_nat_or_the_fill(tfo):
    dates = np.array(["1960-05-01", "1950-05-01"], "M8[D]")
    latest = tfo.scatter_nd([0, 0], dates, 2, reduce="max")
    assert_same(latest, ["1960-05-01", "NaT"], "M8[D]")
    earliest = tfo.scatter_nd([0, 0], dates, 2, reduce="min", fill_value="2000-01-01")
    assert_same(earliest, ["1950-05-01", "2000-01-01"], "M8[D]")


def test_updates_are_compared_in_the_unit_of_the_target(tfo):
    target = np.array([90, 30], "m8[s]")
    assert_same(tfo.scatter_nd_min(target, [0, 1], np.array([1, 1], "m8[m]")), [60, 30], "m8[s]")


@pytest.mark.parametrize("dtype", ["M8", "m8"])
@pytest.mark.parametrize("reduce", ["min", "max"])
def test_nat_needs_no_unit(tfo, reduce, dtype):
    nat = np.array(["NaT"], dtype)
    assert_same(tfo.scatter_nd([0], nat, 1, reduce=reduce), nat)


@pytest.mark.arguments
@pytest.mark.parametrize(
    ("reduce", "dtype"), [("add", "M8[s]"), ("mul", "M8[s]"), ("mean", "M8[s]"), ("mul", "m8[s]")]
)
def test_dates_have_no_arithmetic_and_durations_no_product(tfo, reduce, dtype):
    with pytest.raises(TypeError, match=f"{reduce} is not defined"):
        tfo.scatter_nd([0], np.zeros(1, dtype), 1, reduce=reduce)
