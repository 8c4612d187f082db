"""Test the package on the first GPU, and time it beside CuPy and PyTorch.

The most telling parts come first, each line is saved as it appears, and a part that reaches its
share of the time limit stops there.
"""

import importlib
import sys
import time
from functools import partial
from pathlib import Path

from bench.gpu import jobs, overhead, profiling
from bench.gpu.peers import CuPy, Torch
from bench.gpu.tables import Benchmark
from bench.gpu.testing import run_tests
from bench.harness.measuring import machine
from numba_tfops._backends import cuda
from numba_tfops._backends.cuda.runtime import driver

# In order, each with the share of the time limit by which it must have ended.
PARTS = {
    "backend": 0.2,
    "overhead": 0.25,
    "benchmark": 0.5,
    "jobs": 0.57,
    "kernels": 0.65,
    "pytorch": 0.72,
    "contract": 0.97,
}
# With what their tests' names must hold.
FOLDERS = {
    "backend": ("tests/backends/cuda", "cuda-gpu"),
    "pytorch": ("tests/pytorch", "cuda"),
    "contract": ("tests/contract", "cuda-gpu"),
}
REPORTS = {"overhead": overhead, "jobs": jobs, "kernels": profiling}


def _peer(kind, name, say):
    try:
        module = importlib.import_module(name)
        if module.cuda.is_available():
            say(f"{kind.title} {module.__version__}")
            return kind(module)
    except ImportError:
        pass
    say(f"{kind.title} is not installed with CUDA, so its columns are empty")
    return None


def add_arguments(parser):
    add = parser.add_argument
    add("--only", nargs="+", choices=PARTS, default=list(PARTS), help="the parts to run")
    add("--minutes", type=float, default=8, help="the time limit (default: 8)")
    add("--output", type=Path, default=Path("build/gpu.md"), help="(default: %(default)s)")
    add("--scale", type=float, default=1.0, help="multiplies each workload's size")


def _run(part, benchmark, deadline, say):
    """Whether the part's results were right."""
    if part in FOLDERS:
        return run_tests(*FOLDERS[part], deadline, say)
    if benchmark.home is None:
        say("This part needs CuPy or PyTorch")
        return False
    report = REPORTS[part].report if part in REPORTS else Benchmark.report
    for line in report(benchmark):
        say(line)
        if time.monotonic() > deadline:
            say("\nStopped at the time limit")
            break
    failures, benchmark.failures = benchmark.failures, []
    for line in failures:
        say(f"\n{line}")
    return not any(line.startswith("numba_tfops") for line in failures)


def run(options):
    facts, start, passed = cuda.describe(), time.monotonic(), True
    if facts["error"] or not facts["gpus"]:
        options.parser.exit(2, f"This needs a GPU: {facts['error'] or 'the driver lists none'}\n")
    options.output.parent.mkdir(parents=True, exist_ok=True)
    with options.output.open("w", encoding="utf-8") as file:

        def say(line):
            for stream in sys.stdout, file:
                print(line, file=stream, flush=True)

        say(f"{facts['gpus'][0]['name']}, driver for CUDA {facts['driver']}; {machine()}")
        peers = _peer(CuPy, "cupy", say), _peer(Torch, "torch", say)
        benchmark = Benchmark(*peers, partial(driver.load().gpu(0).wait_for, 0), options.scale)
        parts = [part for part in PARTS if part in options.only]
        for part in parts:
            say(f"\n## {part.capitalize()}, from {time.monotonic() - start:.0f} s\n")
            share = PARTS[part] / PARTS[parts[-1]] * max(PARTS.values())
            passed &= _run(part, benchmark, start + 60 * options.minutes * share, say)
        say(f"\n{'Passed' if passed else 'FAILED'} in {time.monotonic() - start:.0f} s")
    return 0 if passed else 1
