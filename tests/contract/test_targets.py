"""What may serve as `ref`, `destination` or `out`, and that a failed call leaves it alone."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from tests.support.compare import assert_same
from tests.support.memory import OUT_LAYOUTS, WRITABLE_LAYOUTS, Arena
from tests.support.samples import (
    ALL,
    IN_PLACE,
    INDEXED,
    WITH_OUT,
    each_op,
    run_into,
    samples,
    target_name,
    with_argument,
    with_indices,
)


def assert_refused(tfo, sample, target, error, match, arena):
    with pytest.raises(error, match=match):
        run_into(tfo, sample, target)
    arena.assert_untouched()


@pytest.fixture
def arena():
    return Arena()


def blank(sample):
    return np.full_like(sample.expected(), 5)


@pytest.mark.arguments
@each_op(ALL)
def test_a_list_is_no_target(tfo, name, arena):
    sample = samples()[name]
    assert_refused(tfo, sample, blank(sample).tolist(), TypeError, target_name(name), arena)


@pytest.mark.host
@pytest.mark.arguments
@each_op(ALL)
def test_a_read_only_array_is_no_target(tfo, name, arena):
    sample = samples()[name]
    target = arena.place(blank(sample), "read-only")
    assert_refused(tfo, sample, target, ValueError, target_name(name), arena)


@pytest.mark.arguments
@each_op(ALL)
@pytest.mark.parametrize("row_stride", [0, 4, 12, -4])
def test_a_view_that_overlaps_itself_is_no_target(tfo, name, row_stride, arena):
    sample = samples()[name]
    shape = sample.expected().shape
    strides = (64, row_stride, 4)[-len(shape) :]
    target = as_strided(arena.place(np.ones(64, "f4"))[8:], shape, strides)
    assert_refused(tfo, sample, target, ValueError, target_name(name), arena)


@pytest.mark.arguments
@each_op(WITH_OUT)
def test_out_needs_the_exact_shape(tfo, name, arena):
    sample = samples()[name]
    good = blank(sample)
    for wrong in (good.T, good.ravel(), good[None], good[:1]):
        assert_refused(tfo, sample, arena.place(wrong), ValueError, rf"out.*{wrong.shape}", arena)


@pytest.mark.arguments
@each_op(WITH_OUT)
@pytest.mark.parametrize("dtype", ["float64", "int32"])
def test_out_needs_the_exact_dtype(tfo, name, dtype, arena):
    sample = samples()[name]
    if name in (
        "scatter_nd",
        "segment_reduce",
    ):  # which would take their dtype from `out`
        sample = sample._replace(kwargs={"dtype": "f4"})
    target = arena.place(blank(sample).astype(dtype))
    assert_refused(tfo, sample, target, TypeError, f"out.*{dtype}", arena)


@each_op(INDEXED)
def test_a_bad_last_index_leaves_the_target_untouched(tfo, name, arena):
    sample = with_indices(name, np.array([[0], [3]]))
    for layout in WRITABLE_LAYOUTS if sample.in_place else OUT_LAYOUTS:
        target = arena.place(blank(samples()[name]), layout)
        assert_refused(tfo, sample, target, IndexError, r"(indices|segment_ids)\[1\] = \[?3", arena)


@each_op(["scatter_nd_div", "tensor_scatter_nd_div"])
@pytest.mark.parametrize("dtype", ["i1", "u4", "i8"])
def test_a_zero_last_divisor_leaves_the_target_untouched(tfo, name, dtype, arena):
    divisors = np.array([[2, 2, 2, 2], [2, 2, 2, 0]], dtype)
    sample = with_argument(samples(np.ones((3, 4), dtype))[name], 2, divisors)
    target = arena.place(np.full((3, 4), 8, dtype))
    assert_refused(tfo, sample, target, ZeroDivisionError, "updates", arena)


@each_op([name for name in IN_PLACE if name not in ("copyto", "put_along_axis")])
def test_locking_changes_no_result_and_survives_an_error(tfo, name):
    sample = samples()[name]
    with pytest.raises((IndexError, ValueError)):
        with_argument(sample, 1, [0, 3, 0] if "slice" in name else [0, 3]).run(
            tfo, use_locking=True
        )
    expected = sample.expected()
    assert_same(sample.run(tfo, use_locking=True), expected)
