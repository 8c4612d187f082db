"""Time the workloads with each library in a process of its own, and check every result.

A contender's time is the median of its best round, with its fastest idiom.
"""

import functools
import sys

from bench.harness.choices import some_of
from bench.harness.measuring import machine
from bench.harness.report import idiom_table, report
from bench.harness.results import Results
from bench.harness.runner import run_round
from bench.harness.workloads import DEFAULT_NAMES, GROUPS, WORKLOADS
from bench.peers import CONTENDERS


def add_arguments(parser):
    add = parser.add_argument
    add("--group", type=some_of(GROUPS), help=f"{','.join(GROUPS)} or all (default: large,tiny)")
    add("-k", "--only", type=some_of(WORKLOADS), metavar="NAMES", help="workloads, by name")
    add("--contenders", type=some_of(CONTENDERS), default="all", help=",".join(CONTENDERS))
    add("--rounds", type=int, default=3, help="0 only reports what --load reads (default: 3)")
    add("--budget", type=float, default=0.2, help="seconds per workload and round (default: 0.2)")
    add("--scale", type=float, default=1.0, help="multiplies the size of every workload")
    add("--load", nargs="+", default=[], metavar="JSON", help="earlier results; later ones win")
    add("--save", metavar="JSON", help="write the results, loaded ones included, after each round")
    add("--chart", metavar="PATH", help="draw the first group's leads, as .svg or .png")
    add("--idioms", action="store_true", help="also list the time of every idiom")


def run(options):
    names = [work.name for group in options.group or [] for work in GROUPS[group]]
    names += [name for name in options.only or [] if name not in names]
    fresh = Results(machine(), options.scale)
    pieces = [*map(Results.load, options.load), *([fresh] if options.rounds > 0 else [])]
    if not pieces:
        options.parser.error(f"--rounds {options.rounds} needs --load")

    def joined():
        results = functools.reduce(Results.updated, pieces)
        if options.save:
            results.save(options.save)
        return results

    results = joined()  # pieces that do not fit together are refused before the long part
    names = names or (DEFAULT_NAMES if options.rounds > 0 else list(results.times))
    for index in range(options.rounds):
        print(f"Round {index + 1} of {options.rounds}", file=sys.stderr)
        run_round(fresh, names, options.contenders, options.budget, first=index == 0)
        results = joined()

    if options.idioms:
        print(idiom_table(results, names), end="\n\n")
    print(report(results, names))
    if options.chart:
        from bench.harness.chart import draw  # only a chart needs Matplotlib

        draw(results, names, options.chart)
    return 1 if results.failed else 0
