"""Charts of our lead over the fastest peer."""

import statistics

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from bench.harness.measuring import machine, show_ratio, show_size
from bench.harness.report import standing, summary
from bench.harness.workloads import GROUPS
from bench.peers import CONTENDERS

AHEAD, BEHIND, INK, GRID = "#4c9be8", "#e8834c", "#24292f", "#e4e7eb"
# Text stays text, and ids are stable, so that an SVG is small and its diffs are too.
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "bench", "font.size": 9}


def _first_group(results, names):
    """One group only, so that the chart's mean is the one under that group's table."""
    for group, works in GROUPS.items():
        rows = [standing(results, work.name) for work in works if work.name in names]
        if rows := [row for row in rows if row.lead]:
            return group, sorted(rows, key=lambda row: row.lead)
    raise ValueError("a chart needs times for the package and for at least one peer")


@matplotlib.rc_context(STYLE)
def draw(results, names, path):
    """Write the chart to `path`, in the format that its suffix names."""
    group, rows = _first_group(results, names)
    places = range(len(rows))
    figure = Figure(figsize=(8, 1.4 + 0.25 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colours = [AHEAD if row.lead >= 1 else BEHIND for row in rows]
    leads = [row.lead for row in rows]
    axes.barh(places, [lead - 1 for lead in leads], 0.65, 1, color=colours, label="default")
    pool_off = [(row.lead_pool_off, place) for place, row in enumerate(rows) if row.lead_pool_off]
    if pool_off:
        axes.scatter(*zip(*pool_off, strict=True), s=14, color=INK, label="result pool off")
        figure.legend(loc="outside lower center", ncols=2, frameon=False)

    leads += [1, *(lead for lead, _ in pool_off)]
    axes.set(xscale="log", xlim=(min(leads) / 1.15, max(leads) * 1.15), ylim=(-0.7, len(rows)))
    axes.xaxis.set_major_locator(LogLocator(base=2))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter("{x:g}\N{MULTIPLICATION SIGN}")
    axes.set_xlabel(f"The fastest peer's time over ours ({results.machine})")
    axes.set_yticks(places, [row.name for row in rows])
    margin = axes.secondary_yaxis("right")
    margin.set_yticks(places, [f"{show_ratio(r.lead)}  {CONTENDERS[r.rival].title}" for r in rows])
    for part in (axes, margin):
        part.spines[:].set_visible(False)
        part.tick_params(length=0)
    axes.axvline(1, color=INK, linewidth=0.8)
    axes.grid(axis="x", color=GRID)
    axes.set_axisbelow(True)
    mean = show_ratio(summary(rows, "lead")[0])
    title = f"Lead over the fastest peer, {group} workloads: geometric mean {mean}"
    axes.set_title(title, loc="left", weight="bold")
    figure.savefig(path, dpi=150, metadata={"Date": None})


@matplotlib.rc_context(STYLE)
def draw_races(races, path):
    """Each drawn call's lead, against the bytes that it moves."""
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.subplots()
    ops = [race.call.split()[0] for race in races]
    for op, marker in zip(dict.fromkeys(ops), "osD^vP*X", strict=False):
        points = [(race.size, race.lead) for race, own in zip(races, ops, strict=True) if own == op]
        axes.scatter(*zip(*points, strict=True), s=22, marker=marker, label=op)
    axes.set(xscale="log", yscale="log", xlabel=f"Bytes moved ({machine()})")
    axes.set_ylabel("The fastest peer's time over ours")
    axes.xaxis.set_major_formatter(lambda size, _: show_size(size))
    axes.yaxis.set_major_locator(LogLocator(base=2))
    axes.yaxis.set_major_formatter("{x:g}\N{MULTIPLICATION SIGN}")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_locator(NullLocator())
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    axes.axhline(1, color=INK, linewidth=0.8)
    axes.grid(color=GRID)
    axes.set_axisbelow(True)
    figure.legend(loc="outside right center", frameon=False)
    mean = show_ratio(statistics.geometric_mean(race.lead for race in races))
    title = f"Lead on {len(races)} random calls: geometric mean {mean}"
    axes.set_title(title, loc="left", weight="bold")
    figure.savefig(path, dpi=150, metadata={"Date": None})
