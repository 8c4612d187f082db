"""`scatter_nd`'s reductions and fills, with each expected value written out."""

import numpy as np
import pytest

from tests.support.calls import call
from tests.support.checks import check_call
from tests.support.compare import assert_same
from tests.support.dtypes import FLOATS, INTEGERS, REDUCTIONS

pytestmark = [pytest.mark.family("scatter"), pytest.mark.slow]
nan, inf = np.nan, np.inf


@pytest.fixture
def expect(tfo):
    def check(reduce, indices, updates, expected, **options):
        sample = call("scatter_nd", indices, updates, np.shape(expected), reduce=reduce, **options)
        assert_same(sample.expected(), expected)
        check_call(tfo, sample, out=False)
        check_call(tfo, sample, out=True)

    return check


@pytest.mark.sample(tfo_backend="cpu-1", reduce="add max mean argmax")
@pytest.mark.parametrize(
    ("reduce", "first", "last"),
    [
        ("add", -12.0, 4.0),
        ("sum", -12.0, 4.0),
        ("mul", -28.0, 4.0),
        ("min", -7.0, 4.0),
        ("max", -1.0, 4.0),
        ("mean", -4.0, 4.0),
        ("update", -4.0, 4.0),
        ("argmin", 2, 1),
        ("argmax", 0, 1),
    ],
)
def test_only_updates_take_part_and_other_cells_hold_the_fill(expect, reduce, first, last):
    indices, updates = [0, 2, 0, 0], [-1.0, 4.0, -7.0, -4.0]
    expect(reduce, indices, updates, [first, -1 if "arg" in reduce else 0, last])
    expect(reduce, indices, updates, [first, 9, last], fill_value=9)


def test_a_maximum_may_be_negative(expect):
    expect("max", [0, 0], [-3.0, -5.0], [-3.0, 0.0])


@pytest.mark.sample(tfo_backend="cpu-1", dtype="float32")
@pytest.mark.on_every_path(dtype="float32 int32")
@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, np.dtype(bool)], ids=str)
@pytest.mark.parametrize("reduce", ["min", "max"])
def test_an_update_equal_to_the_identity_still_reaches_its_cell(expect, reduce, dtype):
    if dtype in INTEGERS:
        edges = np.iinfo(dtype).min, np.iinfo(dtype).max
    else:
        edges = (-inf, inf) if dtype in FLOATS else (False, True)
    edges = np.array(edges, dtype)
    expect(reduce, [0, 1], edges, np.array([*edges, 1], dtype), fill_value=dtype.type(1))
    expect("arg" + reduce, [0, 1], edges, [0, 1, -1])


def test_a_sum_starts_from_positive_zero_and_the_fill_keeps_its_sign(expect):
    expect("add", [0], [-0.0], [0.0, -0.0], fill_value=-0.0)
    expect("add", [0, 0], [1.0, -1.0], [0.0, nan], fill_value=nan)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_a_mean_of_integers_is_float64_and_does_not_wrap(expect, dtype):
    high = np.iinfo(dtype).max
    updates = np.array([high, high, 1, 2], dtype)
    expect("mean", [0, 0, 1, 1], updates, [float(high), 1.5, nan], fill_value=nan)


def test_a_mean_of_halves_sums_and_counts_beyond_their_range(expect):
    expect("mean", [0] * 3000, np.full(3000, 64, "f2"), np.array([64], "f2"))


def test_ignored_updates_are_not_counted_but_keep_their_positions(expect):
    expect("mean", [5, 0, 0], [9.0, 1.0, 2.0], [1.5], bad_indices_policy="ignore")
    expect("argmax", [5, 0, 0], [9.0, 1.0, 2.0], [2], bad_indices_policy="ignore")


@pytest.mark.sample(tfo_backend="cpu-1", dtype="float32")
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_arg_forms_name_the_first_winner_of_each_element(expect, dtype):
    updates = np.array([[4, 1, 0.0, 1], [1, nan, -0.0, 1], [4, nan, 0.0, 0]], dtype)
    expect("argmax", [1, 1, 1], updates, [[-1] * 4, [0, 1, 0, 0]])
    expect("argmin", [1, 1, 1], updates, [[-1] * 4, [1, 1, 1, 2]])


def test_arg_forms_count_positions_flat(expect):
    expect("argmax", [[[0], [1]], [[1], [0]]], [[1, 2], [3, 4]], [3, 2])


@pytest.mark.sample(tfo_backend="cpu-1")
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_no_updates_leave_only_the_fill(expect, reduce):
    filled = np.full((2, 3), 7, "i8" if "arg" in reduce else "f8")
    expect(reduce, np.zeros((0, 1), int), np.zeros((0, 3)), filled, fill_value=7)


@pytest.mark.host
@pytest.mark.arguments
@pytest.mark.parametrize("dtype", ["U2", "S2", np.dtypes.StringDType()], ids=str)
def test_strings_concatenate_without_being_cut(tfo, dtype):
    result = tfo.scatter_nd([2, 0, 2, 2], np.array(["ab", "c", "de", "f"], dtype), 3)
    assert result.dtype.kind == np.dtype(dtype).kind
    assert result.tolist() == np.array(["c", "", "abdef"], result.dtype.kind).tolist()


@pytest.mark.sample
@pytest.mark.arguments
def test_an_unknown_reduction_is_refused(tfo):
    with pytest.raises(ValueError, match=r"reduce.*mode"):
        tfo.scatter_nd([0], [1.0], 1, reduce="mode")


@pytest.mark.sample
@pytest.mark.arguments
@pytest.mark.parametrize("reduce", ["min", "max", "argmin", "argmax"])
def test_complex_numbers_have_no_order(tfo, reduce):
    with pytest.raises(TypeError, match="complex"):
        tfo.scatter_nd([0], [1j], 1, reduce=reduce)
