"""A float32 sum goes on in float64 after a cell's first 1,024 updates, if it is for a mean."""

import numpy as np
import pytest

from tests.support import reference
from tests.support.compare import assert_same
from tests.support.samples import long_and_short_cells

pytestmark = pytest.mark.family("scatter")

# So few rows that all might be long; more than that; and so many that most are empty.
SIZES = [7, 100, 20_000]


def check(tfo, indices, updates, shape, **options):
    expected = reference.scatter_nd(indices, updates, shape, reduce="mean", **options)
    assert_same(tfo.scatter_nd(indices, updates, shape, reduce="mean", **options), expected)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(
    ("dtype", "row"),
    [
        ("float32", ()),
        ("float32", (21,)),
        ("complex64", ()),
        ("float16", (5,)),
        ("bfloat16", ()),
        ("float64", ()),
    ],
    ids=str,
)
def test_cells_on_both_sides_of_the_limit_follow_the_rule(tfo, dtype, row, size):
    indices, updates = long_and_short_cells(dtype, row)
    check(tfo, indices, updates, (size, *row), fill_value=9)


@pytest.mark.parametrize("size", [4, *SIZES[1:]])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_1025th_update_is_the_first_to_be_added_in_float64(tfo, dtype, size):
    # In float32, 2**24 absorbs each 1. The last update leaves only what was not absorbed.
    counts = [1024, 1025, 1026, 1030]
    runs = [[2.0**24, *[1] * (count - 2), -(2.0**24)] for count in counts]
    indices, updates = np.repeat(range(4), counts), np.concatenate(runs).astype(dtype)
    means = tfo.scatter_nd(indices, updates, size, reduce="mean")
    assert_same(means[:4], np.array([0, 0, 1 / 1026, 5 / 1030], "f4").astype(dtype))


@pytest.mark.parametrize("size", SIZES)
def test_dropped_updates_do_not_count_toward_the_limit(tfo, size):
    indices, updates = long_and_short_cells("float32", ())
    indices = np.stack([indices, np.full_like(indices, size)], axis=1).reshape(-1)
    check(tfo, indices, updates.repeat(2), (size,), bad_indices_policy="ignore")


@pytest.mark.parametrize("size", SIZES)
def test_long_means_take_index_pairs_and_repeated_updates(tfo, size):
    indices, updates = long_and_short_cells("float32", (1,))
    pairs = np.stack([indices // 2, indices % 2], axis=1).astype("i4")
    check(tfo, pairs, updates, (size // 2 + 1, 2, 3))


def test_tuples_of_no_index_make_one_long_cell(tfo):
    _, updates = long_and_short_cells("float32", (2,))
    check(tfo, np.zeros((len(updates), 0), int), updates, (2,))


@pytest.mark.large
@pytest.mark.parametrize("size", [2, 100, 3000])
def test_each_column_of_a_very_wide_long_row_has_its_own_mean(tfo, size):
    row = np.arange(2100, dtype="f4")
    means = tfo.scatter_nd(np.ones(2100, int), row[None], (size, 2100), reduce="mean")
    assert_same(means[:2], np.stack([0 * row, row]))


@pytest.mark.large
@pytest.mark.parametrize("size", [1, 100_000])
@pytest.mark.parametrize(("count", "value", "error"), [(10**7, 288.15, 1e-4), (3 * 2**23, 1, 0)])
def test_the_mean_of_millions_of_copies_is_their_value(tfo, count, value, error, size):
    indices, updates = np.zeros(count, "i4"), np.full(count, value, "f4")
    assert abs(float(tfo.scatter_nd(indices, updates, size, reduce="mean")[0]) - value) <= error
