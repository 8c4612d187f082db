"""A timer, separate processes and Markdown."""

import multiprocessing
import os
import platform
import re
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from timeit import Timer
from unittest import mock

ROOT = Path(__file__).resolve().parents[2]
# Quick calls are timed in batches of about this long, which hides the cost of the clock.
SAMPLE_SECONDS = 0.0001
# An idiom this many times slower than the best is left out of later rounds.
HOPELESS = 2.0
ABSENT = "-"


def median_time(call, budget=0.3):
    """The median seconds of a call, over about `budget` seconds, after one call to warm up."""
    call()
    deadline = time.perf_counter() + budget
    timer = Timer(call)  # made once: that compiles code, which would leave the caches cold
    samples = [timer.timeit(1)]
    batch = max(1, int(SAMPLE_SECONDS / samples[0]))
    while time.perf_counter() < deadline:
        samples.append(timer.timeit(batch) / batch)
    return statistics.median(samples)


def in_new_process(function, *arguments, **environment):
    """`function(*arguments)`, in a fresh interpreter with these environment variables added."""
    spawn = multiprocessing.get_context("spawn")
    with mock.patch.dict(os.environ, environment), ProcessPoolExecutor(1, spawn) as pool:
        return pool.submit(function, *arguments).result()


def core_count():
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def machine():
    cpuinfo = Path("/proc/cpuinfo")
    model = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text("utf-8"))
    cpu = model[1] if model else platform.machine()
    return f"{cpu}, {core_count()} cores, {platform.system()}, Python {platform.python_version()}"


def _in_units(value, units):
    """`value` to three digits, in the first unit, each 1000 times the last, that holds it."""
    for unit in units:
        if value < 999.5 or unit == units[-1]:
            break
        value /= 1000
    return f"{value:.3g} {unit}"


def show_time(seconds):
    return ABSENT if seconds is None else _in_units(seconds * 1e9, ("ns", "µs", "ms", "s"))


def show_size(size):
    return ABSENT if size is None else _in_units(size, ("B", "KB", "MB", "GB"))


def show_ratio(value):
    return ABSENT if value is None else f"{value:.{2 if value < 10 else 1}f}\N{MULTIPLICATION SIGN}"


def ratio(numerator, denominator):
    """The quotient, or None if either was not measured."""
    return numerator / denominator if numerator is not None and denominator else None


def markdown(header, rows):
    """A table that also lines up as plain text. Columns after the first are right-aligned."""
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    lines = [[row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in cells]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
