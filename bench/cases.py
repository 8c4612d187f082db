"""Race named cases against their peers, in one process, and print a table."""

import argparse
import statistics

import numpy as np

from bench.measuring import in_turns, machine, markdown, show_ratio, show_time


def race(case, rounds, tolerance):
    """`case()` gives our call, and each peer's by name. All must give the same array."""
    ours, peers = case()
    wanted = np.array(ours())
    for name, peer in peers.items():
        found = np.asarray(peer()).reshape(wanted.shape)
        if tolerance:
            np.testing.assert_allclose(found, wanted, tolerance, tolerance, err_msg=name)
        else:
            np.testing.assert_array_equal(found, wanted, name)
    times = in_turns({None: ours, **peers}, rounds)
    medians = {name: statistics.median(samples) for name, samples in times.items()}
    best = min(peers, key=medians.get)
    lead = statistics.median(a / b for a, b in zip(times[best], times[None], strict=False))
    return medians[None], best, medians[best], lead


def main(module, groups, arguments=None, tolerance=0):
    """`groups` holds a dict of cases under each title."""
    parser = argparse.ArgumentParser(prog=f"python -m bench.{module}", description=__doc__)
    parser.add_argument("-k", default="", metavar="TEXT", help="only cases whose name holds this")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args(arguments)
    for title, cases in groups.items():
        rows, leads = [], []
        for name in filter(lambda name: options.k in f"{title}: {name}", cases):
            ours, peer, theirs, lead = race(cases[name], options.rounds, tolerance)
            rows.append([name, show_time(ours), f"{show_time(theirs)} {peer}", show_ratio(lead)])
            leads.append(lead)
        if rows:
            rows.append(["Mean", "", "", show_ratio(statistics.geometric_mean(leads))])
            print(markdown([title, "Ours", "Fastest peer", "Lead"], rows), end="\n\n", flush=True)
    print(f"{machine()}.")
