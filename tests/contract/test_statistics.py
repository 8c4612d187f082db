"""Quantiles, truths, logsumexp, weighted means, durations and tuples, against NumPy's."""

import warnings
from fractions import Fraction

import numpy as np
import pytest

from tests.support.compare import assert_same

pytestmark = pytest.mark.family("scatter")

nan, inf = np.nan, np.inf
ROWS = 9  # of which the last is empty


def example(dtype, row=(), count=400, gaps=False):
    rng = np.random.default_rng(0)
    ids = rng.choice(ROWS - 1, count, p=np.array([50, 30, 10, 5, 2, 1, 1, 1]) / 100)
    data = (rng.normal(60, 20, (count, *row)).clip(0, 120).round(1)).astype(dtype)
    if gaps:
        data[rng.random(data.shape) < 0.1] = nan
        data[ids == 5] = nan
    return ids, data


def each_segment(function, data, ids, empty):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = [function(data[ids == row]) for row in range(ROWS) if (ids == row).any()]
    result = np.full((ROWS, *found[0].shape), empty, found[0].dtype)
    result[np.unique(ids)] = found
    return result


def forms(tfo, data, ids):
    """The same call's arguments, by ids, a plan, offsets with indices, and the last axis."""
    order = np.argsort(ids, kind="stable")
    offsets = np.searchsorted(ids[order], range(ROWS + 1))
    yield lambda **options: tfo.segment_reduce(data, ids, ROWS, **options)
    yield lambda **options: tfo.segment_reduce(data, tfo.plan_indices(ids, ROWS), **options)
    yield lambda **options: tfo.segment_reduce(data[order], offsets=offsets, **options)
    yield lambda **options: tfo.segment_reduce(data, offsets=offsets, indices=order, **options)


@pytest.mark.sample(tfo_backend="cpu-1 cpu-folded", dtype="float32")
@pytest.mark.checked(dtype="float32")
@pytest.mark.on_every_path(dtype="float32")
@pytest.mark.parametrize("row", [(), (3,), (70,)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int8", "uint32", "int64"])
def test_a_median_is_numpys(tfo, dtype, row):
    ids, data = example(dtype, row)
    before = data.copy()
    for call in forms(tfo, data, ids):
        assert_same(call(reduce="median"), each_segment(lambda x: np.median(x, 0), data, ids, 0))
    assert_same(data, before)


@pytest.mark.on_every_path(skipna="True")
@pytest.mark.checked(skipna="True")
@pytest.mark.parametrize("skipna", [False, True])
@pytest.mark.parametrize("row", [(), (2, 3)], ids=str)
def test_quantiles_are_numpys(tfo, row, skipna):
    (ids, data), q = example("f8", row, gaps=True), [0.9, 0, 1, 0.25, 1 / 3]
    function = np.nanquantile if skipna else np.quantile
    expected = each_segment(lambda x: function(x, q, 0), data, ids, nan if skipna else 0).swapaxes(
        0, 1
    )
    for call in forms(tfo, data, ids):
        assert_same(call(reduce="quantile", q=q, skipna=skipna), expected.copy())
        assert_same(call(reduce="quantile", q=0.9, skipna=skipna), expected[0].copy())
    moved = tfo.segment_reduce(data.T, ids, ROWS, axis=-1, reduce="quantile", q=q, skipna=skipna)
    assert_same(moved, np.stack([each.T for each in expected]).copy())
    out = np.ones(expected.shape)
    assert (
        tfo.scatter_nd(ids, data, out.shape[1:], reduce="quantile", q=q, skipna=skipna, out=out)
        is out
    )
    assert_same(out, expected.copy())


@pytest.mark.large
@pytest.mark.parametrize("kind", ["sorted", "falling", "constant", "two values", "random"])
def test_one_huge_group_of_any_order(tfo, kind):
    rising = np.arange(300_001.0)
    data = {
        "sorted": rising,
        "falling": -1 - rising,
        "constant": rising * 0,
        "two values": rising % 2,
        "random": np.random.default_rng(0).random(len(rising)),
    }[kind]
    q = [0, 0.1234567, 0.5, 0.500002, 1]
    found = tfo.segment_reduce(data, np.zeros(len(data), int), reduce="quantile", q=q)
    assert_same(found[:, 0].copy(), np.quantile(data, q))


@pytest.mark.arguments
def test_the_edges_of_quantiles(tfo):
    def quantile(values, q, dtype="f8"):
        return tfo.segment_reduce(
            np.array(values, dtype), offsets=[0, len(values)], reduce="quantile", q=q
        )

    assert quantile([1, inf], [0, 0.5, 1]).tolist() == [[1], [inf], [inf]]
    assert quantile([-1.5e308, 1.5e308], 0.5) == 0
    assert quantile([2**63 - 1, -(2**63), 2**63 - 1], [0, 1], "i8").tolist() == [
        [-(2.0**63)],
        [2.0**63],
    ]
    assert [quantile([1], q, "f4").dtype for q in (0.5, 1, [0.5], np.float32(1))] == [
        "f4",
        "f4",
        "f8",
        "f4",
    ]
    sparse = tfo.segment_reduce(
        [1.0, 4.0, 2.0], [900, 900, 7], 1000, reduce="median", fill_value=-1
    )
    assert sparse[[0, 7, 900]].tolist() == [-1, 2, 2.5]
    dropped = tfo.segment_reduce(
        [1.0, 9.0, 2.0], [0, 5, 0], 1, reduce="median", bad_indices_policy="ignore"
    )
    assert dropped.tolist() == [1.5]
    with pytest.raises(IndexError, match=r"segment_ids\[1\] = 5"):
        tfo.segment_reduce([1.0, 9.0, 2.0], [0, 5, 0], 1, reduce="median")


@pytest.mark.arguments
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reduce": "quantile"}, "q goes with reduce='quantile', got q=None"),
        ({"reduce": "median", "q": 0.5}, "got q=0.5 and reduce='median'"),
        *(
            ({"reduce": "quantile", "q": q}, "q must be a number from 0 to 1")
            for q in (50, nan, [], [[0.5]], "0.5", True, [0.5, -0.1])
        ),
        ({"reduce": ("sum", "mode")}, "reduce must be one of .* got 'mode'"),
        ({"reduce": ()}, r"reduce must be one of .* got \(\)"),
        ({"reduce": ("sum", "max"), "weights": [1, 1]}, "sums and means only, got reduce='max'"),
        ({"reduce": ("sum", "max"), "out": np.zeros(1)}, "out cannot hold the tuple"),
    ],
)
def test_a_bad_option_is_named(tfo, options, message):
    with pytest.raises(ValueError, match=message):
        tfo.segment_reduce(np.ones(2), [0, 0], **options)


@pytest.mark.on_every_path(dtype="float32")
@pytest.mark.parametrize("dtype", ["float32", "bool", "int64", "complex64"])
@pytest.mark.parametrize("row", [(), (40,)], ids=str)
def test_any_and_all_are_numpys(tfo, row, dtype):
    ids, data = example("f8", row)
    data = np.where(
        data > 50, data + 1j * (dtype == "complex64") * 9 - data * (dtype == "complex64"), 0
    )
    data = (data if dtype == "complex64" else data.real).astype(dtype)
    for name, empty in (("any", False), ("all", True)):
        expected = each_segment(lambda x: getattr(np, name)(x, 0), data, ids, empty)  # noqa: B023
        assert_same(tfo.segment_reduce(data, ids, ROWS, reduce=name), expected)


def test_nan_is_true_unless_it_is_skipped(tfo):
    data, ids = np.array([nan, -0.0, nan, 2]), np.array([0, 0, 1, 2])
    assert tfo.segment_reduce(data, ids, reduce="any").tolist() == [True, True, True]
    assert tfo.segment_reduce(data, ids, reduce="any", skipna=True).tolist() == [False, False, True]


@pytest.mark.on_every_path(dtype="float64")
@pytest.mark.parametrize("dtype", ["float64", "float32", "int32"])
@pytest.mark.parametrize("row", [(), (19,)], ids=str)
def test_logsumexp_is_numpys(tfo, row, dtype):
    ids, data = example(dtype, row)
    data = data * 10 if row else data // 20
    expected = each_segment(lambda x: np.logaddexp.reduce(x.astype("f8")), data, ids, -inf)
    found = tfo.segment_reduce(data, ids, ROWS, reduce="logsumexp")
    assert found.dtype == ("f4" if dtype == "float32" else "f8")
    np.testing.assert_allclose(found, expected, 1e-7 if dtype == "float32" else 2e-15)


def test_the_edges_of_logsumexp(tfo):
    pairs = [
        (-inf, -inf),
        (inf, inf),
        (inf, -inf),
        (1, nan),
        (nan, inf),
        (0, -700),
        (-1e308, 1e308),
        (-inf, 3),
        (0, -745),
    ]
    found = tfo.segment_reduce(
        np.array(pairs).ravel(), np.arange(2 * len(pairs)) // 2, reduce="logsumexp"
    )
    np.testing.assert_allclose(
        found, [-inf, inf, inf, nan, nan, np.exp(-700), 1e308, 3, 5e-324], 1e-15
    )


@pytest.mark.on_every_path(dtype="float32")
@pytest.mark.checked(dtype="float32")
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize("row", [(), (19,)], ids=str)
def test_a_weighted_mean_is_the_quotient_of_two_sums(tfo, row, dtype):
    ids, data = example(dtype, row, gaps=dtype != "int32")
    weights = np.random.default_rng(1).random(len(ids)).astype("f4" if dtype == "float32" else "f8")
    options = {"weights": weights, "skipna": True}
    totals = tfo.segment_reduce((data == data).astype(weights.dtype), ids, ROWS, **options)
    with np.errstate(invalid="ignore"):
        expected = tfo.segment_reduce(data, ids, ROWS, **options) / totals
    assert expected.dtype == weights.dtype
    assert_same(tfo.segment_reduce(data, ids, ROWS, reduce="mean", **options), expected)


def test_weights_that_cancel_give_nan_and_a_long_mean_stays_accurate(tfo):
    found = tfo.segment_reduce(np.array([1.0, 2, 3]), [0, 0, 2], weights=[1, -1, 5], reduce="mean")
    assert_same(found, np.array([nan, 0, 3]))
    tenths = np.full(5000, 0.1, "f4")
    for size in (1, 9):
        mean = tfo.segment_reduce(
            tenths * 7, np.zeros(5000, int), size, weights=tenths, reduce="mean"
        )
        assert abs(mean[0] - 0.7) < 1e-5


@pytest.mark.host
@pytest.mark.parametrize("row", [(), (11,)], ids=str)
def test_durations_have_a_sum_and_an_exact_mean(tfo, row):
    ids, _ = example("f8")
    ticks = (
        np.random.default_rng(0).integers(-(2**62), 2**62, (len(ids), *row))
        >> ids.reshape(-1, *(1,) * len(row)) * 8
    )
    durations = ticks.astype("m8[ns]")
    assert_same(
        tfo.segment_reduce(durations, ids, ROWS),
        each_segment(lambda x: x.sum(0), ticks, ids, 0).astype("m8[ns]"),
    )
    exact = np.frompyfunc(lambda total, count: int(Fraction(total, count)), 2, 1)
    means = each_segment(
        lambda x: np.array(exact(x.astype(object).sum(0), len(x)), "i8"), ticks, ids, 0
    )
    assert_same(tfo.segment_reduce(durations, ids, ROWS, reduce="mean"), means.astype("m8[ns]"))


@pytest.mark.host
def test_nat_spoils_a_sum_unless_it_is_skipped_and_dates_have_none(tfo):
    durations, ids = np.array([3, "NaT", 4, "NaT"], "m8[s]"), [0, 0, 0, 1]
    assert_same(tfo.segment_reduce(durations, ids), np.array(["NaT"] * 2, "m8[s]"))
    assert_same(tfo.segment_reduce(durations, ids, skipna=True), np.array([7, 0], "m8[s]"))
    assert_same(
        tfo.segment_reduce(durations, ids, reduce="mean", skipna=True),
        np.array([3, "NaT"], "m8[s]"),
    )
    with pytest.raises(TypeError, match=r"mean is not defined for data of dtype datetime64\[s\]"):
        tfo.segment_reduce(durations.view("M8[s]"), ids, reduce="mean")


FIVE = ("sum", "mean", "min", "max", "count")
MANY = ("std", "argmax", "prod", "median", "any", "first", "last", "var", "mean", "mean")


@pytest.mark.host
@pytest.mark.sample(tfo_backend="cpu-1 cpu-folded", dtype="float32", count="400", row="()")
@pytest.mark.checked(dtype="float32", count="400")
@pytest.mark.on_every_path(dtype="float32", count="400")
@pytest.mark.parametrize(
    ("names", "dtype"), [(FIVE, "float32"), (FIVE, "int32"), (MANY, "float32")]
)
@pytest.mark.parametrize(
    ("count", "row"), [(400, ()), (400, (19,)), (4000, ()), (40_000, ())], ids=str
)
def test_each_of_several_results_has_the_bits_of_its_own_call(tfo, count, row, dtype, names):
    ids, data = example(dtype, row, count, gaps=names is MANY)
    options = {"skipna": names is MANY, "ddof": 1}
    for call in forms(tfo, data, ids):
        found = call(reduce=names, **options)
        assert type(found) is tuple
        for name, result in zip(names, found, strict=True):
            assert_same(result, call(reduce=name, **options))


@pytest.mark.arguments
def test_a_tuple_takes_options_moved_axes_and_a_single_name(tfo):
    ids, data = example("f8", (3, 20))
    options = {"axis": -1, "fill_value": 7, "weights": ids + 1.0}
    found = tfo.segment_reduce(data.T, ids, ROWS, reduce=("mean", "sum"), **options)
    assert_same(found[1], tfo.segment_reduce(data.T, ids, ROWS, **options))
    low, count = tfo.segment_reduce(data.T, ids, 2000, reduce=["min", "count"], axis=-1)
    assert_same(low, tfo.segment_reduce(data.T, ids, 2000, reduce="min", axis=-1))
    assert_same(count[0, 0].copy(), np.bincount(ids, minlength=2000))
    (only,) = tfo.segment_reduce(data, ids, reduce=("max",))
    assert_same(only, tfo.segment_reduce(data, ids, reduce="max"))
