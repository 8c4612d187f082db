"""What is particular to `segment_reduce`, with each expected value written out or from NumPy."""

import numpy as np
import pytest

from tests.support import reference
from tests.support.calls import call
from tests.support.checks import check_call
from tests.support.compare import assert_same

pytestmark = pytest.mark.family("scatter")

nan = np.nan
DATA = np.array([4, nan, 1, nan, 7, 2], "f4")
IDS = np.array([0, 0, 0, 2, 3, 3])


@pytest.mark.sample(tfo_backend="cpu-1", reduce="var first")
@pytest.mark.parametrize(
    ("reduce", "expected"),
    [
        ("sum", [5, 0, 0, 9]),
        ("prod", [4, 1, 1, 14]),
        ("min", [1, nan, nan, 2]),
        ("max", [4, nan, nan, 7]),
        ("mean", [2.5, nan, nan, 4.5]),
        ("count", [2, 0, 0, 2]),
        ("var", [2.25, nan, nan, 6.25]),
        ("std", [1.5, nan, nan, 2.5]),
        ("first", [4, nan, nan, 7]),
        ("last", [1, nan, nan, 2]),
        ("argmin", [2, -1, -1, 5]),
        ("argmax", [0, -1, -1, 4]),
    ],
)
def test_skipna_leaves_a_cell_of_nans_empty_in_float32(tfo, reduce, expected):
    dtype = "i8" if reduce in ("count", "argmin", "argmax") else "f4"
    assert_same(tfo.segment_reduce(DATA, IDS, reduce=reduce, skipna=True), expected, dtype)


@pytest.mark.slow
def test_too_few_values_have_no_variance_but_an_empty_cell_has_the_fill(tfo):
    found = tfo.segment_reduce(DATA[2:], IDS[2:], reduce="var", ddof=1, fill_value=9)
    assert_same(found, [nan, 9, nan, 12.5], "f4")


@pytest.mark.slow
def test_a_variance_is_accurate_beside_a_large_mean(tfo):
    rng = np.random.default_rng(0)
    data, ids = 1e6 + rng.standard_normal(3000), rng.integers(0, 3, 3000)
    expected = [np.var(data[ids == group].astype(np.longdouble)) for group in range(3)]
    np.testing.assert_allclose(tfo.segment_reduce(data, ids, reduce="var"), expected, 1e-12)


@pytest.mark.parametrize(("ids", "size"), [([], 0), ([4, 1], 5), ([-3, -2], 0)])
def test_the_size_is_the_largest_id_plus_one(tfo, ids, size):
    data, ids = np.ones(len(ids), "f4"), np.array(ids, "i8")
    assert tfo.segment_reduce(data, ids, bad_indices_policy="ignore").shape == (size,)


def test_a_repeated_call_infers_its_own_size(tfo):
    for largest in (1, 5, 2):
        assert len(tfo.segment_reduce(DATA[:2], np.array([0, largest]))) == largest + 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "options", "expected"),
    [
        ("int8", {}, np.int64(254)),
        ("int8", {"dtype": "int8"}, np.int8(-2)),
        ("int8", {"reduce": "mean"}, np.float64(127)),
        ("float32", {"dtype": "float64"}, np.float64(254)),
    ],
)
def test_result_dtypes_are_numpys(tfo, given, options, expected):
    found = tfo.segment_reduce(np.full(2, 127, given), np.zeros(2, int), **options)
    assert_same(found, [expected])


@pytest.mark.sample(tfo_backend="cpu-2 cpu-folded")
@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("width", [1, 5, 32, 200])
def test_fused_sums_have_the_bits_of_gather_multiply_scatter(tfo, width, ordered):
    rng = np.random.default_rng(width)
    table, weights = rng.standard_normal((50, 2, width), "f4"), rng.random((700, 2, 1), "f4")
    ids, sources = rng.integers(0, 50, (2, 700))
    ids = np.sort(ids) if ordered else ids
    expected = tfo.scatter_nd(ids, tfo.gather(table, sources) * weights, table.shape)
    for labels in (ids, sources), (tfo.plan_indices(ids, 50), tfo.plan_indices(sources, 50)):
        found = tfo.segment_reduce(table, labels[0], 50, indices=labels[1], weights=weights)
        assert_same(found, expected)


def test_a_plan_gives_the_size_and_fits_any_row(tfo):
    plan = tfo.plan_indices([2, 0, 2], [4, 7])
    assert_same(tfo.segment_reduce(np.ones((2, 3), "f4"), plan, axis=1), [[1, 0, 2, 0]] * 2, "f4")
    assert_same(tfo.scatter_nd(plan, np.ones(3, "f4"), [4]), [1, 0, 2, 0], "f4")


@pytest.mark.parametrize("out", [False, True])
@pytest.mark.parametrize(
    ("ids", "sources", "message"),
    [
        ([0, 2, 1], [0, 1, 2], r"segment_ids\[1\] = 2 does not index into shape \(2,\)"),
        ([0, 1, 1], [0, 1, 6], r"^indices\[2\] = 6 does not index into shape \(6,\)"),
    ],
)
def test_an_error_names_the_labels_at_fault_and_nothing_is_written(tfo, ids, sources, message, out):
    target = np.full(2, 7, "f4")
    with pytest.raises(IndexError, match=message):
        tfo.segment_reduce(DATA, ids, 2, indices=sources, out=target if out else None)
    assert_same(target, [7, 7], "f4")


def test_out_may_be_the_table_that_is_gathered(tfo):
    table = np.array([[1, 2], [10, 20]], "f4")
    tfo.segment_reduce(table, [0, 1, 1], 2, indices=[1, 0, 1], out=table)
    assert_same(table, [[10, 20], [11, 22]], "f4")


@pytest.mark.sample(tfo_backend="cpu-1", reduce="first")
@pytest.mark.host
@pytest.mark.parametrize("reduce", ["min", "argmax", "first", "count"])
def test_skipna_skips_nat(tfo, reduce):
    times = np.array(["NaT", "2020", "2010", "NaT"], "M8[Y]")
    check_call(
        tfo, call("segment_reduce", times, np.array([0, 0, 0, 1]), reduce=reduce, skipna=True)
    )


@pytest.mark.sample(tfo_backend="cpu-2", reduce="max add")
@pytest.mark.large
@pytest.mark.parametrize(
    ("reduce", "shape", "segments"),
    [
        ("max", (400_000,), 100),
        ("first", (900_000,), 300_000),
        ("mean", (20_000, 40), 3),
        ("add", (30_000, 64), 20_000),
    ],
)
def test_large_reductions_equal_those_of_each_group(tfo, reduce, shape, segments):
    rng = np.random.default_rng(0)
    data, ids = rng.integers(-8, 8, shape).astype("f4"), rng.integers(0, segments, shape[0])
    ids[-segments:] = np.arange(segments)
    order = np.argsort(ids, kind="stable")
    starts = np.searchsorted(ids[order], np.arange(segments))
    if reduce == "first":
        expected = data[order[starts]]
    else:
        expected = (np.maximum if reduce == "max" else np.add).reduceat(data[order], starts)
    if reduce == "mean":
        expected = (expected / np.bincount(ids)[:, None]).astype("f4")
    assert_same(tfo.segment_reduce(data, ids, reduce=reduce), expected)
    assert_same(tfo.segment_reduce(data, ids[order], indices=order, reduce=reduce), expected)
    assert_same(tfo.segment_reduce(data.T.copy(), ids, reduce=reduce, axis=-1), expected.T)


@pytest.mark.sample(tfo_backend="cpu-2")
@pytest.mark.large
def test_threads_share_an_in_place_maximum_and_write_nothing_on_error(tfo):
    rng = np.random.default_rng(0)
    ids, values = rng.integers(0, 90, (300_000, 2)), rng.standard_normal(300_000, "f4")
    target = np.full((100, 90), 2, "f4")
    target.view("u4")[95] = 0x7F800001  # a signalling NaN, which no update reaches
    expected = target.copy()
    np.maximum.at(expected, tuple(ids.T), values)
    assert tfo.scatter_nd_max(target, ids, values).tobytes() == expected.tobytes()
    ids[[200_000, -1], 1] = 90
    with pytest.raises(IndexError, match=r"indices\[200000\]"):
        tfo.scatter_nd_max(target, ids, values + 9)
    assert target.tobytes() == expected.tobytes()


@pytest.mark.arguments
@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"data": np.float32(1)}, ValueError, "data must have rank 1"),
        ({"segment_ids": IDS[:5]}, ValueError, r"segment_ids of shape \(5,\).*\(6,\)"),
        ({"segment_ids": IDS * 1.0}, TypeError, "segment_ids must be integers.*float64"),
        ({"num_segments": -1}, ValueError, "num_segments must not be negative, got -1"),
        ({"num_segments": 4.0}, TypeError, "num_segments must be an integer, got 4.0"),
        ({"num_segments": 2**62}, ValueError, "too large"),
        ({"axis": 1}, ValueError, "axis 1 is out of range"),
        ({"indices": IDS[:5]}, ValueError, r"one length, got shapes \(5,\) and \(6,\)"),
        ({"weights": DATA[:5]}, ValueError, r"weights must have shape \(6,\).*\(5,\)"),
        ({"weights": DATA, "reduce": "max"}, ValueError, "means only, got reduce='max'"),
        (
            {"data": IDS, "weights": DATA, "dtype": "i8"},
            TypeError,
            "weights of dtype float32.*int64",
        ),
        ({"ddof": -1}, ValueError, "ddof must be.*got -1"),
        ({"skipna": "no"}, TypeError, "skipna must be True or False, got 'no'"),
        ({"data": DATA * 1j, "reduce": "var"}, TypeError, "var is not defined.*complex64"),
    ],
)
def test_bad_arguments_are_named(tfo, changes, error, message):
    with pytest.raises(error, match=message):
        tfo.segment_reduce(**{"data": DATA, "segment_ids": IDS} | changes)


@pytest.mark.checked(reduce="std")
@pytest.mark.on_every_path(dtype="float32")
@pytest.mark.parametrize(
    ("reduce", "dtype"), [("std", "float32"), ("mean", "float16"), ("mean", "int32")]
)
@pytest.mark.parametrize("shape", [(19, 50), (2, 16, 50)], ids=str)
def test_many_lines_along_the_last_axis_are_each_reduced_alone(tfo, shape, reduce, dtype):
    rng = np.random.default_rng(0)
    data, ids = rng.uniform(0, 99, shape).astype(dtype)[::-1], rng.integers(0, 4, shape[-1])
    if data.dtype.kind == "f":
        data[rng.random(shape) < 0.2] = np.nan
    options = {"reduce": reduce, "axis": -1, "skipna": True}
    expected = reference.segment_reduce(data, ids, 5, **options)
    assert_same(tfo.segment_reduce(data, ids, 5, **options), expected)
