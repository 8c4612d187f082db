"""What a fresh process loads, caches and allocates."""

import os
import subprocess
import sys

import numba
import numpy as np

import numba_tfops as tfo
from tests.conftest import ROOT

PROGRAM = """
import sys

import numba
import numpy as np
from numba.core.runtime import rtsys

import numba_tfops as tfo


@numba.njit(cache=True, parallel=True)
def histograms(indices):
    result = np.zeros((len(indices), 2))
    for step in numba.prange(len(indices)):
        tfo.scatter_nd_add(result[step], indices[step], 1)
    return result


@numba.njit(cache=True)
def repeat(count, ref, indices, updates, out):
    for _ in range(count):
        tfo.scatter_nd_add(ref, indices, updates)
        tfo.scatter_nd(indices, updates, 2, reduce="max", out=out)
        tfo.gather_nd(ref, (indices,), out=out)


@numba.njit(cache=True)
def with_temporaries(x):
    tfo.scatter_nd_update(x, x, x)
    return tfo.scatter_nd(x, x, 2, reduce="mean").sum()


def allocations(function, *args):
    function(*args)
    before = rtsys.get_allocation_stats()
    function(*args)
    after = rtsys.get_allocation_stats()
    assert after.alloc - before.alloc == after.free - before.free
    return after.alloc - before.alloc


assert histograms(np.array([[0, 0], [1, 0]])).tolist() == [[2, 0], [1, 1]]
try:
    histograms(np.array([[0, 0], [1, 2]]))
except IndexError as error:
    print(error)
arrays = np.zeros(2), np.arange(2), np.ones(2), np.zeros(2)
assert allocations(repeat, 100, *arrays) == allocations(repeat, 0, *arrays)
assert allocations(with_temporaries, np.arange(2)) > 1
print(sum(len(f.stats.cache_hits) for f in (histograms, repeat, with_temporaries)), "hits")
print("numba_tfops._overloads.calls" in sys.modules)
"""


def test_a_second_process_runs_cached_code_without_loading_the_compiler(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    environment = os.environ | {
        "PYTHONPATH": str(ROOT),
        "NUMBA_CACHE_DIR": str(tmp_path),
        "NUMBA_NRT_STATS": "1",
    }
    error = "indices[1] = 2 does not index into shape (2,)"
    for expected in ([error, "0 hits", "True"], [error, "3 hits", "False"]):
        command = [sys.executable, tmp_path / "program.py"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.stdout.splitlines() == expected, done.stderr


def test_a_loop_of_scatters_counts_no_references():
    @numba.njit
    def loop(ref, indices, updates):
        for step in range(len(indices)):
            tfo.scatter_nd_add(ref, indices[step], updates[step])

    loop(np.zeros((2, 2)), np.zeros((3, 1, 1), int), np.ones((3, 1, 2)))
    (module,) = loop.inspect_llvm().values()
    body = module.split("\ndefine ")[1]
    assert "@numba_tfops_" in body
    assert "@NRT_incref" not in body.split("\n}\n")[0]
