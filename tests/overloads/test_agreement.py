"""Compiled calls give the bits of the plain ops and of the reference."""

import random

import numba
import numpy as np
import pytest

import numba_tfops as tfo
from numba_tfops._reductions.record import NARROW_SUM_UPDATES
from tests.overloads.compiled import agree, by_reference, compiled, plain
from tests.support import calls, dtypes, values
from tests.support.compare import assert_fresh, assert_same
from tests.support.memory import WRITABLE_LAYOUTS

pytestmark = pytest.mark.slow

NUMERIC = [dtype for dtype in dtypes.NUMERIC if dtype not in dtypes.HALVES]
LAYOUTS = [layout for layout in WRITABLE_LAYOUTS if layout != "big-endian"]
ONE_OF_EACH_KIND = [np.dtype(name) for name in ("f4", "i1", "u8", "c8", "?")]


def check_random(make_call, seed, dtypes_to_try):
    rnd = random.Random(seed)
    name, args, kwargs = make_call(rnd, rnd.choice(dtypes_to_try))
    name = name.removeprefix("tensor_")
    kwargs.pop("use_locking", None)
    if name == "gather_nd" and not isinstance(args[1], tuple):
        kwargs["depth"] = args[1].shape[-1]
    agree(name, *args, oracle=by_reference, layouts=LAYOUTS, rnd=rnd, **kwargs)


def defined_for(op):
    return [dtype for dtype in NUMERIC if dtypes.supports(op, dtype)]


@pytest.mark.sample(op="add")
@pytest.mark.oldest(op="add")
@pytest.mark.parametrize("op", dtypes.COMBINERS)
def test_random_scatters(op):
    check_random(lambda rnd, dtype: calls.scatter(rnd, dtype, op), op, defined_for(op))


@pytest.mark.sample(op="mean")
@pytest.mark.oldest(op="add")
@pytest.mark.parametrize("op", dtypes.REDUCTIONS)
def test_random_reductions(op):
    check_random(lambda rnd, kind: calls.scatter_nd(rnd, kind, op), op, defined_for(op))


@pytest.mark.sample(seed="0")
@pytest.mark.oldest(seed="0")
@pytest.mark.parametrize("seed", range(5))
def test_random_gathers(seed):
    check_random(calls.gather_nd, seed, NUMERIC + dtypes.OPAQUE)


@pytest.mark.parametrize(("op", "dtype"), dtypes.pairs(dtypes.COMBINERS, ONE_OF_EACH_KIND))
def test_combiners_keep_their_bits_under_fastmath(op, dtype):
    rnd = random.Random(1)
    indices = values.indices(rnd, (12,), (3,), [np.dtype("i8")])
    for style in values.STYLES:
        ref, updates = (values.array(rnd, (n, 37), dtype, [style]) for n in (3, 12))
        if op == "div" and ref.dtype.kind in "iu":
            updates[updates == 0] = 1
        agree(f"scatter_nd_{op}", ref, indices, updates, oracle=by_reference, fastmath=True)


def test_fastmath_does_not_reorder_a_sum():
    updates = np.tile(np.float32([1e8, 1, -1e8]), 100)
    result = compiled("scatter_nd", np.zeros((300, 0), int), updates[:, None], 1, fastmath=True)
    assert_same(result, [0], "f4")


@pytest.mark.parametrize("op", ["mul", "max", "mean", "argmin"])
def test_the_fill_takes_no_part_in_a_reduction(op):
    rnd = random.Random(2)
    indices = values.indices(rnd, (3, 4), (9,), [np.dtype("i4")])
    out = np.ones((9, 5), "i8" if op.startswith("arg") else "f4")
    for style in values.STYLES:
        updates = values.array(rnd, (3, 4, 5), "f4", [style])
        options = {"reduce": op, "fill_value": 7, "out": out, "fastmath": True}
        agree("scatter_nd", indices, updates, (9, 5), oracle=by_reference, **options)


@pytest.mark.parametrize("index_dtype", ["i1", "i8", "u8"])
@pytest.mark.parametrize("policy", ["error", "IGNORE", "wrap"])
def test_policies_at_the_edges(policy, index_dtype):
    info = np.iinfo(index_dtype)
    for size in (3, 0):
        for index in (info.min, -4, -3, -1, 0, 2, 3, 7, info.max):
            for wrap in (False, True):
                indices = np.array([[1, 1], [0, max(index, info.min)]], index_dtype)
                options = {
                    "bad_indices_policy": policy,
                    "wrap_negative": wrap,
                    "oracle": by_reference,
                }
                agree("scatter_nd_add", np.zeros((2, size)), indices, np.ones(2), **options)


@pytest.mark.parametrize(
    ("source", "target"),
    [("?", "f4"), ("u8", "f4"), ("i8", "c8"), ("f8", "f4"), ("c8", "c16"), ("i1", "i8")],
)
def test_updates_are_cast_before_they_are_combined(source, target):
    rnd = random.Random(3)
    updates, ref = values.array(rnd, (50,), source, ["special"]), values.array(rnd, (50,), target)
    agree("scatter_nd_mul", ref, np.arange(50), updates, oracle=by_reference)


@pytest.mark.parametrize("dtype", [np.float32, np.dtype("i2")])
def test_dtype_argument(dtype):
    result = agree("scatter_nd", np.array([0, 0]), np.array([1, 2]), 2, dtype=dtype)
    assert_same(result, [3, 0], dtype)


def test_dtype_as_a_string_or_a_builtin():
    def both(indices):
        return (
            tfo.scatter_nd(indices, 1, 2, dtype="uint8"),
            tfo.scatter_nd(indices, 1, 2, dtype=float),
        )

    small, wide = numba.njit(both)(np.array([1, 1]))
    assert_same(small, [0, 2], "u1")
    assert_same(wide, [0, 2], "f8")


def test_a_scalar_update_serves_any_depth():
    for depth in range(4):
        indices = np.ones((2, depth), int)
        result = agree("scatter_nd_add", np.zeros((2, 2, 2)), indices, 0.5, oracle=by_reference)
        assert result.sum() == 2 ** (3 - depth)


def test_tuples_of_arrays_broadcast_and_may_hold_integers():
    indices = (np.array([[0], [2]], "u1"), np.array([1, 0, 1]), 1)
    params = np.arange(12.0).reshape(3, 2, 2)
    assert_same(agree("gather_nd", params, indices), params[indices])


def test_tuples_of_numbers_are_read_as_lists():
    params = np.arange(6).reshape(2, 3)
    assert_same(agree("gather_nd", params, (1, 2)), 5)
    assert_same(agree("gather_nd", params, ((1,), (0,), (1,))), params[[1, 0, 1]])
    assert_same(agree("scatter_nd", (2, 0), (1, 0.5), 3), [0.5, 0, 1])


def test_out_gives_the_depth_of_a_gather():
    params, indices = np.arange(12).reshape(2, 3, 2), np.array([[2], [0]])
    out = np.zeros((2, 2), int)
    result = agree("gather_nd", params, indices, batch_dims=1, out=out, layouts=["mixed"])
    assert_same(result, [[4, 5], [6, 7]])


@pytest.mark.parametrize("dtype", dtypes.OPAQUE[1::3], ids=str)
def test_update_moves_strings_and_records(dtype):
    rnd = random.Random(4)
    ref, updates = values.array(rnd, (3,), dtype), values.array(rnd, (3,), dtype)
    agree("scatter_nd_update", ref, np.array([2, 0, 2]), updates)
    agree("scatter_nd", np.array([2, 0, 2]), updates, 4, reduce="update")


@pytest.mark.parametrize(("dtype", "row"), [("f4", ()), ("c8", (3,))])
@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_a_long_sum_continues_in_double_precision(reduce, dtype, row):
    rng, limit = np.random.default_rng(5), NARROW_SUM_UPDATES
    indices = rng.permutation(np.repeat(range(4), [3, limit, limit + 1, 3 * limit]))
    updates = rng.uniform(280, 290, (len(indices), *row)) * (1 + 3j if dtype == "c8" else 1)
    options = {"reduce": reduce, "dtype": np.dtype(dtype), "fill_value": 7, "fastmath": True}
    result = agree("scatter_nd", indices, updates, (5, *row), oracle=by_reference, **options)
    narrow = np.cumsum(updates[indices == 3].real, axis=0, dtype="f4")[-1]
    narrow /= np.float32(3 * limit if reduce == "mean" else 1)
    assert (result[3].real != narrow).any()


@pytest.mark.parametrize(("op", "unit"), [("min", "M8[s]"), ("max", "m8[ms]")])
def test_times_are_ordered_and_nat_wins(op, unit):
    indices, updates = np.array([0, 0, 1, 1, 1]), np.array([5, -2, 4, "NaT", 9], unit)
    best = {"min": -2, "max": 5}[op]
    ref = np.array([3, 3, 3], unit)
    assert_same(agree(f"scatter_nd_{op}", ref, indices, updates), [best, "NaT", 3], unit)
    empty = "NaT" if unit[0] == "M" else 0
    assert_same(agree("scatter_nd", indices, updates, 3, reduce=op), [best, "NaT", empty], unit)
    winners = agree("scatter_nd", indices, updates, 3, reduce=f"arg{op}")
    assert winners.tolist() == [int(op == "min"), 3, -1]


@pytest.mark.parametrize(
    "write",
    [
        lambda view, new: compiled("scatter_nd_update", view, np.array([0]), new[0]),
        lambda view, new: compiled("scatter_nd", np.array([0]), new, 2, reduce="update", out=view),
        lambda view, new: compiled(
            "gather_nd", new, np.array([[0], [9]]), out=view, bad_indices_policy="ignore"
        ),
    ],
)
def test_a_view_of_some_fields_leaves_the_others_alone(write):
    records, new = (np.zeros(n, [("x", "f4"), ("mass", "u2"), ("z", "u1", 3)]) for n in (2, 1))
    records["mass"], new[0] = 5, (1, 9, (2, 3, 4))
    write(records[["x", "z"]], new[["x", "z"]])
    assert records["x"].tolist() == [1, 0]
    assert records["mass"].tolist() == [5, 5]
    assert records["z"].tolist() == [[2, 3, 4], [0, 0, 0]]


def test_a_name_is_accepted_and_ignored():
    @numba.njit
    def named(indices, name):
        counts = tfo.scatter_nd(indices, 1, 2, name=name)
        tfo.scatter_nd_add(counts, indices, 1, name="again")
        return tfo.gather_nd(counts, (indices,), name=None)

    assert named(np.array([1, 1]), "counts").tolist() == [4, 4]


def test_an_empty_array_takes_no_time_however_long_its_other_axes():
    indices, ref = np.zeros((2**40, 0, 1), int), np.zeros((2, 2**40, 0))
    assert compiled("gather_nd", np.ones(2), indices, depth=1).shape == (2**40, 0)
    assert compiled("scatter_nd_add", ref, np.array([0]), np.ones((1, 1, 1))) is ref


def test_a_field_of_one_record_is_an_array():
    @numba.njit
    def bump(records):
        return tfo.scatter_nd_add(records[0].bins, records[1].bins, 1).sum()

    records = np.array([([0, 0],), ([1, 1],)], [("bins", "i4", 2)])
    assert bump(records) == 2
    assert records["bins"].tolist() == [[0, 2], [1, 1]]


def test_inputs_may_be_read_only_and_results_are_fresh():
    params, indices = np.broadcast_to(np.arange(3), (2, 3)), np.broadcast_to(1, (4, 1))
    result = compiled("gather_nd", params, indices, depth=1)
    assert_same(result, params[[1] * 4])
    assert_fresh(result, params)


@pytest.mark.parametrize(
    "aliased",
    [
        lambda run, x: run("scatter_nd_add", x, x, x),
        lambda run, x: run("scatter_nd_update", x[1:], np.arange(5), x[:-1]),
        lambda run, x: run("scatter_nd_update", x[::-1], (x[::-1],), x[2:3]),
        lambda run, x: run("scatter_nd", x, x, 6, out=x, fill_value=x[:1].reshape(())),
        lambda run, x: run("gather_nd", x, x[:, None], out=x),
    ],
)
def test_inputs_are_read_before_anything_is_written(aliased):
    ours, theirs = np.array([[3, 0, 4, 1, 1, 2]] * 2)
    aliased(compiled, ours)
    aliased(plain, theirs)
    assert_same(ours, theirs)
    assert ours.tolist() != [3, 0, 4, 1, 1, 2]
