"""What every op accepts as input, and what it promises about its result."""

import sys

import numpy as np
import pytest

from tests.support.calls import call
from tests.support.checks import check_call, map_arrays
from tests.support.compare import assert_fresh, assert_same
from tests.support.memory import LAYOUTS
from tests.support.samples import ALL, MOVING, WITH_OUT, each_op, samples

NUMPY_MAX_RANK = 64


def with_inputs(sample, convert):
    kept = sample.args[: sample.in_place]
    return sample._replace(args=kept + map_arrays(convert, sample.args[sample.in_place :]))


@each_op(ALL)
def test_every_layout_is_read_and_written(tfo, name):
    for layout in LAYOUTS:
        check_call(tfo, samples()[name], layout=layout, out=False)
        check_call(tfo, samples()[name], layout=layout, out=True)


@pytest.mark.arguments
@each_op(ALL)
def test_lists_stand_for_arrays(tfo, name):
    sample = samples(np.arange(1.0, 13.0).reshape(3, 4))[name]
    expected = sample.expected()
    assert_same(with_inputs(sample, np.ndarray.tolist).run(tfo), expected)


@pytest.mark.host
@pytest.mark.arguments
@each_op(ALL)
def test_memory_maps_are_read_and_written(tfo, name, tmp_path):
    paths = (tmp_path / f"{number}.npy" for number in range(9))

    def mapped(array, mode="r"):
        np.save(path := next(paths), array)
        return np.load(path, mmap_mode=mode)

    sample = with_inputs(samples()[name], mapped)
    expected = sample.expected()
    if sample.in_place:
        target = mapped(sample.args[0], "r+")
        result = getattr(tfo, name)(target, *sample.args[1:])
    else:
        assert_fresh(sample.run(tfo))
        result = sample.run(tfo, out=(target := mapped(np.ones_like(expected), "r+")))
    assert result is target
    target.flush()
    assert_same(np.load(target.filename), expected)


@pytest.mark.host
@pytest.mark.arguments
@each_op(ALL)
def test_a_masked_array_is_refused_in_any_position(tfo, name):
    sample, arrays = samples()[name], []
    map_arrays(arrays.append, sample.args)
    for victim in arrays:
        args = map_arrays(lambda a, v=victim: np.ma.array(a) if a is v else a, sample.args)
        with pytest.raises(TypeError, match=r"(?i)mask"):
            sample._replace(args=args).run(tfo)
    if not sample.in_place:
        with pytest.raises(TypeError, match=r"(?i)mask"):
            sample.run(tfo, out=np.ma.array(sample.expected()))


def _grids():
    numbers = np.arange(12).reshape(3, 4)
    words = np.array([f"word {n} " * n for n in range(12)]).reshape(3, 4)
    record = np.dtype([("id", "i1"), ("xy", "f8", 2)], align=True)
    holder = np.dtype([("id", "i4"), ("thing", "O")])
    return {
        "bytes": words.astype("S"),
        "str": words,
        "StringDType": words.astype(np.dtypes.StringDType()),
        "object": words.astype(object),
        "datetime": numbers.astype("M8[D]"),
        "timedelta": numbers.astype("m8[ns]"),
        "longdouble": numbers.astype(np.longdouble) / 3,
        "padded record": numbers.astype(record),
        "record of objects": numbers.astype(holder),
        "void": numbers.astype("S5").view("V5"),
    }


@pytest.mark.host
@pytest.mark.arguments
@each_op(MOVING)
@pytest.mark.parametrize("kind", _grids())
def test_moving_ops_take_every_dtype(tfo, name, kind):
    grid = _grids()[kind]
    # The op applied to positions says where each item goes; 0 marks the gradient's zeros.
    sources = samples(np.arange(1, 13).reshape(3, 4))[name].expected()
    expected = np.concatenate([np.zeros(1, grid.dtype), grid.ravel()], dtype=grid.dtype)[sources]
    sample = samples(grid)[name]
    results = [sample.run(tfo)]
    if not sample.in_place:
        results.append(sample.run(tfo, out=np.full_like(expected, grid[2, 3])))
    for result in results:
        assert result.dtype == grid.dtype
        np.testing.assert_array_equal(result, expected)


@pytest.mark.host
@pytest.mark.arguments
@each_op(MOVING)
def test_objects_keep_true_reference_counts(tfo, name):
    thing = object()
    before = sys.getrefcount(thing)
    result = samples(np.full((3, 4), thing))[name].run(tfo)
    assert sys.getrefcount(thing) - before == result.ravel().tolist().count(thing)
    del result
    assert sys.getrefcount(thing) == before


@pytest.mark.host
@pytest.mark.arguments
@each_op([name for name in ALL if name not in MOVING])
def test_arithmetic_on_records_is_a_type_error(tfo, name):
    with pytest.raises(TypeError):
        samples(np.ones((3, 4), "i4,f4"))[name].run(tfo)


@each_op(WITH_OUT)
def test_a_later_call_leaves_an_earlier_result_alone(tfo, name):
    first = samples()[name].run(tfo)
    second = samples(np.full((3, 4), 9, "f4"))[name].run(tfo)
    assert_fresh(second, first)
    assert_same(first, samples()[name].expected())


SCALAR, VECTOR = np.array(7.0), np.array([7.0, 8.0])
ZERO_D_CALLS = [
    call("gather_nd", VECTOR, np.array([0])),
    call("gather", VECTOR, 0),
    call("strided_slice", VECTOR, [0], [1], shrink_axis_mask=1),
    call("strided_slice", SCALAR, [], []),
    call("strided_slice_grad", (), [], [], [], SCALAR),
    call("strided_slice_assign", np.array(1.0), [], [], [], 7.0),
    call("tensor_strided_slice_update", np.array(1.0), [], [], [], 7.0),
    call("copy", SCALAR),
    call("copy", 7.0),
    call("copyto", np.array(1.0), np.float64(7)),
    call("broadcast_to", 7.0, ()),
    call("reverse", SCALAR, []),
    call("add_n", [3.0, np.float64(1), np.array(3.0)]),
]


@pytest.mark.parametrize("sample", ZERO_D_CALLS, ids=lambda sample: sample.name)
def test_a_scalar_result_is_a_0_d_array(tfo, sample):
    assert_same(sample.expected(), 7.0)
    check_call(tfo, sample, out=False)
    check_call(tfo, sample, out=True)


@each_op(["scatter_nd_add", "scatter_nd", "gather_nd", "gather", "copy", "reverse", "add_n"])
def test_numpys_highest_rank_works(tfo, name):
    shape = (2, *[1] * (NUMPY_MAX_RANK - 3), 3, 2)
    array = np.arange(12, dtype="f4").reshape(shape)
    rows, cells = np.array([[1], [1]]), np.array([[size - 1 for size in shape]])
    variants = {
        "scatter_nd_add": [(array, rows, array), (array, cells, np.ones(1, "f4"))],
        "scatter_nd": [(rows, array, shape), (cells, np.ones(1, "f4"), shape)],
        "gather_nd": [(array, rows), (array, cells)],
        "gather": [(array, rows[:, 0])],
        "copy": [(array.T,)],
        "reverse": [(array, [0, -1])],
        "add_n": [([array, array],)],
    }
    for args in variants[name]:
        check_call(tfo, call(name, *args))
        check_call(tfo, call(name, *args), layout="fortran", out=True)
