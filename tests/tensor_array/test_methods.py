"""What each method does, with small elements and with large ones, which are stored apart."""

import random

import numpy as np
import pytest

from numba_tfops import TensorArray
from numba_tfops._tensor_array import stores
from tests.support.compare import assert_fresh, assert_same
from tests.support.homes import OPAQUE

ROWS = np.arange(24, dtype="f4").reshape(4, 2, 3)


@pytest.fixture(autouse=True, params=["Packed", "Loose"])
def store(request, monkeypatch):
    if request.param == "Loose":
        monkeypatch.setattr(stores, "PACKED_ELEMENT_BYTES", -1)
    assert type(stores.new_store(ROWS.dtype, (2, 3), 4)).__name__ == request.param


def test_a_write_copies_its_value_and_returns_the_same_array():
    array, value = TensorArray("f4", 2), ROWS[0].copy()
    for index in range(2):
        assert array.write(index, value) is array
        value += 1
    assert_same(array.stack(), [ROWS[0], ROWS[0] + 1])


@pytest.mark.parametrize("method", ["unstack", "scatter", "split"])
def test_a_bulk_write_copies_its_value_and_returns_the_same_array(method):
    array, value = TensorArray("f4", 4), ROWS.copy()
    arguments = {"unstack": [value], "scatter": [range(4), value], "split": [value, [1] * 4]}
    assert getattr(array, method)(*arguments[method]) is array
    value[...] = -1
    assert_same(array.stack().reshape(ROWS.shape), ROWS)


@pytest.mark.parametrize("clear", [False, True])
def test_results_and_the_array_never_change_each_other(clear):
    array = TensorArray("f4", 4, clear_after_read=clear).unstack(ROWS)
    results = [array.stack(), array.concat(), array.gather([1]), array.read(1)]
    saved = [result.copy() for result in results]
    array.write(1, -ROWS[1]).unstack(-ROWS)
    for at, result in enumerate(results):
        assert_fresh(result, ROWS, *results[:at])
        assert_same(result, saved[at])
        result[...] = 99
    assert_same(array.stack(), -ROWS)


def test_only_read_clears_and_nothing_reads_a_cleared_slot():
    array = TensorArray("f4", 4).unstack(ROWS)
    for _ in range(2):
        assert_same(array.stack(), ROWS)
        assert_same(array.gather([2, 2]), ROWS[[2, 2]])
        assert_same(array.concat(), ROWS.reshape(8, 3))
    assert_same(array.read(2), ROWS[2])
    for method in (lambda: array.read(2), array.stack, array.concat, lambda: array.gather([0, 2])):
        with pytest.raises(ValueError, match=r"element 2 was cleared.*clear_after_read"):
            method()
    assert_same(array.gather([3, 0]), ROWS[[3, 0]])
    assert_same(array.write(2, ROWS[0]).stack(), ROWS[[0, 1, 0, 3]])


def test_unwritten_slots_are_zeros_once_the_shape_is_known():
    array = TensorArray("f4", 2, element_shape=[2, 3])
    assert_same(array.stack(), np.zeros((2, 2, 3), "f4"))
    assert_same(array.concat(), np.zeros((4, 3), "f4"))
    assert_same(array.gather([1]), np.zeros((1, 2, 3), "f4"))
    assert_same(array.read(0), np.zeros((2, 3), "f4"))
    with pytest.raises(ValueError, match="clear_after_read"):
        array.read(0)


def test_scalars_are_zero_dimensional_arrays(home):
    array = TensorArray("i8", dynamic_size=True).write(0, home.put(np.array(5))).write(2, 7)
    assert_same(home.get(array.stack()), [5, 0, 7])
    assert_same(home.get(array.read(2)), 7)
    with pytest.raises(ValueError, match="concat needs elements of rank 1"):
        array.write(2, 0).concat()


def test_elements_may_be_empty(home):
    array = TensorArray("f4", 3).split(home.put(ROWS[:0]), [0, 0, 0])
    assert_same(home.get(array.stack()), np.zeros((3, 0, 2, 3), "f4"))
    assert_same(home.get(array.concat()), ROWS[:0])


@pytest.mark.parametrize(
    "values",
    [
        np.array(["a", "bcd"]),
        np.array(["a", "bcd" * 20], np.dtypes.StringDType()),
        np.array([{"a": 1}, None]),
        np.array([1, 2], "M8[s]"),
        np.array([1, 2], ">i4"),
        np.array([(1, 2.5), (3, 4.5)], "i2,f8"),
    ],
    ids=lambda values: str(values.dtype),
)
def test_any_dtype_can_be_held(values):
    array = TensorArray(values.dtype, 4).unstack(values).write(3, values[0, ...])
    expected = np.zeros(4, values.dtype)
    expected[[0, 1, 3]] = values[[0, 1, 0]]
    assert array.stack().dtype == values.dtype
    assert array.stack().tolist() == expected.tolist()
    assert array.read(1).tolist() == expected[1, ...].tolist()


def test_elements_stay_on_their_device(opaque_device):
    array = TensorArray("f4", 4).split(OPAQUE.put(ROWS), [1] * 4).write(0, ROWS[3:].tolist())
    assert_same(OPAQUE.get(array.concat()), ROWS[[3, 1, 2, 3]])
    assert_same(OPAQUE.get(array.read(1)), ROWS[1:2])
    assert not opaque_device.most_downloaded


@pytest.mark.parametrize("seed", range(3))
def test_any_sequence_of_calls_agrees_with_a_list(home, seed):
    rnd, rng = random.Random(seed), np.random.default_rng(seed)
    array = TensorArray("f4", dynamic_size=True).write(0, home.put(ROWS[0]))
    model = [ROWS[0]]  # None stands for a cleared slot

    def note(indices, values):
        for index, value in zip(indices, values, strict=True):
            model.extend([0 * ROWS[0]] * (index + 1 - len(model)))
            model[index] = value

    for _ in range(120):
        indices = [rnd.randrange(len(model) + 2) for _ in range(rnd.randint(1, 5))]
        values = rng.random((len(indices), 2, 3), "f4")
        held = [index for index, value in enumerate(model) if value is not None]
        method = rnd.choice(["write", "scatter", "unstack", "split", "read", "read", "refill"])
        if method == "write":
            array.write(indices[0], home.put(values[0]))
            note(indices[:1], values[:1])
        elif method == "scatter":
            array.scatter(home.put(np.array(indices)), home.put(values))
            note(indices, values)
        elif method == "unstack":
            array.unstack(home.put(values))
            note(range(len(values)), values)
        elif method == "split":
            array.split(home.put(values.reshape(-1, 3)), [2] * len(values))
            note(range(len(values)), values)
        elif method == "read" and held:
            index = rnd.choice(held)
            assert_same(home.get(array.read(index)), model[index])
            model[index] = None
        else:
            cleared = [index for index in range(len(model)) if index not in held]
            array.scatter(cleared, home.put(ROWS[[1] * len(cleared)]))
            note(cleared, ROWS[[1] * len(cleared)])
            assert_same(home.get(array.stack()), np.stack(model))
            assert_same(home.get(array.concat()), np.concatenate(model))
            picks = rnd.choices(range(len(model)), k=4)
            assert_same(home.get(array.gather(picks)), np.stack(model)[picks])
        assert len(array) == array.size() == len(model)


@pytest.mark.parametrize(
    ("method", "arguments", "error", "message"),
    [
        ("write", (4, ROWS[0]), IndexError, "index = 4 .* size 4; pass dynamic_size"),
        ("write", (-1, ROWS[0]), IndexError, "index = -1 .* size 4$"),
        ("write", (1.0, ROWS[0]), TypeError, "index must be an integer"),
        ("write", (True, ROWS[0]), TypeError, "index must be an integer"),
        ("write", (0, ROWS[0, :1]), ValueError, r"shape \(1, 3\), but element_shape is \(2, 3\)"),
        ("write", (0, ROWS[0] * 1j), TypeError, "value of dtype complex64"),
        ("write", (0, np.ma.array(ROWS[0])), TypeError, "masked"),
        ("read", (4,), IndexError, "index = 4"),
        ("read", (-1,), IndexError, "index = -1"),
        ("gather", ([0, 4],), IndexError, r"indices\[1\] = 4"),
        ("gather", ([[0]],), ValueError, "indices must have rank 1"),
        ("gather", ([0.0],), TypeError, "indices must be integers"),
        ("scatter", ([0, 4], ROWS[2:]), IndexError, r"indices\[1\] = 4"),
        ("scatter", ([0, -1], ROWS[2:]), IndexError, r"indices\[1\] = -1"),
        ("scatter", ([0], ROWS[2:]), ValueError, "a row for each of 1 indices"),
        ("unstack", (ROWS[[1] * 5],), IndexError, "dynamic_size"),
        ("unstack", (ROWS[:, :1],), ValueError, "element_shape"),
        ("unstack", (1.0,), ValueError, "rank 1 or more"),
        ("split", (ROWS[:, 0], [2, 1]), ValueError, "add up to"),
        ("split", (ROWS[:, 0], [5, -1]), ValueError, "not be negative"),
        ("split", (ROWS[:, 0], [2, 1, 1]), ValueError, "infer_shape=False"),
        ("split", (np.ones((10, 3)), [2] * 5), IndexError, "dynamic_size"),
    ],
)
def test_a_bad_call_raises_and_changes_nothing(method, arguments, error, message):
    array = TensorArray("f4", 4).unstack(ROWS)
    with pytest.raises(error, match=message):
        getattr(array, method)(*arguments)
    assert_same(array.stack(), ROWS)


def test_tensorflows_names_are_ignored():
    array = TensorArray("i8", 2, clear_after_read=False, name="a").identity()
    array.unstack([[1], [2]], name="b").scatter([0], [[3]], name="c").write(1, [4], "d")
    assert array.split([5], [1], name="e").size(name="f") == 2
    results = array.read(0, name="g"), array.concat("h"), array.gather([1], "i"), array.stack("j")
    assert [result.tolist() for result in results] == [[5], [5, 4], [[4]], [[5], [4]]]
    array.close(name="k")


def test_an_element_may_have_the_highest_rank():
    value = np.arange(2.0).reshape((1,) * 63 + (2,))
    assert_same(TensorArray("f8", 1).write(0, value).read(0), value)
    with pytest.raises(ValueError, match="65 axes; the limit is 64"):
        TensorArray("f8", 1).write(0, value).stack()
