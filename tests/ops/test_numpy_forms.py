"""`at` and the along-axis pair, against NumPy's own."""

import random

import numpy as np
import pytest

import numba_tfops as tfo
from tests.support import calls
from tests.support.checks import map_arrays
from tests.support.compare import assert_same
from tests.support.homes import home, opaque_device  # noqa: F401
from tests.support.values import chance

UFUNCS = [np.add, np.subtract, np.multiply, np.divide, np.minimum, np.maximum]


def random_index(rnd, rng, shape):
    """Any index of NumPy's, and now and then a bad one."""
    outer, items, axis = rnd.choice([(), (0,), (3,), (7,), (2, 3)]), [], 0
    has_ellipsis = False
    while axis < len(shape) and chance(rnd, 85):
        size = shape[axis] + chance(rnd, 3)
        kind = rnd.choice(["array"] * 4 + ["slice"] * 2 + ["int", "list", "mask", "new", "..."])
        if kind == "slice":
            ends = (rnd.choice([None, rnd.randint(-4, 4)]) for _ in range(2))
            items.append(slice(*ends, rnd.choice([None, 1, 2, -1])))
        elif kind == "new":
            items.append(rnd.choice([None, None, None, True, False]))
            continue
        elif kind == "...":
            items += [...] * (not has_ellipsis)
            axis, has_ellipsis = axis + (not has_ellipsis) * rnd.randint(0, len(shape) - axis), True
            continue
        elif kind == "mask":
            covered = shape[axis : axis + rnd.randint(1, 2)]
            items.append(rng.random(covered) < 0.6)
            axis += len(covered) - 1
        else:
            own = () if kind == "int" else [rnd.choice([n, n, 1]) for n in outer]
            array = rng.integers(-size, size, own, rnd.choice(["i4", "i8"]))
            items.append(array if kind == "array" else array.tolist())
        axis += 1
    return items[0] if len(items) == 1 and chance(rnd, 50) else tuple(items)


def assert_as_numpy(ufunc, a, index, *b):
    theirs, ours = a.copy(), a.copy("K")
    try:
        with np.errstate(all="ignore"):
            ufunc.at(theirs, index, *b)
    except (IndexError, ValueError, TypeError) as error:
        with pytest.raises(type(error)):
            tfo.at(ufunc, ours, index, *b)
        assert_same(ours, a)
        return False
    with np.errstate(all="ignore"):
        assert tfo.at(ufunc, ours, index, *b) is None
    assert_same(ours, theirs)
    return True


def test_at_takes_every_index():
    succeeded = 0
    for seed in range(1500):
        rnd, rng = random.Random(seed), np.random.default_rng(seed)
        a = rng.random([rnd.randint(1, 5) for _ in range(rnd.randint(0, 4))], "f4")
        a, picked = np.asarray(a, order=rnd.choice("CF")), ()
        index = random_index(rnd, rng, a.shape)
        try:
            picked = np.shape(a[index])
        except IndexError:
            pass
        else:
            if not np.size(a[index]):  # NumPy's `at` checks less than its indexing does
                tfo.at(np.add, a, index, 1)
                continue
        given = [rnd.choice([n, n, n, 1]) for n in picked[rnd.choice([0, 0, 1, 9]) :]]
        try:
            succeeded += assert_as_numpy(np.add, a, index, rng.random(given, "f4"))
        except BaseException as error:
            error.add_note(f"seed {seed}: {a.shape}, {index!r}, {given}")
            raise
    assert succeeded > 700


@pytest.mark.sample(ufunc="add", dtype="f4 i4")
@pytest.mark.parametrize("dtype", ["f4", "f2", "i4", "u8", "?", "c8"])
@pytest.mark.parametrize("ufunc", [ufunc.__name__ for ufunc in UFUNCS])
def test_at_follows_numpy_on_mixed_dtypes(ufunc, dtype):
    rng = np.random.default_rng(0)
    a, index = rng.uniform(1, 90, 5).astype(dtype), rng.integers(-5, 5, 40)
    arrays = [rng.uniform(1, 3, 40).astype(other) for other in (dtype, "f8", "f4", "i8", "u1", "?")]
    scalars = 3, -1, 2**40 + 1, 0.5, 0.1, True, np.float32(0.1), [2]
    assert sum(assert_as_numpy(getattr(np, ufunc), a, index, b) for b in [*arrays, *scalars])


@pytest.mark.parametrize(
    ("dtype", "b"), [("f4", 1), ("f4", 0.5), ("i4", np.arange(3)), ("f8", [1])]
)
def test_common_mixed_dtypes_run_on_the_kernels(monkeypatch, dtype, b):
    seen = []
    monkeypatch.setitem(tfo._api.PUBLIC, "scatter_nd_add", lambda *args, **_: seen.append(args))
    tfo.at(np.add, np.zeros(3, dtype), [0, 1, 1], b)
    assert [updates.dtype for _, _, updates in seen] == [dtype]


def test_other_calls_go_to_numpy():
    index = [0, 2, 0]
    assert assert_as_numpy(np.negative, np.arange(3), index)
    assert assert_as_numpy(np.bitwise_or, np.arange(3), index, [4, 8, 16])
    assert assert_as_numpy(np.add, np.array(["a", "b", "c"], object), index, "d")
    assert assert_as_numpy(np.add, np.arange(3).astype("M8[D]"), index, np.timedelta64(2, "D"))
    assert not assert_as_numpy(np.add, np.arange(3), index)
    wide = np.zeros(3, np.longdouble)
    tfo.at(np.add, wide, index, wide + 1)
    assert wide.tolist() == [2, 0, 1]


def test_at_reads_its_inputs_before_it_writes():
    ours, theirs = np.array([[3, 0, 4, 1, 1, 2]] * 2)
    tfo.at(np.add, ours, ours, ours[::-1])
    np.add.at(theirs, theirs.copy(), theirs[::-1].copy())
    assert_same(ours, theirs)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((sum, np.ones(3), 0, 1), TypeError, "ufunc must be a NumPy ufunc"),
        ((np.add, [1, 2], 0, 1), TypeError, "a must be"),
        ((np.add, np.broadcast_to(1, 3), 0, 1), ValueError, "a must be writable"),
        ((np.add, np.ones(3), [0, 3], 1), IndexError, r"indices\[1\] = 3"),
        ((np.add, np.ones(3), [0.5], 1), IndexError, "indices must hold integers.*float64"),
        ((np.add, np.ones(3), [True], 1), IndexError, r"mask of shape \(1,\)"),
        ((np.add, np.ones(3), (0, 0), 1), IndexError, "too many entries"),
        ((np.add, np.ones(3), [0], [1, 2]), ValueError, r"b of shape \(2,\)"),
    ],
)
def test_at_names_what_is_wrong(arguments, error, message):
    with pytest.raises(error, match=message):
        tfo.at(*arguments)


def test_at_changes_other_libraries_arrays(home):  # noqa: F811
    a, rows, b = np.zeros((4, 5), "f4"), np.array([1, -1, 1]), np.arange(3, dtype="f4")
    there = home.put(a.copy())
    tfo.at(np.add, there, np.s_[::-2, home.put(rows)], home.put(b))
    np.add.at(a, np.s_[::-2, rows], b)
    assert_same(home.get(there), a)


def test_an_index_that_picks_nothing_is_not_checked():
    arr, indices = np.ones((0, 5)), np.array([[7, 9]])
    assert tfo.take_along_axis(arr, indices).shape == np.take_along_axis(arr, indices, 1).shape
    assert tfo.put_along_axis(arr, indices, 1, 1) is arr


def test_the_along_axis_pair_agrees_with_numpys():
    for seed in range(200):
        take = calls.take_along_axis(random.Random(seed), np.dtype("f4"))
        put = calls.put_along_axis(random.Random(seed), np.dtype("f4"))
        arr, indices, axis = take.args
        if indices.dtype == np.uint64 or not np.all(
            np.abs(indices.astype("f8") + 0.5) < arr.shape[axis]
        ):
            continue
        assert_same(take.run(tfo), np.take_along_axis(*take.args).copy())
        theirs = map_arrays(np.copy, put.args)
        np.put_along_axis(*theirs)
        assert_same(put.run(tfo), theirs[0])


@pytest.mark.parametrize(
    ("indices", "axis", "error", "message"),
    [
        (
            [[0, 1], [2, -4]],
            1,
            IndexError,
            r"indices\[1, 1\] = -4 does not index into shape \(2, 3",
        ),
        ([[0, 7]], 1, IndexError, r"indices\[0, 1\] = 7"),
        ([[0], [2]], 0, IndexError, r"indices\[1, 0\] = 2"),
        ([0, 1], 1, ValueError, r"indices of shape \(2,\) must have the rank"),
        ([[0]] * 3, 1, ValueError, "along every axis but 1"),
        ([[0]], None, TypeError, "axis must be an integer, got None"),
        ([[0]], 2, ValueError, "axis"),
    ],
)
def test_the_along_axis_pair_names_what_is_wrong(indices, axis, error, message):
    arr = np.ones((2, 3))
    with pytest.raises(error, match=message):
        tfo.take_along_axis(arr, indices, axis)
    with pytest.raises(error, match=message):
        tfo.put_along_axis(arr, indices, 5, axis)
    assert (arr == 1).all()
