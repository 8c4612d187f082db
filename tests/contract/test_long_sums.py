"""A float32 sum goes on in float64 after a cell's first 1,024 updates."""

import numpy as np
import pytest

from tests.support import reference
from tests.support.compare import assert_same
from tests.support.samples import long_and_short_cells

pytestmark = pytest.mark.family("scatter")

# So few rows that all might be long; more than that; and so many that most are empty.
SIZES = [9, 100, 20_000]


def check(tfo, indices, updates, shape, **options):
    expected = reference.scatter_nd(indices, updates, shape, **options)
    assert_same(tfo.scatter_nd(indices, updates, shape, **options), expected)


@pytest.mark.sample(tfo_backend="cpu-1", reduce="sum", dtype="float32")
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
@pytest.mark.parametrize(("reduce", "fill"), [("sum", None), ("mean", 9)], ids=["sum", "mean"])
def test_cells_on_both_sides_of_the_limit_follow_the_rule(tfo, reduce, fill, dtype, row, size):
    indices, updates = long_and_short_cells(dtype, row)
    updates = (updates / 64).astype(dtype)  # so that a half holds the sums
    check(tfo, indices, updates, (size, *row), reduce=reduce, fill_value=fill)


@pytest.mark.sample(tfo_backend="cpu-1 cpu-2")
@pytest.mark.checked
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("longest", [1024, 1030])
@pytest.mark.parametrize("row", [(), (21,)], ids=str)
def test_one_long_cell_among_short_ones_is_noticed(tfo, row, longest, size):
    rng = np.random.default_rng(0)
    indices = np.append(np.zeros(longest, int), rng.integers(1, size, 3000))
    updates = rng.uniform(0, 1, (len(indices), *row)).astype("f4")
    check(tfo, indices, updates, (size, *row))


@pytest.mark.slow
@pytest.mark.on_every_path(form="sorted")
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("form", ["plan", "sorted", "last axis", "weighted", "gathered", "skipna"])
def test_every_form_of_a_segment_sum_follows_the_rule(tfo, form, size):
    ids, data = long_and_short_cells("float32", (21,))
    options = {
        "last axis": {"axis": 1},
        "weighted": {"weights": data[:, 0].copy()},
        "gathered": {"indices": np.arange(len(ids)) % 50},
        "skipna": {"skipna": True},
    }.get(form, {})
    ids = np.sort(ids) if form == "sorted" else ids
    data = data[:, :8].T.copy() if form == "last axis" else data
    data[::3, 1] = np.nan if form == "skipna" else 1
    given = tfo.plan_indices(ids, size) if form == "plan" else ids
    expected = reference.segment_reduce(data, ids, size, **options)
    assert_same(tfo.segment_reduce(data, given, size, **options), expected)


def test_updates_onto_a_target_stay_in_its_dtype(tfo):
    indices, updates = long_and_short_cells("float32", ())
    expected = np.zeros(7, "f4")
    np.add.at(expected, indices, updates)
    assert_same(tfo.scatter_nd_add(np.zeros(7, "f4"), indices, updates), expected)
    assert_same(tfo.tensor_scatter_nd_add(np.zeros(7, "f4"), indices, updates), expected)
    assert tfo.scatter_nd(indices, updates, 7)[6] != expected[6]


@pytest.mark.parametrize("size", [5, *SIZES[1:]])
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
    indices = np.stack([indices, np.full_like(indices, -1)], axis=1).reshape(-1)
    check(tfo, indices, updates.repeat(2), (2 * size,), bad_indices_policy="ignore")


@pytest.mark.checked
@pytest.mark.parametrize("size", SIZES)
def test_long_sums_take_index_pairs_and_repeated_updates(tfo, size):
    indices, updates = long_and_short_cells("float32", (1,))
    pairs = np.stack([indices // 2, indices % 2], axis=1).astype("i4")
    check(tfo, pairs, updates, (size // 2 + 1, 2, 3))


@pytest.mark.host
def test_tuples_of_no_index_make_one_long_cell(tfo):
    _, updates = long_and_short_cells("float32", (2,))
    check(tfo, np.zeros((len(updates), 0), int), updates, (2,), reduce="mean")


@pytest.mark.checked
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


@pytest.mark.large
@pytest.mark.parametrize("size", [1, 30_000, 3_000_000])
@pytest.mark.parametrize("row", [(), (3,)], ids=str)
def test_the_sum_of_a_million_tenths_is_right(tfo, row, size):
    rng = np.random.default_rng(0)
    indices = rng.permutation(np.append(np.zeros(10**6, int), rng.integers(0, size, 10**5)))
    sums = tfo.scatter_nd(indices, np.full((len(indices), *row), 0.1, "f4"), (size, *row))
    assert np.allclose(sums.T, np.bincount(indices, minlength=size) / 10, rtol=1e-4, atol=0)


@pytest.mark.large
def test_a_long_cell_is_noticed_when_it_is_spread_over_every_threads_share(tfo):
    indices = np.arange(10**6)
    indices[:: 10**6 // 1100] = 0
    updates = np.ones(10**6, "f4")
    updates[0] = 2**24  # which absorbs each 1 in float32
    total = tfo.scatter_nd(indices, updates, 10**6)[0]
    assert total == np.float32(2**24 + np.count_nonzero(indices == 0) - 1024)


@pytest.mark.host
@pytest.mark.parametrize("length", [300, 1030], ids=["a burst", "a long cell"])
def test_a_cell_that_fills_early_in_a_large_call_follows_the_rule(tfo, length):
    rng = np.random.default_rng(0)
    indices = np.append(np.full(length, 7), rng.integers(8, 5000, 40_000))
    check(tfo, indices, rng.uniform(0, 1, len(indices)).astype("f4"), (5000,))


@pytest.mark.checked
def test_long_segments_are_found_among_many_short_ones(tfo):
    lengths = [1025, *[1, 0, 2] * 700, 1024, 1025, 1025, *[0] * 50, 60, 1030]
    ids = np.repeat(np.arange(len(lengths)), lengths)
    data = np.random.default_rng(0).uniform(0, 1, len(ids)).astype("f4")
    result = tfo.segment_reduce(data, offsets=np.cumsum([0, *lengths]))
    assert_same(result, reference.segment_reduce(data, ids, len(lengths)))
