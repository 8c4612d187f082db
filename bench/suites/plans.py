"""Race gnn_sum through an index plan against the plain call, and a prebuilt SciPy CSR product."""

from functools import cache, partial

import numpy as np
from scipy.sparse import csr_array

import numba_tfops as tfo
from bench.harness import racing
from bench.harness.data import generate
from bench.harness.measuring import median_time, show_time
from bench.harness.workloads import WORKLOADS

WORK = WORKLOADS["gnn_sum"]
edges = cache(partial(generate, WORK))


def planned():
    plan = tfo.plan_indices(edges().indices, WORK.shape)
    return partial(tfo.scatter_nd, plan, edges().values, WORK.shape)


def against_indices():
    return planned(), {
        "indices": partial(tfo.scatter_nd, edges().indices, edges().values, WORK.shape)
    }


def against_scipy():
    places = edges().indices[:, 0], np.arange(WORK.count)
    matrix = csr_array((np.ones(WORK.count, WORK.dtype), places), shape=(WORK.shape[0], WORK.count))
    return planned(), {"CSR product": lambda: matrix @ edges().values}


GROUPS = {"gnn_sum with a plan": {"our plain call": against_indices, "SciPy": against_scipy}}
add_arguments = racing.add_arguments


def run(options):
    racing.race_cases(GROUPS, options, tolerance=1e-4)
    planning = median_time(partial(tfo.plan_indices, edges().indices, WORK.shape))
    print(f"Planning takes {show_time(planning)}, once.")
