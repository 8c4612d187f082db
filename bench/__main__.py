"""Compare the package with its peers, check every result, and print the leads as Markdown.

A contender's time is the median of its best round, with its fastest idiom.
"""

import argparse
import functools
import sys

from bench import drawing, racing
from bench.contenders import CONTENDERS
from bench.measuring import machine
from bench.report import idiom_table, report
from bench.results import Results
from bench.runner import run_round
from bench.workloads import DEFAULT_NAMES, GROUPS, WORKLOADS


def _some_of(choices):
    """An argument type: comma-separated names from `choices`, or "all"."""

    def parse(text):
        names = list(choices) if text == "all" else list(dict.fromkeys(text.split(",")))
        for name in names:
            if name not in choices:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(choices)}")
        return names

    return parse


def _parser():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("--group", type=_some_of(GROUPS), help=f"{','.join(GROUPS)} or all (default: large,tiny)")
    add("-k", "--only", type=_some_of(WORKLOADS), metavar="NAMES", help="workloads, by name")
    add("--draw", type=int, metavar="N", help="race this many random calls, and no workload")
    add("--seed", type=int, default=0, help="of the random calls (default: 0)")
    add("--contenders", type=_some_of(CONTENDERS), default="all", help=",".join(CONTENDERS))
    add("--rounds", type=int, default=3, help="0 only reports what --load reads (default: 3)")
    add("--budget", type=float, default=0.2, help="seconds per workload and round (default: 0.2)")
    add("--scale", type=float, default=1.0, help="multiplies the size of every workload")
    add("--load", nargs="+", default=[], metavar="JSON", help="earlier results; later ones win")
    add("--save", metavar="JSON", help="write the results, loaded ones included, after each round")
    add("--chart", metavar="PATH", help="draw the first group's leads, as .svg or .png")
    add("--idioms", action="store_true", help="also list the time of every idiom")
    return parser


def _race_drawn(options):
    drawn = drawing.draw(options.draw, options.seed)
    races, rivals = racing.run(drawn, options.contenders, 3 * options.rounds)
    peers = ", ".join(CONTENDERS[name].title for name in rivals)
    print(f"{racing.report(races)}\n\nSeed {options.seed}, against {peers}. {machine()}.")
    if options.chart:
        from bench.chart import draw_races

        draw_races(races, options.chart)
    return 0


def main(arguments=None):
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.draw:
        return _race_drawn(options)
    names = [work.name for group in options.group or [] for work in GROUPS[group]]
    names += [name for name in options.only or [] if name not in names]
    fresh = Results(machine(), options.scale)
    pieces = [*map(Results.load, options.load), *([fresh] if options.rounds > 0 else [])]
    if not pieces:
        parser.error(f"--rounds {options.rounds} needs --load")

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
        from bench.chart import draw  # only a chart needs Matplotlib

        draw(results, names, options.chart)
    return 1 if results.failed else 0


if __name__ == "__main__":
    sys.exit(main())
