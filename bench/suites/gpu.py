"""Test the package on the first GPU, time it beside CuPy and PyTorch, and time the CPU's cores.

The most telling parts come first. Each has the time limit to itself, and each line is saved as it
appears.
"""

import importlib
import sys
import time
from functools import partial
from pathlib import Path

from bench.gpu import jobs, overhead, profiling
from bench.gpu.peers import CuPy, Torch
from bench.gpu.tables import Benchmark
from bench.gpu.testing import run_command, run_tests, sanitize
from bench.harness.measuring import machine
from numba_tfops._backends import cuda
from numba_tfops._backends.cuda.runtime import driver

PARTS = "kernels", "sanitizer", "timings", "scaling", "pytorch", "contract"
# Between them, these launch every kernel at the sizes where its paths change.
KERNEL_TESTS = [
    f"tests/backends/cuda/test_{name}.py" for name in ("segments", "tuned_kernels", "checks")
]
# Each with the share of the time limit by which it must have ended.
REPORTS = {jobs.report: 0.3, Benchmark.report: 0.75, overhead.report: 0.85, profiling.report: 0.97}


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
    add("--minutes", type=float, default=8, help="each part's time limit (default: 8)")
    add("--output", type=Path, default=Path("build/gpu.md"), help="(default: %(default)s)")
    add("--scale", type=float, default=1.0, help="multiplies each workload's size")


def _timings(benchmark, start, seconds, say):
    if benchmark.home is None:
        say("This part needs CuPy or PyTorch")
        return False
    for report, share in REPORTS.items():
        for line in report(benchmark):
            say(line)
            if time.monotonic() > start + share * seconds:
                say("\nStopped at the time limit")
                break
        say("")
    for line in benchmark.failures:
        say(f"{line}\n")
    return not any(line.startswith("numba_tfops") for line in benchmark.failures)


def _run(part, options, say):
    """Whether the part's results were right."""
    start, seconds = time.monotonic(), 60 * options.minutes
    ending = start + seconds, say
    match part:
        case "kernels":
            first = run_tests(KERNEL_TESTS, "cuda-gpu", *ending)
            others = ["tests/backends/cuda", *(f"--ignore={path}" for path in KERNEL_TESTS)]
            return run_tests(others, "cuda-gpu", *ending) and first
        case "sanitizer":
            return sanitize(KERNEL_TESTS, "cuda-gpu", *ending)
        case "timings":
            peers = _peer(CuPy, "cupy", say), _peer(Torch, "torch", say)
            wait = partial(driver.load().gpu(0).wait_for, 0)
            return _timings(Benchmark(*peers, wait, options.scale), start, seconds, say)
        case "scaling":
            suite = [sys.executable, "-u", "-m", "bench"]
            first = run_command([*suite, "bandwidth"], *ending)
            minutes = (start + seconds - time.monotonic()) / 60 - 0.5
            saved = options.output.with_name("scaling.md").absolute()
            scaling = ["scaling", "--minutes", f"{max(minutes, 0):.2f}", "--output", saved]
            return run_command([*suite, *scaling], *ending) and first
        case "pytorch":
            return run_tests(["tests/pytorch"], "cuda", *ending)
    return run_tests(["tests/contract", "tests/gradients"], "cuda-gpu", *ending)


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
        for part in filter(options.only.__contains__, PARTS):
            say(f"\n## {part.capitalize()}, from {time.monotonic() - start:.0f} s\n")
            passed &= _run(part, options, say)
        say(f"\n{'Passed' if passed else 'FAILED'} in {time.monotonic() - start:.0f} s")
    return 0 if passed else 1
