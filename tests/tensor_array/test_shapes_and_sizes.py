"""Element shapes, growth, memory and the end of an array's life."""

import pickle
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from numba_tfops import TensorArray
from tests.support.compare import assert_same
from tests.support.homes import OPAQUE

TABLE = np.arange(12.0).reshape(6, 2)


def test_the_first_write_settles_the_unknown_sizes():
    array = TensorArray("f8", 2, element_shape=[None, 2])
    assert (array.dtype, array.element_shape) == (np.float64, (None, 2))
    with pytest.raises(ValueError, match="element_shape"):
        array.write(0, TABLE.T)
    assert array.write(0, TABLE).element_shape == (6, 2)
    assert_same(array.read(1), 0 * TABLE)


@pytest.mark.parametrize("element_shape", [None, [None, 2]])
def test_an_unwritten_slot_of_unknown_shape_cannot_be_read(element_shape):
    array = TensorArray("f8", 2, infer_shape=False, element_shape=element_shape).write(0, TABLE)
    for method in (lambda: array.read(1), array.stack, array.concat, lambda: array.gather([1])):
        with pytest.raises(ValueError, match="element 1 was never written"):
            method()


def test_without_inference_elements_may_differ_in_length(home):
    array = TensorArray("f8", 4, infer_shape=False).split(home.put(TABLE), [1, 0, 4, 1])
    assert array.element_shape is None
    assert_same(home.get(array.concat()), TABLE)
    assert_same(home.get(array.gather([3, 0])), TABLE[[5, 0], None])
    with pytest.raises(ValueError, match=r"stack cannot join element 0 .* element 1"):
        array.stack()
    assert_same(home.get(array.read(2)), TABLE[1:5])
    with pytest.raises(ValueError, match="concat cannot join"):
        array.write(2, home.put(TABLE.T)).concat()


@pytest.mark.parametrize(
    ("element_shape", "stacked", "joined"),
    [(None, (0,), (0,)), ([4, 3], (0, 4, 3), (0, 3)), ([None, 3], (0, 0, 3), (0, 3))],
)
def test_an_array_of_no_slots_gives_empty_results(element_shape, stacked, joined):
    array = TensorArray("f4", element_shape=element_shape)
    assert_same(array.stack(), np.zeros(stacked, "f4"))
    assert_same(array.gather([]), np.zeros(stacked, "f4"))
    assert_same(array.concat(), np.zeros(joined, "f4"))


def test_a_failed_first_write_settles_nothing():
    array = TensorArray("i1", dynamic_size=True)
    with pytest.raises(ValueError, match="300"):
        array.unstack([[1], [300]])
    with pytest.raises(IndexError):
        array.scatter([5, -1], [[1], [2]])
    with pytest.raises(ValueError, match="infer_shape"):
        array.split([1, 2, 3], [1, 2])
    assert (len(array), array.element_shape) == (0, None)


def peak_bytes(job):
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_huge_size_costs_nothing_until_it_is_stacked():
    array = TensorArray("f8", 2**62)
    TensorArray("f8", 1).write(0, TABLE)  # so that no import is measured
    assert peak_bytes(lambda: array.write(2**61, TABLE)) < 100_000
    assert_same(array.gather([2**61, 5]), [TABLE, 0 * TABLE])
    for method in (array.stack, array.concat):
        with pytest.raises(ValueError, match="too large"):
            method()


def test_a_queue_reuses_the_memory_of_what_was_read():
    array, value = TensorArray("f8", dynamic_size=True), np.ones(1000)
    array.write(0, value).read(0)
    assert peak_bytes(lambda: all(array.write(i, value).read(i)[0] for i in range(500))) < 200_000


def test_threads_may_write_different_slots():
    array, rows = (
        TensorArray("i8", dynamic_size=True),
        np.arange(2000).repeat(1000).reshape(2000, -1),
    )
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(array.write, range(len(rows)), rows))
    assert_same(array.stack(), rows)


def test_a_pickled_array_is_an_independent_copy():
    array = TensorArray("f8", dynamic_size=True).unstack(TABLE)
    twin = pickle.loads(pickle.dumps(array)).write(0, TABLE[5]).write(6, TABLE[0])
    assert_same(twin.stack(), TABLE[[5, 1, 2, 3, 4, 5, 0]])
    assert_same(array.stack(), TABLE)


def test_close_releases_the_elements_and_ends_all_use():
    held = {1}
    array, watcher = TensorArray(object, 1).write(0, np.array([held])), weakref.ref(held)
    del held
    assert watcher() is not None
    array.close()
    array.close()
    assert watcher() is None
    assert "closed" in repr(array)
    calls = {"write": (0, np.array([None])), "read": (0,), "gather": ([0],), "unstack": ([[1]],)}
    calls |= {"scatter": ([0], [[1]]), "split": ([1], [1]), "stack": (), "concat": (), "size": ()}
    for method, arguments in calls.items():
        with pytest.raises(ValueError, match="closed"):
            getattr(array, method)(*arguments)


def test_an_array_on_the_host_does_not_download_a_value(opaque_device):
    with pytest.raises(ValueError, match="on the host"):
        TensorArray("f8", 2).write(0, TABLE).write(1, OPAQUE.put(TABLE))


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"dtype": "float33"}, TypeError),
        ({"dtype": str}, TypeError),
        ({"dtype": "M8"}, TypeError),
        ({"dtype": "(2,)f4"}, TypeError),
        ({"size": -1}, ValueError),
        ({"size": 2**63}, ValueError),
        ({"size": 1.5}, TypeError),
        ({"dynamic_size": "no"}, TypeError),
        ({"clear_after_read": [1]}, TypeError),
        ({"element_shape": [-2]}, ValueError),
        ({"element_shape": [1.5]}, TypeError),
    ],
)
def test_the_constructor_names_a_bad_argument(options, error):
    with pytest.raises(error, match=next(iter(options))):
        TensorArray(**{"dtype": "f4"} | options)
