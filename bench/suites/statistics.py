"""Race on whole group-bys: several statistics, medians, running sums and xarray."""

from functools import partial

import numbagg
import numpy as np
import numpy_groupies.aggregate_numba as groupies
import pandas as pd
import polars as pl
import xarray as xr

import numba_tfops as tfo
from bench.harness import racing
from bench.harness.measuring import markdown, median_time, show_ratio, show_time
from bench.harness.memory import extra_memory
from numba_tfops.xarray import groupby_reduce

RNG = np.random.default_rng(0)
VALUES = 8_000_000
FIVE = ("sum", "mean", "min", "max", "count")
MEDIANS = {"random": RNG.random, "sorted": lambda n: np.arange(n, dtype=float), "constant": np.ones}


class _ByGroup:
    """A polars result, which is put in order only when it is compared."""

    def __init__(self, frame):
        self.frame = frame

    def __array__(self, dtype=None, copy=None):
        return self.frame.sort("id").drop("id").to_numpy().T


def column(groups, names):
    ids, values = RNG.integers(0, groups, VALUES), RNG.random(VALUES)
    ids[:groups] = np.arange(groups)  # so that no group is empty
    frame = pl.DataFrame({"id": ids, "value": values})
    wanted = [getattr(pl.col("value"), name)().alias(name) for name in names]
    return partial(tfo.segment_reduce, values, ids, groups, reduce=names), {
        "polars": lambda: _ByGroup(frame.group_by("id").agg(wanted))
    }


def _cube():
    values = RNG.random((2920, 56, 100), np.float32)
    values[RNG.random(values.shape) < 0.05] = np.nan
    days = pd.date_range("2000-01-01", periods=len(values))
    return xr.DataArray(values, {"time": days}, ("time", "lat", "lon"))


def monthly_median():
    cube = _cube()
    values, months = cube.data, cube.time.dt.month.data - 1

    def by_numbagg():
        return np.stack([numbagg.nanmedian(values[months == x], axis=0) for x in range(12)])

    ours = partial(tfo.segment_reduce, values, months, 12, reduce="median", skipna=True)
    return ours, {"numbagg": by_numbagg}


def running_sums():
    ids, values = RNG.integers(0, 3000, VALUES), RNG.random(VALUES)
    return partial(tfo.segment_scan, values, ids, 3000), {
        "numpy_groupies": partial(groupies.aggregate, ids, values, "cumsum", 3000)
    }


def climatology():
    cube = _cube()
    return partial(groupby_reduce, cube, "time.month", "mean"), {
        "xarray with flox": lambda: cube.groupby("time.month").mean()
    }


GROUPS = {
    "Group-bys": {
        "Five statistics, 150 groups": partial(column, 150, FIVE),
        "Five statistics, 400,000 groups": partial(column, 400_000, FIVE),
        "Medians, 150 groups": partial(column, 150, ("median",)),
        "Medians, 400,000 groups": partial(column, 400_000, ("median",)),
        "Monthly medians of a cube": monthly_median,
        "Running sums, 3,000 groups": running_sums,
        "Monthly means of a DataArray": climatology,
    }
}


def median_costs(count, groups, make):
    """The time for each value, and the peak of memory over the values' own."""
    values, ids = make(count), RNG.integers(0, groups, count)
    call = partial(tfo.segment_reduce, values, ids, groups, reduce="median")
    call()
    peak = extra_memory(call) or 0
    return f"{show_time(median_time(call, 0.5) / count)}; {show_ratio(peak / values.nbytes)}"


def add_arguments(parser):
    racing.add_arguments(parser)
    parser.add_argument("--growth", action="store_true", help="time medians at ten times the size")


def run(options):
    if not options.growth:
        return racing.race_cases(GROUPS, options, tolerance=1e-4)
    counts = VALUES, 10 * VALUES
    rows = [
        [f"{name}, {groups} groups", *(median_costs(count, groups, make) for count in counts)]
        for name, make in MEDIANS.items()
        for groups in (150, 1)
    ]
    print(markdown(["Time a value; scratch", *(f"{count:,} values" for count in counts)], rows))
