"""With every core taken by other processes, time a default call against the same on one thread."""

import contextlib
import os
import subprocess
import sys

import numpy as np

from bench.harness.data import generate
from bench.harness.measuring import (
    core_count,
    in_new_process,
    markdown,
    median_time,
    show_ratio,
    show_size,
    show_time,
)
from bench.harness.workloads import FAMILIES, of_size
from bench.peers import prepared_calls

SIZES = (1e4, 1e5, 3e5, 1e6, 3e6, 1e7, 1e8)


@contextlib.contextmanager
def every_core_busy():
    # Each spinner stops by itself if this process is killed.
    spin = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(100_000))"
    spinners = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(core_count())]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def time_cases(cases, budget):
    works = [of_size(*case) for case in cases]
    return [median_time(*prepared_calls("tfo", work, generate(work)), budget) for work in works]


def add_arguments(parser):
    parser.add_argument("--sizes", nargs="+", type=float, default=SIZES, help="bytes")
    parser.add_argument("--budget", type=float, default=0.2, help="seconds per timing")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each of the two")


def run(options):
    cases = [(family, size) for family in FAMILIES for size in options.sizes]
    settings = [{}, {"NUMBA_NUM_THREADS": "1"}]
    with every_core_busy():
        rounds = [
            [in_new_process(time_cases, cases, options.budget, **setting) for setting in settings]
            for _ in range(options.rounds)
        ]
    # The median round, not the best: the stalls that are looked for may come and go.
    default, serial = np.median(rounds, axis=0)
    slowdowns = default / serial
    rows = [
        [family, show_size(size), show_time(many), show_time(one), show_ratio(slowdown)]
        for (family, size), many, one, slowdown in zip(
            cases, default, serial, slowdowns, strict=True
        )
    ]
    print(markdown(["Family", "Size", "Default", "One thread", "Slowdown"], rows))
    print(f"\nWorst slowdown: {show_ratio(max(slowdowns))}.")
