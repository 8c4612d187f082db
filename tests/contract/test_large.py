"""The contract at sizes that take the parallel paths, against exact vectorised oracles."""

import functools
import operator

import numpy as np
import pytest

from tests.support.calls import call
from tests.support.checks import check_call
from tests.support.compare import assert_same
from tests.support.dtypes import BFLOAT16, COMBINERS, REDUCTIONS
from tests.support.memory import Arena
from tests.support.samples import each_op, run_into

pytestmark = [pytest.mark.large, pytest.mark.slow]
scatter = pytest.mark.family("scatter")
UFUNCS = {
    "update": lambda old, new: new,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": np.minimum,
    "max": np.maximum,
}

# (target rows, row width, updates), chosen to suit different ways of splitting the work.
GEOMETRIES = {
    "cells": (3_000_017, 1, 400_009),
    "narrow rows": (200_003, 3, 300_007),
    "rows": (5_003, 67, 20_011),
    "few wide rows": (3, 40_009, 41),
}


def near_one(shape, dtype="f4"):
    """Values whose sums and products show their order in the last bits, and never overflow."""
    return np.random.default_rng(shape).uniform(0.99, 1.01, shape).astype(dtype)


def random_rows(rows, count, hot=0.0):
    rng = np.random.default_rng(count)
    return np.where(rng.random(count) < hot, rows // 2, rng.integers(0, rows, count))


def in_rounds(indices):
    """Positions in groups without duplicates: each row's first update, then its second, ..."""
    order = np.argsort(indices, kind="stable")
    turn = np.arange(len(order)) - np.searchsorted(indices[order], indices[order])
    return np.split(order[np.argsort(turn, kind="stable")], np.cumsum(np.bincount(turn))[:-1])


def serial(op, start, indices, updates):
    result = start.astype("f4" if start.itemsize == 2 else start.dtype)
    for positions in in_rounds(indices):
        rows = indices[positions]
        result[rows] = UFUNCS[op](result[rows], updates[positions].astype(result.dtype))
    return result.astype(start.dtype)


def problem(geometry, dtype="f4"):
    rows, width, count = GEOMETRIES[geometry]
    return near_one((rows, width), dtype), random_rows(rows, count), near_one((count, width), dtype)


@pytest.mark.sample(tfo_backend="cpu-2 cpu-7", op="add update max", dtype="f4")
@scatter
@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize(
    ("op", "dtype"),
    [(op, "f4") for op in COMBINERS] + [("add", "f2"), ("mul", BFLOAT16), ("sub", "c8")],
    ids=str,
)
def test_scatter_equals_a_serial_loop(tfo, geometry, op, dtype):
    start, indices, updates = problem(geometry, dtype)
    expected, arena = serial(op, start, indices, updates), Arena()
    assert_same(getattr(tfo, f"tensor_scatter_nd_{op}")(start, indices, updates), expected)
    ref = arena.place(start)
    assert_same(getattr(tfo, f"scatter_nd_{op}")(ref, indices, updates), expected)
    arena.assert_untouched(but=ref)


@scatter
@pytest.mark.parametrize("layout", ["fortran", "mixed", "unaligned", "big-endian"])
@pytest.mark.parametrize("policy", ["ignore", "wrap"])
def test_policies_hold_in_other_layouts(tfo, layout, policy):
    start, indices, updates = problem("rows")
    stray, arena = indices + len(start) * (np.arange(len(indices)) % 5 - 2), Arena()
    kept = (stray == indices) | (policy == "wrap")
    ref, *inputs = (arena.place(array, layout) for array in (start, stray, updates))
    tfo.scatter_nd_add(ref, *inputs, bad_indices_policy=policy)
    assert_same(ref, serial("add", start, indices[kept], updates[kept]))
    arena.assert_untouched(but=ref)


@pytest.mark.sample(tfo_backend="cpu-2 cpu-7", reduce="max mean")
@scatter
@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_reductions_equal_a_serial_loop(tfo, geometry, reduce):
    start, indices, updates = problem(geometry)
    updates = updates.round(3)  # for ties
    op = "add" if reduce == "mean" else reduce.removeprefix("arg")
    start[...] = {"mul": 1, "min": np.inf, "max": -np.inf}.get(op, 0)
    expected = serial(op, start, indices, updates)
    counts = np.bincount(indices, minlength=len(start))
    if reduce == "mean":
        expected /= np.maximum(counts, 1).astype("f4")[:, None]
    elif reduce != op:
        winners = np.where(updates == expected[indices], np.arange(len(indices))[:, None], 2**62)
        expected = serial("min", np.full(start.shape, 2**62), indices, winners)
    expected[counts == 0] = -5
    result = tfo.scatter_nd(indices, updates, start.shape, reduce=reduce, fill_value=-5)
    assert_same(result, expected)


@scatter
@pytest.mark.parametrize(("rows", "width", "count"), [(2_000_003, 1, 10**6), (5003, 64, 30_000)])
def test_a_hot_row_takes_its_updates_in_order(tfo, rows, width, count):
    indices, updates = random_rows(rows, count, hot=0.9), near_one((count, width))
    hot = indices == rows // 2
    narrow = np.cumsum(updates[hot][:1024], 0)[-1:]
    total = np.cumsum(np.concatenate([narrow, updates[hot][1024:]], dtype="f8"), 0)[-1]
    for op, folded in [("add", total), ("update", updates[hot][-1])]:
        expected = serial(op, np.zeros((rows, width), "f4"), indices[~hot], updates[~hot])
        expected[rows // 2] = folded
        assert_same(tfo.scatter_nd(indices, updates, (rows, width), reduce=op), expected)


@scatter
@pytest.mark.parametrize("dtype", ["i4", "i8", "f4", "f8"])
def test_no_update_is_lost(tfo, dtype):
    indices = random_rows(3, 10**6).astype("i1")
    for ones in (1, np.ones(10**6, dtype)):
        result = tfo.scatter_nd_add(np.zeros(3, dtype), indices, ones)
        assert_same(result, np.bincount(indices), dtype)


@scatter
def test_the_order_of_a_sum_is_the_same_on_every_run(tfo):
    cells = 300_000
    indices, updates = np.tile(np.arange(cells), 3), np.repeat(np.float32([1e8, 1, -1e8]), cells)
    for _ in range(3):
        assert_same(tfo.scatter_nd(indices, updates, cells), np.zeros(cells, "f4"))


@pytest.mark.sample(tfo_backend="cpu-2")
@each_op(["scatter_nd_add", "tensor_scatter_nd_update", "scatter_nd", "gather", "gather_nd"])
@pytest.mark.parametrize("bad", [[300_006], [200_000, 100_001, 300_006]])
def test_the_first_bad_index_is_reported_and_nothing_is_written(tfo, name, bad):
    start, indices, updates = problem("narrow rows")
    indices[bad] = -1
    arguments = {
        "scatter_nd": (indices, updates, start.shape),
        "gather": (start, indices),
        "gather_nd": (start, indices[:, None]),
    }.get(name, (start + 1, indices, updates))
    arena = Arena()
    target = arena.place(updates if "gather" in name else start)
    with pytest.raises(IndexError, match=rf"indices\[{min(bad)}\]"):
        run_into(tfo, call(name, *arguments), target)
    arena.assert_untouched()


@scatter
def test_one_late_zero_divisor_stops_everything(tfo):
    start, indices, updates = (array.astype("i4") + 2 for array in problem("rows"))
    updates[-1, -1], ref = 0, start.copy()
    with pytest.raises(ZeroDivisionError):
        tfo.scatter_nd_div(ref, indices - 2, updates)
    assert_same(ref, start)


@scatter
def test_a_zero_complex_divisor_skips_no_other_update(tfo):
    start, indices, _ = problem("rows", "c8")
    divisors = np.full((len(indices), 1), 2, "c8")
    divisors[0] = 0
    result = tfo.tensor_scatter_nd_div(start, indices, divisors)
    expected = start * 0.5 ** np.bincount(indices, minlength=len(start))[:, None]
    others = np.arange(len(start)) != indices[0]
    assert_same(result[others], expected[others], "c8")
    assert not np.isfinite(result[indices[0]]).any()


@pytest.mark.sample
@pytest.mark.family("gather")
@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("layout", ["c", "fortran"])
def test_gather_equals_numpys_indexing(tfo, geometry, layout):
    params, indices, _ = problem(geometry)
    params = Arena().place(params, layout)
    expected = params[indices]
    assert_same(tfo.gather(params, indices), expected)
    assert_same(tfo.gather(params.T, indices, axis=1), expected.T)
    assert_same(tfo.gather_nd(params, indices[:, None] - len(params), wrap_negative=True), expected)
    indices[::7], expected[::7] = len(params), -5
    assert_same(tfo.gather(params, indices, bad_indices_policy="ignore", fill_value=-5), expected)


@pytest.mark.sample
@pytest.mark.family("gather")
def test_batched_and_deep_gathers_equal_numpys_indexing(tfo):
    params = near_one((301, 1009))
    columns = random_rows(1009, 301 * 2003).reshape(301, -1)
    expected = np.take_along_axis(params, columns, 1)
    assert_same(tfo.gather(params, columns, batch_dims=1), expected)
    assert_same(tfo.gather_nd(params, columns[..., None], 1), expected)
    assert_same(tfo.gather_nd(params, (np.arange(301)[:, None], columns)), expected)


@pytest.mark.sample(tfo_backend="cpu-2 cpu-7", layout="c")
@pytest.mark.family("copy")
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((4_000_037,), "u1"), ((1201, 1103, 3), "u1"), ((1031, 1009), "f4"), ((2, 250_007), "f8")],
)
@pytest.mark.parametrize("layout", ["c", "fortran", "mixed"])
def test_copies_equal_numpys(tfo, shape, dtype, layout):
    array = np.random.default_rng(0).integers(0, 255, shape, "u1").astype(dtype)
    spec = [0, -2], [0, 0], [1, -2], 0, 2, 1  # [..., -2::-2]
    window = array[..., -2::-2] + 1
    assert_same(tfo.copy(array.T), array.T)
    for sample in [
        call("copy", array),
        call("copyto", array, array[1]),
        call("reverse", array, -1),
        call("reverse", array, 0),
        call("broadcast_to", array[..., :1], shape),
        call("strided_slice", array, *spec),
        call("strided_slice_grad", shape, *spec[:3], window, *spec[3:]),
        call("tensor_strided_slice_update", array, *spec[:3], window, *spec[3:]),
    ]:
        check_call(tfo, sample, layout=layout, out=layout != "fortran")


@pytest.mark.sample(tfo_backend="cpu-2")
@pytest.mark.family("add_n")
@pytest.mark.parametrize(("count", "dtype"), [(2, "f4"), (11, "f4"), (5, "f2"), (3, "c8")])
def test_add_n_equals_a_left_to_right_sum(tfo, count, dtype):
    inputs = list(near_one((count, 701, 1009), dtype))
    wide = [array.astype("f4" if dtype == "f2" else dtype) for array in inputs]
    expected = functools.reduce(operator.add, wide).astype(dtype)
    assert_same(tfo.add_n(inputs), expected)
    assert_same(tfo.add_n([np.asfortranarray(inputs[0]), *inputs[1:]]), expected)


def test_memory_is_not_reused_while_a_view_of_a_result_lives(tfo):
    size = 5_000_000
    tail = tfo.broadcast_to(np.float64(1), size)[-3:]
    for value in (2.0, 3.0):
        assert tfo.broadcast_to(value, size).min() == value
    assert_same(tail, [1.0, 1.0, 1.0])
    assert tfo.scatter_nd([0], [1.0], size).sum() == 1  # zeros are not what was there before
    assert tfo.strided_slice_grad(size, [0], [1], [1], [1.0]).sum() == 1


@pytest.mark.host
def test_offsets_beyond_int32_are_reached_by_int32_indices(tfo):
    table = np.zeros((70_000, 32_768), "u1")  # 2.3 GB, of which one row is ever touched
    last, row = np.array([[69_999]], "i4"), np.arange(32_768).astype("u1")[None]
    tfo.scatter_nd_add(table, last, row)
    assert_same(table[-1:], row)
    assert_same(tfo.gather_nd(table, last), row)
    assert_same(tfo.gather(table, last[0]), row)
    assert_same(tfo.gather_nd(table, np.array([[69_999, 5]], "i4")), [5], "u1")
    assert_same(tfo.strided_slice(table, [69_999], [0], [-69_998]), [row[0], table[1]])
