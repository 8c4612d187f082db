"""Set large copies and dense group-bys, on all cores, against a plain copy of as many bytes."""

from functools import partial

import numpy as np

import numba_tfops as tfo
from bench.harness.measuring import markdown, show_time
from bench.harness.racing import race
from bench.harness.workloads import Workload
from bench.peers import limit


def jobs(count):
    """For each, the call and the arrays that it reads."""
    rng = np.random.default_rng(0)
    column, ids = rng.random(count), rng.integers(0, 40, count)
    cube = rng.random((count // 4096, 64, 128), np.float32)
    months = np.arange(len(cube)) // 30 % 12
    yield "copy", partial(tfo.copy, cube), [cube]
    yield "reverse", partial(tfo.reverse, cube, -1), [cube]
    for reduce in ("sum", "var"):
        yield (
            f"{reduce} into 40 groups",
            partial(tfo.segment_reduce, column, ids, 40, reduce=reduce),
            [column, ids],
        )
    yield (
        "monthly mean of a cube",
        partial(tfo.segment_reduce, cube, months, 12, reduce="mean"),
        [cube],
    )


def add_arguments(parser):
    parser.add_argument("--count", type=int, default=1 << 26, help="of float64 values")


def run(options):
    rows = []
    for name, call, inputs in jobs(options.count):
        traffic = sum(array.nbytes for array in (*inputs, call()))
        same_traffic = Workload(name, "copy", (traffic // 2,), "uint8")
        copies = {x: x(same_traffic, None) for x in (limit.threaded_loop, limit.threaded_memcpy)}
        found = race(call, copies, rounds=5)
        rows.append(
            [name, show_time(found.ours), f"{traffic / found.ours / 1e9:.1f}", f"{found.lead:.0%}"]
        )
    print(markdown(["Job", "Time", "GB/s", "Of a plain copy's"], rows))
