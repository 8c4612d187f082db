"""Leads, their summary, and the Markdown that shows them."""

import statistics
from typing import NamedTuple

from bench.harness.measuring import ABSENT, markdown, ratio, show_ratio, show_time
from bench.harness.workloads import GROUPS
from bench.peers import CONTENDERS, PEERS


class Standing(NamedTuple):
    """How we did on one workload. A figure is None if a time that it needs is absent."""

    name: str
    rival: str | None  # the fastest peer
    lead: float | None  # the rival's time over ours
    lead_pool_off: float | None
    over_numpy: float | None
    share_of_limit: float | None


def standing(results, name):
    time = {contender: results.best(name, contender) for contender in CONTENDERS}
    counting = (peer for peer in PEERS if (time[peer] or -1) >= CONTENDERS[peer].least_seconds)
    rival = min(counting, key=time.get, default=None)
    return Standing(
        name,
        rival,
        lead=ratio(time.get(rival), time["tfo"]),
        lead_pool_off=ratio(time.get(rival), time["tfo_nopool"]),
        over_numpy=ratio(time["numpy"], time["tfo"]),
        share_of_limit=ratio(time["limit"], time["tfo"]),
    )


def summary(standings, figure):
    """The geometric mean of a figure, its lowest value, and the workload that has that."""
    values = {row.name: getattr(row, figure) for row in standings if getattr(row, figure)}
    worst = min(values, key=values.get)
    return statistics.geometric_mean(values.values()), values[worst], worst


FIGURES = {
    "lead": ("Lead", show_ratio),
    "lead_pool_off": ("Lead, pool off", show_ratio),
    "over_numpy": ("Over NumPy", show_ratio),
    "share_of_limit": ("Share of limit", lambda share: f"{share:.0%}" if share else ABSENT),
}


def _section(results, group, names):
    standings = [standing(results, name) for name in names]
    figures = [key for key in FIGURES if any(getattr(row, key) for row in standings)]
    # The times behind the pool and limit columns show only where those columns cannot.
    spare = {"tfo_nopool": "lead_pool_off", "limit": "share_of_limit"}
    timed = [
        contender
        for contender in CONTENDERS
        if any(results.best(name, contender) for name in names)
        and spare.get(contender) not in figures
    ]
    header = [
        "Workload",
        *(CONTENDERS[contender].title for contender in timed),
        *(FIGURES[key][0] for key in figures),
    ]
    rows = [
        [
            row.name,
            *(show_time(results.best(row.name, contender)) for contender in timed),
            *(FIGURES[key][1](getattr(row, key)) for key in figures),
        ]
        for row in standings
    ]
    notes = []
    for key in figures:
        title, show = FIGURES[key]
        mean, lowest, worst = summary(standings, key)
        notes.append(f"- {title}: geometric mean {show(mean)}, worst {show(lowest)} ({worst})")
    return [f"### {group.title()} workloads", markdown(header, rows), "\n".join(notes)]


def idiom_table(results, names):
    """Every idiom's time, to show which one each contender's figure comes from."""
    rows = [
        [name, contender, idiom, show_time(seconds)]
        for name in names
        for contender, idioms in results.times.get(name, {}).items()
        for idiom, seconds in idioms.items()
    ]
    return markdown(["Workload", "Contender", "Idiom", "Time"], rows)


def report(results, names):
    """A table and a summary for each group, then the conditions of the run."""
    parts = []
    for group, works in GROUPS.items():
        if shown := [w.name for w in works if w.name in names and results.times.get(w.name)]:
            parts += _section(results, group, shown)
    versions = [
        f"{CONTENDERS[name].title} {results.versions[name]}"
        for name in ("tfo", *PEERS)
        if name in results.versions
    ]
    parts.append("; ".join([results.machine, *versions]) + ".")
    if results.scale != 1:
        parts.append(f"**Sizes were scaled by {results.scale}.**")
    if results.missing:
        titles = ", ".join(CONTENDERS[name].title for name in results.missing)
        parts.append(f"**Not installed, so not compared: {titles}.**")
    if results.failed:
        parts.append(f"**Failed, or gave a wrong result: {', '.join(results.failed)}.**")
    return "\n\n".join(filter(None, parts))
