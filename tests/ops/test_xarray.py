"""`groupby_reduce` gives what xarray's own group-by does."""

import numpy as np
import pytest

xr, pd = pytest.importorskip("xarray"), pytest.importorskip("pandas")

from xarray.groupers import BinGrouper, TimeResampler, UniqueGrouper  # noqa: E402

from numba_tfops.xarray import groupby_reduce  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
REDUCTIONS = ["sum", "prod", "mean", "std", "var", "min", "max", "count", "median", "any", "all"]


@pytest.fixture(autouse=True)
def _without_flox():
    with xr.set_options(use_flox=False, keep_attrs=True):
        yield


@pytest.fixture
def dataset():
    rng, days = np.random.default_rng(0), pd.date_range("2000-01-20", periods=60)
    rain = rng.uniform(0.5, 1.5, (2, 60, 3))
    rain[rng.random(rain.shape) < 0.2] = rain[0, :12, 0] = np.nan
    variables = {
        "rain": (("x", "time", "y"), rain, {"units": "mm"}),
        "visits": ("time", rng.integers(0, 3, 60)),
        "note": ("time", rng.choice(["dry", "wet"], 60)),
        "height": ("x", [1.0, 2.0], {"units": "m"}),
        "crs": ((), 4326.0),
    }
    coords = {
        "time": ("time", days, {"axis": "T"}),
        "x": [5, 6],
        "level": 3,
        "crew": ("time", np.where(np.arange(60) % 7, np.arange(60) % 3, np.nan), {"of": "staff"}),
        "region": (("x", "y"), [["b", "a", "b"], ["c", "a", "b"]]),
    }
    return xr.Dataset(variables, coords, {"title": "weather"})


def assert_like(found, expected):
    """Identical, but for rounding."""
    xr.testing.assert_allclose(found, expected, rtol=1e-12)
    for name, one in (found.data_vars if isinstance(found, xr.Dataset) else {None: found}).items():
        other = expected if name is None else expected[name]
        assert (one.dims, one.dtype) == (other.dims, other.dtype), name
        xr.testing.assert_identical(one.copy(data=other.data), other)
    assert found.attrs == expected.attrs


BYS = {
    "a part of a date": lambda ds: "time.month",
    "strings": lambda ds: "time.season",
    "missing labels": lambda ds: "crew",
    "rank 2": lambda ds: "region",
    "an array": lambda ds: (ds.time.dt.day > 9).rename("late"),
    "two names": lambda ds: ["crew", "time.month"],
    "two dimensions": lambda ds: ["crew", "x"],
    "bins, one empty": lambda ds: {"crew": BinGrouper([-1, 0, 0.5, 3])},
    "given labels": lambda ds: {"crew": UniqueGrouper(labels=np.array([0.0, 2]))},
    "a resampler": lambda ds: {"time": TimeResampler("10D")},
}


@pytest.mark.parametrize("reduce", ["mean", "count"])
@pytest.mark.parametrize("by", BYS.values(), ids=BYS)
def test_every_kind_of_group(dataset, by, reduce):
    for obj in (dataset.rain, dataset[["rain"]]):
        assert_like(
            groupby_reduce(obj, by(dataset), reduce), getattr(obj.groupby(by(dataset)), reduce)()
        )


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_every_reduction_of_a_dataset(dataset, reduce):
    assert_like(
        groupby_reduce(dataset, "time.month", reduce),
        getattr(dataset.groupby("time.month"), reduce)(),
    )


@pytest.mark.parametrize(
    ("reduce", "options"),
    [
        ("mean", {"skipna": False}),
        ("std", {"ddof": 1}),
        ("first", {}),
        ("last", {"skipna": False}),
        ("quantile", {"q": 0.9}),
        ("quantile", {"q": [0.1, 0.9]}),
        ("max", {"dim": ["y", "time"]}),
        ("sum", {"dim": ...}),
        ("sum", {"dim": "x"}),
    ],
    ids=str,
)
def test_options(dataset, reduce, options):
    dataset = dataset.drop_vars("level")  # which xarray's quantile loses
    for obj in (dataset.rain, dataset[["rain"]]):
        expected = getattr(obj.groupby("time.month"), reduce)(**options)
        assert_like(groupby_reduce(obj, "time.month", reduce, **options), expected)


@pytest.mark.parametrize("reduce", ["mean", "max", "count"])
def test_times(dataset, reduce):
    dates = dataset.time.where(dataset.visits > 0).rename("seen")
    for obj in (dates, dates - dataset.time[0].data):
        expected = getattr(obj.groupby("crew"), reduce)(
            **{} if reduce == "count" else {"skipna": True}
        )
        found = groupby_reduce(obj, "crew", reduce)
        assert found.dtype == expected.dtype
        assert abs(found.astype("i8") - expected.astype("i8")).max() <= 1


def test_a_dimension_without_labels_gets_none(dataset):
    rain = dataset.rain.drop_vars("region")
    assert_like(groupby_reduce(rain, "y", "sum", dim=...), rain.groupby("y").sum(...))


def test_weights_broadcast_by_name(dataset):
    weights = xr.DataArray([1.0, 2.0, 5.0], dims="y")
    found = groupby_reduce(dataset.rain, "region", "mean", weights=weights)
    totals = (dataset.rain.notnull() * weights).groupby("region").sum()
    xr.testing.assert_allclose(found, (dataset.rain * weights).groupby("region").sum() / totals)


@pytest.mark.parametrize("reduce", ["mean", "median", "max"])
def test_dask_arrays_stay_lazy(dataset, reduce):
    pytest.importorskip("dask.array")
    for by in ("time.month", {"crew": BinGrouper([-1, 0, 0.5, 3])}):
        found = (
            groupby_reduce(dataset.rain.chunk(time=25, y=2), by, reduce)
            if by == "time.month"
            else groupby_reduce(
                dataset.rain.chunk(time=25).assign_coords(crew=dataset.crew), by, reduce
            )
        )
        assert found.chunks
        xr.testing.assert_identical(found.compute(), groupby_reduce(dataset.rain, by, reduce))


def test_bad_arguments_are_named(dataset):
    rain, short = dataset.rain, dataset.crew[:5]
    for error, message, call in [
        (TypeError, "obj must be a DataArray", lambda: groupby_reduce(rain.data, "x", "sum")),
        (TypeError, "by must be a name", lambda: groupby_reduce(rain, np.ones(60), "sum")),
        (KeyError, "nowhere", lambda: groupby_reduce(rain, "nowhere", "sum")),
        (ValueError, "by does not line up", lambda: groupby_reduce(rain, short, "sum")),
        (ValueError, "got 'mode'", lambda: groupby_reduce(rain, "x", "mode")),
        (ValueError, "dim must be among", lambda: groupby_reduce(rain, "x", "sum", dim="z")),
        (ValueError, "q must be", lambda: groupby_reduce(rain, "x", "quantile", q=90)),
        (ValueError, "sums and means", lambda: groupby_reduce(rain, "x", "max", weights=rain)),
    ]:
        with pytest.raises(error, match=message):
            call()
