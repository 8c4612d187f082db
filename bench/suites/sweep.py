"""Time each kernel family from 1 KB to 1 GB beside NumPy, so that a bad threshold shows as a cliff.

Growth compares a row with the one a tenth its size. Extra memory is the peak resident size of one
call beyond its inputs and its result; it is measured only on Linux with glibc.
"""

import math

from bench.harness.data import generate
from bench.harness.measuring import (
    markdown,
    median_time,
    ratio,
    show_ratio,
    show_size,
    show_time,
)
from bench.harness.memory import extra_memory
from bench.harness.workloads import FAMILIES, of_size
from bench.peers import prepared_calls

SMALLEST = 1000
# Less extra memory than this is the rounding of a result to huge pages, and has no growth to show.
MEMORY_NOISE = 4 << 20
HEADER = ["Size", "Time", "GB/s", "NumPy", "Over NumPy", "Time growth", "Extra memory", "Growth"]


def measure(work, budget):
    """Our time, NumPy's best time, and our extra memory."""
    data = generate(work)
    (ours,) = prepared_calls("tfo", work, data)
    seconds, extra = median_time(ours, budget), extra_memory(ours)
    numpy = min(median_time(call, budget) for call in prepared_calls("numpy", work, data))
    return seconds, numpy, extra


def sweep(family, largest, per_decade, budget):
    rows, history = [], []
    for step in range(round(math.log10(largest / SMALLEST) * per_decade) + 1):
        size = SMALLEST * 10 ** (step / per_decade)
        seconds, numpy, extra = measure(of_size(family, size), budget)
        seconds_before, extra_before = history[-per_decade] if step >= per_decade else (None, None)
        history.append((seconds, extra if extra and extra > MEMORY_NOISE else None))
        speed = [show_time(seconds), f"{size / seconds / 1e9:.1f}"]
        beside_numpy = [show_time(numpy), show_ratio(numpy / seconds)]
        memory = [show_size(extra), show_ratio(ratio(extra, extra_before))]
        growth = show_ratio(ratio(seconds, seconds_before))
        rows.append([show_size(size), *speed, *beside_numpy, growth, *memory])
    return markdown(HEADER, rows)


def add_arguments(parser):
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--largest", type=float, default=1e9, help="bytes (default: 1e9)")
    parser.add_argument("--per-decade", type=int, default=2, help="sizes per tenfold step")
    parser.add_argument("--budget", type=float, default=0.2, help="seconds per timing")


def run(options):
    for family in options.families:
        table = sweep(family, options.largest, options.per_decade, options.budget)
        print(f"### {family}\n\n{table}\n", flush=True)
