"""What a cell with no value holds, unless `fill_value` says otherwise."""

import numpy as np
import pytest

from tests.support.compare import assert_same

pytestmark = [pytest.mark.family("scatter"), pytest.mark.arguments]

NAN = np.nan
IDS = [0, 1, 1, 2]  # and no 3


@pytest.mark.parametrize(
    ("reduce", "empty"),
    [
        ("sum", 0),
        ("count", 0),
        ("prod", 1),
        ("argmax", -1),
        ("mean", NAN),
        ("max", NAN),
        ("last", NAN),
    ],
)
def test_under_skipna_a_group_of_nans_is_as_empty_as_one_of_nothing(tfo, reduce, empty):
    data, options = np.array([280, NAN, NAN, 290], "f4"), {"reduce": reduce, "skipna": True}
    for found in (
        tfo.segment_reduce(data, IDS, 4, **options),
        tfo.scatter_nd(IDS, data, 4, **options),
    ):
        assert_same(found[[1, 3]], [empty] * 2, found.dtype)
    assert tfo.segment_reduce(data, IDS, 4, **options, fill_value=0)[[1, 3]].tolist() == [0, 0]


@pytest.mark.parametrize("reduce", ["min", "mean", "var", "std", "first"])
@pytest.mark.parametrize("skipna", [False, True])
def test_with_no_values_at_all_only_skipna_gives_nan(tfo, reduce, skipna):
    found = tfo.segment_reduce(np.zeros(0, "f2"), [], 1, reduce=reduce, skipna=skipna)
    assert_same(found, [NAN if skipna else 0], "f2")


def test_integers_have_no_nan_unless_their_result_is_a_float(tfo):
    nothing = np.zeros(0, "i4")
    assert_same(tfo.segment_reduce(nothing, [], 1, reduce="max", skipna=True), [0], "i4")
    assert_same(tfo.segment_reduce(nothing, [], 1, reduce="mean", skipna=True), [NAN])


def test_an_empty_product_is_one_except_in_a_plain_scatter(tfo):
    assert tfo.segment_reduce([2, 3], [0, 0], 2, reduce="prod").tolist() == [6, 1]
    assert tfo.scatter_nd([0, 0], [2, 3], 2, reduce="prod").tolist() == [6, 0]
    assert tfo.scatter_nd([0, 0], [2, 3], 2, reduce="prod", skipna=True).tolist() == [6, 1]


@pytest.mark.sample(tfo_backend="cpu-1", reduce="max")
@pytest.mark.host
@pytest.mark.parametrize("reduce", ["min", "max", "first", "last"])
@pytest.mark.parametrize("skipna", [False, True])
@pytest.mark.parametrize("dtype", ["M8[D]", ">M8[ns]", "m8[s]"])
def test_no_date_is_made_up(tfo, dtype, skipna, reduce):
    times = np.array([5, "NaT", "NaT", 7], dtype)
    empty = "NaT" if skipna or "M" in dtype else 0
    expected, options = np.array([5, "NaT", 7, empty], dtype), {"reduce": reduce, "skipna": skipna}
    assert_same(tfo.segment_reduce(times, IDS, 4, **options), expected)
    assert_same(tfo.scatter_nd(IDS, times, 4, **options), expected)
