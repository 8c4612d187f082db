"""A call that repeats an earlier one's layouts skips the general route, but none of its rules."""

import gc
import sys
import threading
import weakref
from collections import namedtuple
from functools import partial, update_wrapper

import numpy as np
import pytest

import numba_tfops as tfo
from numba_tfops._backends.cpu.device import Host
from numba_tfops._backends.repeats import Repeater
from numba_tfops._core.caches import CACHE_SIZE, forget_plans
from numba_tfops._core.locks import USE_LOCKING
from numba_tfops._ops.table import OPS
from tests.support.backends import cpu
from tests.support.compare import assert_same
from tests.support.cpu_paths import PARALLEL

TABLE, ROWS = np.arange(60.0).reshape(20, 3), np.array([3, 19, 3])
PLAN, OFFSETS = tfo.plan_indices(ROWS, TABLE.shape), np.array([0, 3, 20])
Pair = namedtuple("Pair", "first second")
CALLS = {
    "gather_nd": lambda: tfo.gather_nd(TABLE, ROWS[:, None]),
    "gather on an axis": lambda: tfo.gather(TABLE.T, ROWS, axis=1),
    "tuple of arrays": lambda: tfo.gather_nd(TABLE, (ROWS, ROWS % 3)),
    "indices by keyword": lambda: tfo.gather(TABLE, indices=ROWS),
    "lists of indices": lambda: tfo.segment_reduce(TABLE, [0, 1], 2, indices=[7, 3]),
    "list of tuples": lambda: tfo.gather_nd(TABLE, [[1, 2], [19, 0]]),
    "out": lambda: tfo.gather(TABLE, ROWS, out=np.empty((3, 3))),
    "scatter_nd": lambda: tfo.scatter_nd(ROWS, TABLE[:3], TABLE.shape),
    "reduce": lambda: tfo.scatter_nd(ROWS, TABLE[:3], [20, 3], reduce="mean", fill_value=0.5),
    "scalar update": lambda: tfo.scatter_nd_add(TABLE.copy(), ROWS[:, None], 1),
    "locking": lambda: tfo.scatter_nd_add(TABLE.copy(), ROWS, TABLE[:3], use_locking=True),
    "cast": lambda: tfo.tensor_scatter_nd_max(TABLE, ROWS, TABLE[:3].astype("f4")),
    "slice": lambda: tfo.strided_slice(TABLE, [1, 0], [9, 3], [2, 1]),
    "assignment": lambda: tfo.strided_slice_assign(TABLE.copy(), [1], [9], [2], 7.0),
    "reverse": lambda: tfo.reverse(TABLE, [0]),
    "broadcast_to": lambda: tfo.broadcast_to(TABLE, (50, 20, 3)),
    "weights": lambda: tfo.segment_reduce(TABLE, ROWS, 20, indices=ROWS % 4, weights=TABLE[0]),
    "named tuple": lambda: tfo.broadcast_to(TABLE, Pair(20, 3)),
    "plan": lambda: tfo.scatter_nd(PLAN, TABLE[:3], TABLE.shape),
    "plan for a gather": lambda: tfo.gather(TABLE, PLAN),
    "plan as ids": lambda: tfo.segment_reduce(TABLE[:3], PLAN, reduce="max"),
    "no num_segments": lambda: tfo.segment_reduce(TABLE[:3], ROWS),
    "offsets": lambda: tfo.segment_reduce(TABLE, offsets=OFFSETS),
    "gradient": lambda: tfo.gradients.reverse_vjp(TABLE, TABLE, 0),
    "add_n": lambda: tfo.add_n([TABLE, TABLE[::-1]]),
}


@pytest.fixture
def general(monkeypatch):
    """An entry for each time that an op has read its arguments."""
    requests = []
    for op in OPS.values():

        def read(*args, real=op.read, **kwargs):
            requests.append(real)
            return real(*args, **kwargs)

        monkeypatch.setitem(vars(op), "read", update_wrapper(read, op.read))
    with cpu(1):
        yield requests


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_repeat_skips_the_general_route(general, call):
    assert_same(call(), call())
    assert len(general) == 1


@pytest.mark.parametrize("threads", [1, 3, 7])
@pytest.mark.parametrize("width", [1, 5, 70])
def test_the_number_of_indices_may_change(threads, width):
    rng = np.random.default_rng(0)
    table = rng.random((50, width))
    with cpu(threads, PARALLEL if threads > 1 else {}):
        for count in (*range(20), 600, 580, 640, 577, 3000, 2900, 50, 49, 51, 50):
            rows, values = rng.integers(0, 50, count), rng.random((count, width))
            sums, counts = np.zeros_like(table), np.bincount(rows, minlength=50)[:, None]
            for row, value in zip(rows, values, strict=True):
                sums[row] += value
            assert_same(tfo.gather(table, rows), table[rows])
            assert_same(tfo.gather(table, rows, out=np.empty_like(values)), table[rows])
            assert_same(tfo.gather_nd(table, (rows, rows % width)), table[rows, rows % width])
            assert_same(tfo.gather(table.T, rows, axis=1), table.T[:, rows])
            assert_same(tfo.scatter_nd(rows, values, table.shape), sums)
            assert_same(tfo.scatter_nd_add(np.zeros_like(table), rows[::-1][::-1], values), sums)
            means = tfo.scatter_nd(rows, values, table.shape, reduce="mean")
            assert_same(means, sums / np.maximum(counts, 1))
            assert_same(tfo.scatter_nd(rows, 1, 50), counts[:, 0])
            twice = tfo.segment_reduce(values, rows, 50, weights=np.full(count, 2.0))
            assert_same(twice, 2 * sums)


def test_a_new_number_of_indices_is_seldom_prepared(general):
    for count in range(1000, 2000):
        rows, ones = np.zeros(count, int), np.ones((count, 3))
        assert tfo.gather(TABLE, rows).shape == (count, 3)
        assert tfo.scatter_nd(rows, ones, (9, 3), reduce="mean")[0, 0] == 1
        assert tfo.scatter_nd_add(np.zeros((9, 3)), rows, ones)[0, 0] == count
    assert len(general) < 30


def test_the_greatest_id_is_found_each_time(general):
    for greatest in (4, 4, 9, 4, 9):
        found = tfo.segment_reduce(np.ones(3), np.array([0, greatest, 0]))
        assert_same(found, np.bincount([0, greatest, 0]), "f8")
    assert len(general) == 2


def test_plans_of_one_layout_share_a_repeat_but_not_their_indices(general):
    plans = [tfo.plan_indices(np.roll(ROWS, shift), TABLE.shape) for shift in range(3)]
    general.clear()
    for shift, plan in enumerate(plans):
        expected = np.zeros_like(TABLE)
        np.add.at(expected, np.roll(ROWS, shift), TABLE[:3])
        assert_same(tfo.scatter_nd(plan, TABLE[:3], TABLE.shape), expected)
    assert len(general) == 1


def test_tensors_share_the_repeats_of_ndarrays(general):
    torch = pytest.importorskip("torch")
    expected = tfo.gather(TABLE, ROWS)
    assert_same(tfo.gather(torch.tensor(TABLE), torch.tensor(ROWS)).numpy(), expected)
    assert len(general) == 1


@pytest.mark.parametrize("name", [name for name in CALLS if name != "locking"])
def test_a_repeat_on_the_host_is_run_by_native_code(monkeypatch, name):
    expected = CALLS[name]()
    monkeypatch.setattr(Repeater, "_learn", None)
    monkeypatch.setattr(Host, "execute", None)
    assert_same(CALLS[name](), expected)


def test_a_shortcut_leaks_no_reference():
    table, rows, bad = TABLE.copy(), ROWS.copy(), ROWS + 99

    def calls():
        tfo.gather(table, rows)
        tfo.scatter_nd_add(table, PLAN, table[:3].astype("f4"))
        tfo.segment_reduce(table[:3], rows, reduce="mean")
        with pytest.raises(IndexError):
            tfo.gather(table, bad)

    def counts():
        gc.collect()
        watched = table, rows, bad, table.dtype, PLAN, PLAN._indices, PLAN._signature
        return [sys.getrefcount(x) for x in watched], sys.getallocatedblocks()

    for _ in range(20):
        calls()
    references, blocks = counts()
    for _ in range(500):
        calls()
    assert counts()[0] == references
    assert counts()[1] < blocks + 300


def test_an_array_given_twice_is_not_taken_for_two():
    square = np.arange(9).reshape(3, 3)
    first, second = np.array([0, 1, 2]), np.array([2, 2, 0])
    for rows, columns in [(first, first), (first, second), (second, second), (second, first)]:
        assert_same(tfo.gather_nd(square, (rows, columns)), square[rows, columns])


def test_a_repeat_waits_for_the_lock():
    target = np.zeros(20)
    call = partial(tfo.scatter_nd_add, target, ROWS, 1.0, use_locking=True)
    call()
    with USE_LOCKING.lock:
        thread = threading.Thread(target=call)
        thread.start()
        thread.join(0.1)
        assert target[3] == 2
    thread.join()
    assert target[3] == 4


def test_arrays_must_still_agree_in_length():
    tfo.scatter_nd_add(TABLE.copy(), np.zeros(6, int), np.ones((6, 3)))
    with pytest.raises(ValueError, match=r"updates must have shape \(7, 3\)"):
        tfo.scatter_nd_add(TABLE.copy(), np.zeros(7, int), np.ones((6, 3)))


def test_values_and_writability_are_checked_each_time():
    target = np.zeros(20, "i1")
    tfo.scatter_nd_add(target, ROWS, 1)
    before = target.copy()
    with pytest.raises(IndexError, match=r"indices\[2\] = 20"):
        tfo.scatter_nd_add(target, np.array([3, 19, 20]), 1)
    for value in (300, 2**70):
        with pytest.raises(ValueError, match=f"holds {value}, which does not fit"):
            tfo.scatter_nd_add(target, ROWS, value)
    with pytest.raises(TypeError, match="float64 cannot be cast"):
        tfo.scatter_nd_add(target, ROWS, 1.0)
    target.flags.writeable = False
    with pytest.raises(ValueError, match="must be writable"):
        tfo.scatter_nd_add(target, ROWS, 1)
    assert_same(target, before)


@pytest.mark.parametrize("size", [8, 5000])
def test_overlap_is_judged_each_time(size):
    for shift in (size, 0, 1, size - 1, 1, 0, size):
        memory = np.arange(2.0 * size)
        tfo.reverse(memory[:size], 0, out=memory[shift:][:size])
        assert_same(memory[shift:][:size], np.arange(size - 1.0, -1, -1))


def test_options_that_are_equal_but_differ_are_told_apart():
    for fill in (0.0, -0.0, 0.0):
        found = tfo.scatter_nd(ROWS, TABLE[0], 20, fill_value=fill)
        assert np.signbit(found[0]) == np.signbit(fill)
    assert_same(tfo.reverse(TABLE, [1, 0]), TABLE[::-1, ::-1].copy())
    assert_same(tfo.reverse(TABLE, [True, False]), TABLE[::-1].copy())


def test_options_that_are_changed_in_place_are_read_again():
    for shape in ([20], np.array([20])):
        for size in (20, 20, 30):
            shape[0] = size
            assert tfo.scatter_nd(ROWS, TABLE[0], shape).shape == (size,)


def test_an_array_in_a_named_tuple_is_read_again():
    size = np.array(20)
    for size[...] in (20, 20, 30):
        assert tfo.broadcast_to(TABLE[0], Pair(size, 3)).shape == (size, 3)


def test_a_library_that_is_barred_from_import_counts_as_absent(monkeypatch):
    for name in "torch", "cupy", "jax", "tensorflow", "dask.array", "ml_dtypes":
        monkeypatch.setitem(sys.modules, name, None)
    assert_same(tfo.reverse([1, 2], 0), [2, 1])
    with pytest.raises(ImportError, match="bfloat16 needs ml_dtypes"):
        tfo.copy(TABLE, dtype="bfloat16")


def test_no_array_is_kept_alive_even_until_a_collection(request):
    tfo.scatter_nd_add(TABLE.copy(), PLAN, TABLE[:3])  # the compiler leaves frames in cycles
    tfo.scatter_nd_add(TABLE.copy(), ROWS, TABLE[:3])
    tfo.add_n([TABLE, TABLE])
    forget_plans()
    gc.disable()
    request.addfinalizer(gc.enable)
    arrays = [TABLE.copy(), ROWS.copy(), np.ones((3, 3))]
    arrays.append(tfo.plan_indices(ROWS, TABLE.shape))
    references = list(map(weakref.ref, [*arrays[:3], arrays[3]._indices]))
    for _ in range(2):
        tfo.scatter_nd_add(*arrays[:3])
        tfo.scatter_nd_add(arrays[0], arrays[3], arrays[2])
        tfo.copyto(arrays[0][:3], arrays[2])
        tfo.add_n([arrays[2], arrays[2]])
    del arrays
    assert [reference() for reference in references] == [None] * 4


def test_the_prepared_calls_are_bounded():
    for size in range(CACHE_SIZE + 50):
        tfo.add_n([np.empty((size, 0))])
    assert len(Host.calls) == CACHE_SIZE


def test_a_list_of_indices_is_read_again_each_time():
    rows = [3, 19]
    for rows[0] in 3, 3, 4:
        assert_same(tfo.gather(TABLE, rows), TABLE[rows])
    with pytest.raises(IndexError, match=r"indices\[1\] = 20"):
        tfo.gather(TABLE, [3, 20])
    with pytest.raises(TypeError, match="indices must be integers"):
        tfo.gather(TABLE, [True, False])
    with pytest.raises(TypeError, match="holds a masked array"):
        tfo.gather(TABLE, [np.ma.array(3), np.ma.array(4)])
