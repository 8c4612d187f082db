"""A dense sum, mean or variance is cut into blocks, which follow from its shapes alone."""

import statistics

import numpy as np
import pytest

from numba_tfops._backends.blocks import block_count
from numba_tfops._backends.cpu.runtime.describe import most_tuples
from tests.support import reference
from tests.support.compare import assert_same

pytestmark = pytest.mark.family("scatter")

ROWS = 5


def dense_data(dtype, row, count=0):
    """Ids that leave row 3 empty, and values with gaps, enough for at least two blocks."""
    rng = np.random.default_rng(0)
    count = count or max(17_000 // int(np.prod(row)), 5500)
    real, imaginary = rng.normal(40, 9, (2, count, *row))
    data = (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)
    return rng.choice([0, 1, 2, 4], count, p=[0.7, 0.2, 0.0995, 0.0005]), data


@pytest.mark.sample(tfo_backend="cpu-2", reduce="var")
@pytest.mark.on_every_path(dtype="float32")
@pytest.mark.parametrize(
    ("reduce", "dtype", "row", "skipna"),
    [
        ("sum", "float32", (), False),
        ("sum", "float64", (3,), False),
        ("sum", "complex64", (), True),
        ("mean", "float16", (5,), True),
        ("mean", "int32", (), False),
        ("var", "float32", (), False),
        ("std", "float64", (9,), True),
    ],
    ids=str,
)
def test_ids_offsets_and_plans_all_give_the_bits_of_the_blocks(tfo, reduce, dtype, row, skipna):
    ids, data = dense_data(dtype, row)
    if skipna:
        data[::3] = data[(ids == 4) & (np.arange(len(ids)) < len(ids) // 2)] = np.nan
    options = {"reduce": reduce, "skipna": skipna}
    expected = reference.segment_reduce(data, ids, ROWS, **options)
    for given in (ids, tfo.plan_indices(ids, ROWS)):
        assert_same(tfo.segment_reduce(data, given, ROWS, **options), expected)
    ids = np.sort(ids)
    expected = reference.segment_reduce(data, ids, ROWS, **options)
    assert_same(tfo.segment_reduce(data, ids, ROWS, **options), expected)
    offsets = np.searchsorted(ids, range(ROWS + 1))
    assert_same(tfo.segment_reduce(data, offsets=offsets, **options), expected)


@pytest.mark.checked
@pytest.mark.parametrize("row", [(), (21,)], ids=str)
@pytest.mark.parametrize("share", [(0.6, 0.8), (0.1, 0.1), (0, 0.3)], ids=str)
def test_slices_outside_the_offsets_count_toward_the_blocks(tfo, share, row):
    _, data = dense_data("float32", row)
    offsets = (np.linspace(*share, ROWS + 1) * len(data)).astype(int)
    expected = reference.segment_reduce(data, offsets=offsets)
    assert_same(tfo.segment_reduce(data, offsets=offsets), expected)


@pytest.mark.parametrize("is_sorted", [False, True])
def test_no_layout_changes_the_bits(tfo, is_sorted):
    ids, data = dense_data("float64", (6, 5))
    ids = np.sort(ids) if is_sorted else ids
    expected = tfo.segment_reduce(data, ids, ROWS)
    assert not np.array_equal(expected, tfo.scatter_nd_add(np.zeros_like(expected), ids, data))
    for axis in (1, 2):
        for moved in (np.moveaxis(data, 0, axis), np.moveaxis(data, 0, axis).copy()):
            result = tfo.segment_reduce(moved, ids, ROWS, axis=axis)
            assert_same(np.moveaxis(result, axis, 0).copy(), expected)


def test_gathered_and_weighted_slices_are_cut_by_their_positions(tfo):
    ids, data = dense_data("float32", (4,))
    options = {"indices": np.arange(len(ids)) % 50, "weights": data[:, 0].copy()}
    ids = np.sort(ids)
    expected = reference.segment_reduce(data, ids, ROWS, **options)
    assert_same(tfo.segment_reduce(data, ids, ROWS, **options), expected)
    offsets = np.searchsorted(ids, range(ROWS + 1))
    assert_same(tfo.segment_reduce(data, offsets=offsets, **options), expected)


def test_blocks_far_apart_keep_a_variance_accurate(tfo):
    data = np.append(1e9, np.random.default_rng(0).normal(1e12, 1, 99_999))
    ids = np.arange(len(data)) // 50_000 * (data > 1e10)
    expected = [statistics.pvariance(data[ids == row].tolist()) for row in (0, 1)]
    assert np.allclose(tfo.segment_reduce(data, ids, reduce="var"), expected, rtol=1e-12, atol=0)


def test_only_a_call_with_over_1024_updates_a_row_is_dense():
    for rows in (1, 3, 700, 10**6):
        assert block_count(1024 * rows, rows, 1) == 0 < block_count(1200 * rows, rows, 1)


def test_calls_that_share_a_prepared_call_have_the_same_blocks():
    for count in np.geomspace(1000, 2**40, 3000).astype(int).tolist():
        for shape in ((1, 1), (3, 7), (700, 1), (9000, 64)):
            blocks = block_count(count, *shape)
            assert blocks == block_count(most_tuples(count), *shape)
            assert blocks == len(reference.block_starts(count, *shape))
