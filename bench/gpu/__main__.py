"""Run the contract tests on the first GPU, then the benchmark beside CuPy and PyTorch."""

import argparse
import importlib
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from bench.gpu.peers import CuPy, Torch
from bench.gpu.tables import Benchmark
from bench.measuring import ROOT, core_count, machine
from numba_tfops._backends import cuda as _cuda
from numba_tfops._backends.cuda.runtime import driver

_NO_TESTS = 5  # pytest's exit status


def run_tests(backend="cuda-gpu", pattern="test_*.py"):
    """Whether they pass. Each file has a process, since compiling takes most of the time."""
    files = [
        path
        for folder in ("contract", "backends/cuda")
        for path in (ROOT / "tests" / folder).glob(pattern)
    ]
    options = "-q", "--tb=short", "--maxfail=5", "--backend", backend, "-k", backend

    def run(path):
        command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *options, path]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        passed, output = done.returncode in (0, _NO_TESTS), (done.stdout + done.stderr).strip()
        if done.returncode != _NO_TESTS:
            print(f"{path.name}: {done.stdout.splitlines()[-1] if passed else output}", flush=True)
        return done.returncode

    with ThreadPoolExecutor(core_count()) as pool:
        return set(pool.map(run, files)) - {_NO_TESTS} == {0}


def _peer(kind, name):
    try:
        module = importlib.import_module(name)
        if module.cuda.is_available():
            print(f"{kind.title} {module.__version__}")
            return kind(module)
    except ImportError:
        pass
    print(f"{kind.title} is not installed with CUDA, so its columns are empty")
    return None


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("--only", choices=("tests", "benchmark"), help="run one half")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies each workload's size")
    options = parser.parse_args(arguments)
    facts, start, passed = _cuda.describe(), time.monotonic(), True
    if facts["error"] or not facts["gpus"]:
        parser.exit(2, f"This needs a GPU: {facts['error'] or 'the driver lists none'}\n")
    print(f"{facts['gpus'][0]['name']}, driver for CUDA {facts['driver']}; {machine()}")

    if options.only != "benchmark":
        passed = run_tests()
    if options.only != "tests":
        cupy, torch = _peer(CuPy, "cupy"), _peer(Torch, "torch")
        if not (cupy or torch):
            parser.exit(2, "The benchmark needs CuPy or PyTorch\n")
        gpu = driver.load().gpu(0)
        benchmark = Benchmark(cupy or torch, cupy, torch, lambda: gpu.wait_for(0), options.scale)
        print(f"\n{benchmark.report()}\n")
        passed &= not any(line.startswith("numba_tfops") for line in benchmark.failures)
    print(f"{'Passed' if passed else 'FAILED'} in {time.monotonic() - start:.0f} s")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
