"""Race drawn calls in one process, in turns so short that the machine's drift cancels."""

import statistics
import sys
from typing import NamedTuple

from bench.checking import check, expected
from bench.contenders import CONTENDERS
from bench.data import generate
from bench.drawing import describe
from bench.measuring import in_turns, markdown, show_ratio, show_size, show_time

RIVALS = ("numpy", "torch", "jax", "loop")
BANDS = {"Under 10 µs": (0, 1e-5), "10 µs to 1 ms": (1e-5, 1e-3), "Over 1 ms": (1e-3, float("inf"))}


class Race(NamedTuple):
    name: str
    call: str
    size: float
    ours: float
    rival: str
    theirs: float
    lead: float


def race(work, size, rivals, rounds):
    """Check every idiom's result, then time ours against the fastest peer's."""
    data, calls = generate(work), {}
    wanted = expected(work, data)
    for contender in ("tfo", *rivals):
        idioms = CONTENDERS[contender].load()
        for idiom in idioms.suiting(work):
            call = calls[contender, idiom.__name__] = idioms.prepare(idiom, work, data)
            check(work, idioms.to_numpy(call()), wanted, ordered_sums=idioms.ordered_sums)
    ours, *theirs = calls
    times = in_turns(calls, rounds)
    medians = {key: statistics.median(samples) for key, samples in times.items()}
    counting = [key for key in theirs if medians[key] >= CONTENDERS[key[0]].least_seconds]
    best = min(counting, key=medians.get)
    lead = statistics.median(a / b for a, b in zip(times[best], times[ours], strict=False))
    return Race(work.name, describe(work), size, medians[ours], best[0], medians[best], lead)


def run(drawn, contenders, rounds):
    rivals = [name for name in RIVALS if name in contenders and CONTENDERS[name].installed()]
    races = []
    for work, size in drawn:
        races.append(race(work, size, rivals, rounds))
        print(*_row(races[-1]), sep="  ", file=sys.stderr)
    return races, rivals


def _row(race):
    times = show_time(race.ours), f"{show_time(race.theirs)} {CONTENDERS[race.rival].title}"
    return race.name, race.call, show_size(race.size), *times, show_ratio(race.lead)


def _summary(label, races):
    leads = [race.lead for race in races]
    behind = f"{sum(lead < 1 for lead in leads)} of {len(leads)}"
    return label, show_ratio(statistics.geometric_mean(leads)), show_ratio(min(leads)), behind


def report(races):
    """Summaries by time and by op, and the calls that we lost."""
    groups = {"All": races}
    for label, (low, high) in BANDS.items():
        groups[label] = [race for race in races if low <= race.theirs < high]
    for race in races:
        groups.setdefault(f"`{race.call.split()[0]}`", []).append(race)
    rows = [_summary(label, group) for label, group in groups.items() if group]
    tables = [markdown(["Calls", "Mean lead", "Worst", "Behind on"], rows)]
    if lost := sorted((race for race in races if race.lead < 1), key=lambda race: race.lead):
        header = ["Draw", "Call", "Moves", "Ours", "Fastest peer", "Lead"]
        tables.append(markdown(header, map(_row, lost)))
    return "\n\n".join(tables)
