"""A climatology of thirty years of generated temperatures, saved as a plot.

pip install ".[xarray]" matplotlib
python examples/climatology.py [climatology.png]
"""

import sys

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import numba_tfops as tfo
from numba_tfops.xarray import groupby_reduce

THAW = 5.0  # degrees Celsius


def temperatures(years=30):
    """Daily values on a small grid: seasons, weather, and a few gaps."""
    rng = np.random.default_rng(0)
    days = pd.date_range("1991-01-01", f"{1990 + years}-12-31")
    latitudes, longitudes = np.linspace(35, 70, 15), np.linspace(-10, 30, 20)
    season = -np.cos(2 * np.pi * (days.day_of_year.to_numpy() - 20) / 365.25)[:, None, None]
    values = 38 - latitudes[:, None] / 1.8 + season * (7 + longitudes / 6)
    values = (values + rng.normal(0, 3, values.shape)).astype("float32")
    values[rng.random(values.shape) < 0.02] = np.nan
    coords = {"time": days, "lat": latitudes, "lon": longitudes}
    return xr.DataArray(values, coords, name="temperature", attrs={"units": "°C"})


def climatology(cube):
    """Monthly means by area, monthly percentiles, and each year's running sum of warmth."""
    areas, everywhere = np.cos(np.radians(cube.lat)), ["time", "lat", "lon"]
    means = groupby_reduce(cube, "time.month", "mean", dim=everywhere, weights=areas)
    spread = groupby_reduce(cube, "time.month", "quantile", dim=everywhere, q=[0.1, 0.5, 0.9])
    warmth = (cube.mean(["lat", "lon"]) - THAW).clip(0)
    years = cube.time.dt.year.data
    return means, spread, warmth.copy(data=tfo.segment_scan(warmth.data, years - years[0]))


def plot(means, spread, degree_days, path):
    figure = Figure(figsize=(10, 4), layout="constrained")
    monthly, running = figure.subplots(1, 2)
    low, median, high = spread.T
    monthly.fill_between(spread.month, low, high, alpha=0.25, label="10th to 90th percentile")
    monthly.plot(spread.month, median, label="Median")
    monthly.plot(means.month, means, "o", label="Mean, weighted by area")
    monthly.set(title="Temperature by month", xlabel="Month", ylabel="°C")
    monthly.legend()
    for _, year in degree_days.groupby("time.year"):
        running.plot(year.time.dt.dayofyear, year, color="tab:orange", alpha=0.3)
    running.set(title=f"Degree days above {THAW:g} °C, each year", xlabel="Day of the year")
    figure.savefig(path)


if __name__ == "__main__":
    target = sys.argv[1] if sys.argv[1:] else "climatology.png"
    plot(*climatology(temperatures()), target)
    print(f"Saved {target}")
