"""Slice specs mean what the same subscript means to NumPy."""

import re

import numpy as np
import pytest
from hypothesis import strategies as st

from tests.support import reference
from tests.support.calls import INT64_MAX, INT64_MIN, MASKS, call
from tests.support.checks import check_call
from tests.support.compare import assert_fresh, assert_same
from tests.support.samples import each_op

pytestmark = pytest.mark.family("copy")
CUBE = np.arange(60, dtype="f4").reshape(5, 3, 4)
S = np.s_
SLICE_OPS = [
    "strided_slice",
    "strided_slice_grad",
    "strided_slice_assign",
    "tensor_strided_slice_update",
]


def slice_call(name, array, spec, value):
    """`spec` is (begin, end, strides, *masks), all passed by position."""
    first = array.shape if name == "strided_slice_grad" else array
    return call(name, first, *spec[:3], *([] if name == "strided_slice" else [value]), *spec[3:])


def spec_of(begin, end, strides=None, /, **masks):
    strides = [1] * len(begin) if strides is None else strides
    return begin, end, strides, *(masks.get(mask.split("_")[0], 0) for mask in MASKS)


@each_op(SLICE_OPS)
@pytest.mark.parametrize(
    ("spec", "subscript"),
    [
        (spec_of([], []), S[...]),
        (spec_of([1, 0], [4, 3], [2, 1]), S[1:4:2, 0:3]),
        (spec_of([3, 1], [4, 2], begin=1, end=2), S[:4, 1:]),
        (spec_of([3, 1], [1, 2], [-1, -1], begin=1, end=2), S[:1:-1, 1::-1]),
        (spec_of([100], [-100], [-2]), S[100:-100:-2]),
        (spec_of([3], [INT64_MIN], [-1]), S[3::-1]),
        (spec_of([INT64_MIN], [INT64_MAX], [INT64_MAX]), S[:1]),
        (spec_of([INT64_MAX], [INT64_MIN], [INT64_MIN]), S[4:]),
        (spec_of([3], [1]), S[:0]),
        (spec_of([0, 1], [0, 3], [0, 1], ellipsis=1), S[..., 1:3]),
        (spec_of([0, 1], [0, 3], ellipsis=1, new=1, shrink=1), S[..., 1:3]),
        (spec_of([9, 1], [0, 3], [0, 1], new=1, shrink=1), S[None, 1:3]),
        (spec_of([0, 0], [0, 0], ellipsis=1, new=2), S[..., None]),
        (spec_of([1, 1, 0, 1], [2, 2, 0, 2], ellipsis=4), S[1:2, 1:2, ..., 1:2]),
        (spec_of([-1], [0], shrink=1), S[-1]),
        (spec_of([2], [-9], [3], begin=1, end=1, shrink=1), S[2]),
        (spec_of([1], [3], begin=2, end=4, ellipsis=6, new=8, shrink=2**70), S[1:3]),
    ],
    ids=lambda case: None if isinstance(case, int) else str(case)[:60],
)
def test_a_spec_equals_its_subscript(tfo, name, spec, subscript):
    window = CUBE[subscript]
    expected = np.zeros_like(CUBE) if name == "strided_slice_grad" else CUBE.copy()
    expected[subscript] = -1 - window
    sample = slice_call(name, CUBE.copy(), spec, -1 - window)
    assert_same(sample.run(tfo), window if name == "strided_slice" else expected)


@pytest.mark.arguments
@each_op(SLICE_OPS)
@pytest.mark.parametrize(
    ("spec", "error", "match"),
    [
        (spec_of([0, 0], [1, 1], ellipsis=3), ValueError, "ellipsis"),
        (spec_of([0, 0], [1, 1], [1, 0]), ValueError, "strides.*0"),
        (spec_of([0], [1], [0], shrink=1), ValueError, "strides.*0"),
        (spec_of([0], [1], [-1], shrink=1), ValueError, "strides.*-1"),
        (spec_of([0] * 4, [1] * 4), (ValueError, IndexError), "begin|entries"),
        (spec_of([0, 0], [1]), ValueError, "end"),
        (spec_of([0], [1], [1, 1]), ValueError, "strides"),
        (spec_of([5], [6], shrink=1), IndexError, "begin.*5"),
        (spec_of([-6], [6], shrink=1), IndexError, "begin.*-6"),
        (spec_of([0.5], [1]), TypeError, "begin"),
        (spec_of([0], np.array([1.0])), TypeError, "end"),
        (spec_of([[0]], [[1]], [[1]]), (ValueError, TypeError), "begin|end|strides"),
        (spec_of([0], [1], begin=0.5), TypeError, "begin_mask"),
    ],
)
def test_a_malformed_spec_is_refused(tfo, name, spec, error, match):
    array = CUBE.copy()
    with pytest.raises(error, match=match):
        slice_call(name, array, spec, np.float32(1)).run(tfo)
    assert_same(array, CUBE)


@pytest.mark.arguments
def test_a_float_is_refused_even_after_the_equal_integer_was_planned(tfo):
    assert_same(tfo.strided_slice(CUBE, [1], [2]), CUBE[1:2])
    with pytest.raises(TypeError, match="begin"):
        tfo.strided_slice(CUBE, [1.0], [2])


@pytest.mark.arguments
@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "u8"])
def test_spec_entries_may_be_arrays_of_any_integer_dtype(tfo, dtype):
    line = np.arange(1000)  # longer than the narrow dtypes can count
    assert_same(
        tfo.strided_slice(line, *np.array([[100], [0], [127]], dtype), 0, 1), line[100::127]
    )


@st.composite
def raw_specs(draw):
    """Specs with no regard for validity."""
    count = draw(st.integers(0, 5))
    limits = st.sampled_from([INT64_MIN, INT64_MIN + 1, INT64_MAX, 2**31, -(2**31) - 1, 2**32])
    bound = st.sampled_from(range(-6, 7))
    stride = st.sampled_from([1, -1, 1, 2, -2, 3, -3, 0, INT64_MAX, INT64_MIN, 2**32])
    lists = [st.lists(item, min_size=count, max_size=count) for item in (bound | limits, stride)]
    bits = st.integers(0, 63)
    sparse = st.sampled_from([0, 0, 0, 1, 2, 4, 8, 5, 6, 2**40])
    return draw(st.tuples(lists[0], lists[0], lists[1], bits, bits, sparse, sparse, sparse))


@pytest.mark.arguments
def test_any_spec_gives_numpys_result_or_both_refuse_it(tfo, for_all):
    def check(example):
        shape, spec = example
        array = np.arange(np.prod(shape), dtype="i4").reshape(shape)
        try:
            expected = array[reference.subscript(*spec)]
        except (IndexError, ValueError):
            with pytest.raises((IndexError, ValueError)):
                tfo.strided_slice(array, *spec)
        else:
            assert_same(tfo.strided_slice(array, *spec), expected)

    shapes = st.lists(st.sampled_from([3, 5, 4, 2, 1, 0]), max_size=5)
    for_all(st.tuples(shapes, raw_specs()), check, share=15)


@pytest.mark.host
@pytest.mark.arguments
@pytest.mark.parametrize(
    ("spec", "contiguous"),
    [
        (spec_of([], []), True),
        (spec_of([1], [3]), True),
        (spec_of([1, 2, 3], [0, 0, 0], shrink=7), True),
        (spec_of([0], [5], [2]), False),
        (spec_of([4], [0], [-1]), False),
        (spec_of([0, 1], [5, 2]), False),
    ],
)
def test_copy_chooses_between_a_view_and_a_new_array(tfo, spec, contiguous):
    expected = CUBE[reference.subscript(*spec)]
    results = {copy: tfo.strided_slice(CUBE, *spec, copy=copy) for copy in (True, False, None)}
    for result in results.values():
        assert_same(result, expected)
    assert_fresh(results[True], CUBE)
    assert np.shares_memory(results[False], CUBE)
    assert np.shares_memory(results[None], CUBE) == contiguous
    assert results[None].flags.c_contiguous


@pytest.mark.host
@pytest.mark.arguments
def test_a_view_of_a_read_only_array_is_read_only(tfo):
    frozen = np.frombuffer(bytes(8), "u1")
    assert not tfo.strided_slice(frozen, [1], [5], copy=False).flags.writeable


@each_op(SLICE_OPS[2:])
@pytest.mark.parametrize("shape", [(), (1,), (4,), (2, 1), (1, 1, 2, 4), (1, 1, 1, 1)])
def test_assigned_values_broadcast(tfo, name, shape):
    value = -np.arange(np.prod(shape), dtype="f4").reshape(shape)
    check_call(tfo, slice_call(name, CUBE, spec_of([1, 0], [2, 2], shrink=1), value))


@pytest.mark.arguments
@each_op(SLICE_OPS[1:])
def test_a_value_that_does_not_fit_the_slice_is_refused(tfo, name):
    shapes = [(3,), (2, 2, 4), (4, 2), (0, 4)]
    if name == "strided_slice_grad":
        shapes += [(), (4,), (1, 4), (1, 2, 4)]
    for shape in shapes:
        spec = spec_of([1, 0], [2, 2], shrink=1)
        with pytest.raises(ValueError, match="(value|dy).*" + re.escape(str(shape))):
            slice_call(name, CUBE.copy(), spec, np.ones(shape, "f4")).run(tfo)


@each_op(SLICE_OPS)
@pytest.mark.parametrize("rank", range(1, 11))
def test_every_rank_works_when_no_axes_merge(tfo, name, rank):
    array = np.arange(3**rank, dtype="i4").reshape((3,) * rank)
    strides = [2 if axis % 2 else -2 for axis in range(rank)]
    spec = spec_of([0] * rank, [0] * rank, strides, begin=2**rank - 1, end=2**rank - 1)
    check_call(tfo, slice_call(name, array, spec, -array[reference.subscript(*spec)]))
