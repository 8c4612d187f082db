"""Time what a user waits for: the warm-up, the import and the first result, in a new cache."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial

import numba
import numpy as np

from bench.harness.data import generate
from bench.harness.measuring import ROOT, in_new_process, markdown, show_ratio, show_time
from bench.harness.workloads import DEFAULT_NAMES, WORKLOADS
from bench.peers import CONTENDERS, prepared_calls

INPUTS = "import numpy as np; at = np.array([[0], [2]]); rows = np.ones((2, 4), np.float32)"
FIRST_RESULT = {
    "tfo": "import numba_tfops as tfo; tfo.scatter_nd(at, rows, (8, 4))",
    "torch": "import torch; "
    "torch.zeros(8, 4).index_add_(0, torch.from_numpy(at[:, 0]), torch.from_numpy(rows))",
    "jax": "import jax.numpy as jnp; jnp.zeros((8, 4)).at[at[:, 0]].add(rows).block_until_ready()",
    "tensorflow": "import tensorflow as tf; tf.scatter_nd(at, rows, (8, 4))",
}
# One workload for each kernel family, at a size that takes the real kernels.
COLD_WORKLOADS = ("mid_scatter_50k", "mid_gather_30k", "reverse_bytes", "odd_sum")


def process_seconds(cache, *arguments):
    """From the start of a Python process to its end."""
    environment = os.environ | {"NUMBA_TFOPS_CACHE_DIR": cache}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # installed packages have their bytecode
    started = time.perf_counter()
    run = subprocess.run(
        [sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    if run.returncode:
        raise RuntimeError(f"python {' '.join(arguments)} failed:\n{run.stderr}")
    return time.perf_counter() - started


def median_seconds(cache, programs, repeats):
    """The median time of each program. They take turns, and skip the interpreter's tear-down."""
    rounds = [
        [process_seconds(cache, "-c", f"{code}; import os; os._exit(0)") for code in programs]
        for _ in range(repeats)
    ]
    return [statistics.median(samples) for samples in zip(*rounds, strict=True)]


def first_calls(names):
    """Each workload's first call in this process: its seconds, and the kernels that it compiled."""
    import numba_tfops as tfo  # not at the top: the cache folder is chosen in the child process

    costs = {}
    for name in names:
        (call,) = prepared_calls("tfo", WORKLOADS[name], generate(WORKLOADS[name]))
        compiles, started = tfo.cache_info().compiles, time.perf_counter()
        call()
        costs[name] = time.perf_counter() - started, tfo.cache_info().compiles - compiles
    return costs


def ten_calls(rows):
    """What a new user might try first, on a cube of this many days."""
    import numba_tfops as tfo

    rng = np.random.default_rng(0)
    cube, months = rng.random((rows, 30, 3), np.float32), np.arange(rows) * 12 // rows
    table, ids = rng.random((rows, 64), np.float32), rng.integers(0, rows, 8 * rows)
    calls = {
        f"Monthly {reduce}": partial(tfo.segment_reduce, cube, months, reduce=reduce, skipna=True)
        for reduce in ("mean", "std", "max", "count")
    }
    values, pairs = rng.random(len(ids)), rng.integers(0, 50, (len(ids), 2))
    return calls | {
        "gather": partial(tfo.gather, table, ids),
        "scatter_nd": partial(tfo.scatter_nd, ids, table[ids], table.shape),
        "scatter_nd_add": partial(tfo.scatter_nd_add, np.zeros((50, 50)), pairs, values),
        "scatter_nd_max": partial(tfo.scatter_nd_max, np.zeros(rows), ids, values),
        "reverse": partial(tfo.reverse, table, 1),
        "add_n": partial(tfo.add_n, [table] * 3),
    }


def _seconds(call):
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def first_ten(rows):
    return {name: _seconds(call) for name, call in ten_calls(rows).items()}


def first_plain_loop():
    @numba.njit
    def add_at(target, ids, values):
        for at in range(len(ids)):
            target[ids[at]] += values[at]

    return _seconds(partial(add_at, np.zeros(3), np.zeros(3, int), np.zeros(3)))


def ten_rows():
    for rows in (90, 20_000):
        with tempfile.TemporaryDirectory() as cache:
            before = in_new_process(first_plain_loop)
            seconds = in_new_process(first_ten, rows, NUMBA_TFOPS_CACHE_DIR=cache)
        unit = (before + in_new_process(first_plain_loop)) / 2
        slowest = max(seconds, key=seconds.get)
        for label, taken in {
            f"Ten first calls on {rows:,} rows, cold": sum(seconds.values()),
            f"The slowest of them: {slowest}": seconds[slowest],
        }.items():
            yield label, f"{show_time(taken)} ({taken / unit:.1f} units)"


def warm_rows(cache, repeats):
    seconds = process_seconds(cache, "-m", "numba_tfops", "warmup")
    yield "Default `warmup`, cold", show_time(seconds)

    names = [name for name in DEFAULT_NAMES if WORKLOADS[name].dtype in ("float32", "uint8")]
    costs = in_new_process(first_calls, names, NUMBA_TFOPS_CACHE_DIR=cache)
    total = sum(compiles for _, compiles in costs.values())
    culprits = ", ".join(name for name, (_, compiles) in costs.items() if compiles)
    label = f"Compiles afterwards, on the {len(names)} float32 and uint8 workloads"
    yield label, f"{total} ({culprits})" if total else "0"

    bare, ours = median_seconds(cache, ["import numba", "import numba_tfops"], repeats)
    yield "Process that imports `numba`", show_time(bare)
    yield "Process that imports `numba_tfops`", f"{show_time(ours)} ({show_ratio(ours / bare)})"

    present = [name for name in FIRST_RESULT if CONTENDERS[name].installed()]
    programs = [f"{INPUTS}; {FIRST_RESULT[name]}" for name in present]
    times = dict(zip(present, median_seconds(cache, programs, repeats), strict=True))
    for name in FIRST_RESULT:
        shown = show_time(times[name]) if name in times else "not installed"
        if name in times and name != "tfo":
            shown += f" ({show_ratio(times[name] / times['tfo'])} ours)"
        yield f"Process start to first result, {CONTENDERS[name].title}", shown


def cold_rows():
    for name in COLD_WORKLOADS:
        with tempfile.TemporaryDirectory() as cache:
            seconds, _ = in_new_process(first_calls, [name], NUMBA_TFOPS_CACHE_DIR=cache)[name]
        yield f"First call of `{WORKLOADS[name].op}`, cold", show_time(seconds)


def add_arguments(parser):
    parser.add_argument("--repeats", type=int, default=5, help="processes per median")
    parser.add_argument("--cold", action="store_true", help="leave out the warm-up and the peers")


def run(options):
    with tempfile.TemporaryDirectory() as cache:
        rows = [] if options.cold else [*warm_rows(cache, options.repeats)]
    print(markdown(["What", "Measured"], [*rows, *ten_rows(), *cold_rows()]))
    print("\nA unit is the first call of one plain `@njit` loop in a new process.")
