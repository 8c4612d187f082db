"""Time gnn_sum through an index plan, beside the plain call and a prebuilt SciPy CSR product."""

import argparse

import numpy as np

import numba_tfops as tfo
from bench.checking import check, expected
from bench.data import generate
from bench.measuring import machine, markdown, median_time, show_ratio, show_time
from bench.workloads import WORKLOADS

BUDGET = 1.0


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.index_plan", description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the graph's size")
    work = WORKLOADS["gnn_sum"].scaled(parser.parse_args().scale)
    data = generate(work)
    indices, updates, shape = data.indices, data.values, work.shape

    plan = tfo.plan_indices(indices, shape)
    calls = {
        "`scatter_nd` with a plan": lambda: tfo.scatter_nd(plan, updates, shape),
        "`scatter_nd` with indices": lambda: tfo.scatter_nd(indices, updates, shape),
    }
    try:
        from scipy.sparse import csr_array
    except ImportError:
        print("**Not installed, so not compared: SciPy.**\n")
    else:
        ones, edges = np.ones(work.count, work.dtype), np.arange(work.count)
        incidence = csr_array((ones, (indices[:, 0], edges)), shape=(shape[0], work.count))
        calls["SciPy CSR product"] = lambda: incidence @ updates

    wanted, times = expected(work, data), {}
    for name, call in calls.items():
        check(work, call(), wanted, ordered_sums="SciPy" not in name)
        times[name] = median_time(call, BUDGET)
    times["`plan_indices`, paid once"] = median_time(lambda: tfo.plan_indices(indices, shape))
    planned = next(iter(times.values()))
    rows = [[name, show_time(time), show_ratio(time / planned)] for name, time in times.items()]
    print(f"{markdown([work.name, 'Time', 'Over the planned call'], rows)}\n\n{machine()}.")


if __name__ == "__main__":
    main()
