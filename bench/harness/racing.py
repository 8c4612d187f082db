"""Race calls in one process, in turns so short that the machine's drift cancels."""

import statistics
from typing import NamedTuple

import numpy as np

from bench.harness.measuring import HOPELESS, markdown, median_time, show_ratio, show_time

TURN_SECONDS = 0.01  # long enough for another library's idle threads to stop spinning


class Race(NamedTuple):
    """Median seconds. `lead` is the median, over the turns, of the rival's time over ours."""

    ours: float
    rival: object  # the fastest peer's key
    theirs: float
    lead: float


def race(ours, peers, rounds, counts=lambda key, seconds: True):
    """Time `ours` and each call in the dict `peers`. A hopeless peer sits out the later rounds.

    `counts(key, seconds)` says whether a peer that takes so long may be the rival.
    """
    own, times, racing = [], {key: [] for key in peers}, list(peers)
    for done in range(rounds):
        own.append(median_time(ours, TURN_SECONDS))
        for key in racing:
            times[key].append(median_time(peers[key], TURN_SECONDS))
        best = min(min(times[key]) for key in racing)
        racing = [key for key in racing if not done or min(times[key]) < HOPELESS * best]
    medians = {key: statistics.median(samples) for key, samples in times.items()}
    rival = min((key for key in peers if counts(key, medians[key])), key=medians.get)
    lead = statistics.median(a / b for a, b in zip(times[rival], own, strict=False))
    return Race(statistics.median(own), rival, medians[rival], lead)


# For suites that are a table of cases. A case makes our call, and each peer's by name.


def add_arguments(parser):
    parser.add_argument("-k", default="", metavar="TEXT", help="only cases whose name holds this")
    parser.add_argument("--rounds", type=int, default=9)


def race_cases(groups, options, tolerance=0):
    """Print a table for each dict of cases in `groups`, once all of a case's calls agree."""
    for title, cases in groups.items():
        rows, leads = [], []
        for name in filter(lambda name: options.k in f"{title}: {name}", cases):
            ours, peers = cases[name]()
            _check_agreement(ours, peers, tolerance)
            found = race(ours, peers, options.rounds)
            theirs = f"{show_time(found.theirs)} {found.rival}"
            rows.append([name, show_time(found.ours), theirs, show_ratio(found.lead)])
            leads.append(found.lead)
        if rows:
            rows.append(["Mean", "", "", show_ratio(statistics.geometric_mean(leads))])
            print(markdown([title, "Ours", "Fastest peer", "Lead"], rows), end="\n\n", flush=True)


def _check_agreement(ours, peers, tolerance):
    wanted = np.array(ours())
    for name, peer in peers.items():
        found = np.asarray(peer()).reshape(wanted.shape)
        if tolerance:
            np.testing.assert_allclose(found, wanted, tolerance, tolerance, err_msg=name)
        else:
            np.testing.assert_array_equal(found, wanted, name)
