"""Race randomly drawn calls against NumPy, PyTorch, JAX and a plain Numba loop."""

import statistics
import sys
from typing import NamedTuple

from bench.harness import drawing, racing
from bench.harness.checking import check, expected
from bench.harness.choices import some_of
from bench.harness.data import generate
from bench.harness.measuring import markdown, show_ratio, show_size, show_time
from bench.peers import CONTENDERS

RIVALS = ("numpy", "torch", "jax", "loop")
BANDS = {"Under 10 µs": (0, 1e-5), "10 µs to 1 ms": (1e-5, 1e-3), "Over 1 ms": (1e-3, float("inf"))}


class Draw(NamedTuple):
    """A drawn call, and how its race went."""

    name: str
    call: str
    size: float
    ours: float
    rival: str
    theirs: float
    lead: float


def add_arguments(parser):
    add = parser.add_argument
    add("--count", type=int, default=256, help="of calls (default: 256)")
    add("--seed", type=int, default=0, help="(default: 0)")
    add("--peers", type=some_of(RIVALS), default="all", help=",".join(RIVALS))
    add("--rounds", type=int, default=6, help="turns for each library (default: 6)")
    add("--chart", metavar="PATH", help="draw the leads, as .svg or .png")


def run(options):
    rivals, races = [name for name in options.peers if CONTENDERS[name].installed()], []
    for work, size in drawing.draw(options.count, options.seed):
        races.append(race(work, size, rivals, options.rounds))
        print(*_row(races[-1]), sep="  ", file=sys.stderr)
    peers = ", ".join(CONTENDERS[name].title for name in rivals)
    print(f"{report(races)}\n\nSeed {options.seed}, against {peers}.")
    if options.chart:
        from bench.harness.chart import draw_races  # only a chart needs Matplotlib

        draw_races(races, options.chart)


def race(work, size, rivals, rounds):
    """Check every idiom's result, then time ours against the fastest peer's."""
    data, calls = generate(work), {}
    wanted = expected(work, data)
    for contender in ("tfo", *rivals):
        idioms = CONTENDERS[contender].load()
        for idiom in idioms.suiting(work):
            call = calls[contender, idiom.__name__] = idioms.prepare(idiom, work, data)
            check(work, idioms.to_numpy(call()), wanted, ordered_sums=idioms.ordered_sums)
    ours = calls.pop(next(iter(calls)))
    found = racing.race(
        ours, calls, rounds, lambda key, seconds: seconds >= CONTENDERS[key[0]].least_seconds
    )
    found = found._replace(rival=found.rival[0])
    return Draw(work.name, drawing.describe(work), size, **found._asdict())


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
