"""What a fresh process loads, caches and allocates."""

import re
import sys

import numba
import numpy as np
import pytest

import numba_tfops as tfo
from tests.support.processes import ROOT, finish, start

pytestmark = pytest.mark.slow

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
print("numba_tfops._overloads.locating" in sys.modules)
"""


def output_of(folder, program, *arguments):
    path = folder / "program.py"
    if not path.exists():
        path.write_text(program)
    variables = {"PYTHONPATH": ROOT, "NUMBA_CACHE_DIR": folder, "NUMBA_NRT_STATS": 1}
    return finish(start(folder / "kernels", path, *arguments, **variables)).stdout.splitlines()


def test_a_second_process_runs_cached_code_without_loading_the_compiler(tmp_path):
    error = "indices[1] = 2 does not index into shape (2,)"
    assert output_of(tmp_path, PROGRAM) == [error, "0 hits", "True"]
    assert output_of(tmp_path, PROGRAM) == [error, "3 hits", "False"]
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("*/*.nbc"))
    assert set(re.findall(rb"numba_tfops(?:\.\w+)+", stored)) == {
        b"numba_tfops._overloads.deferred"
    }


TWINS = """
import sys

import numba
import numpy as np

import numba_tfops as tfo


@numba.njit(cache=True)
def add(ref, indices):
    return tfo.scatter_nd_add(ref, indices, 3.0)


@numba.njit(cache=True)
def mul(ref, indices):
    return tfo.scatter_nd_mul(ref, indices, 3.0)


for name in sys.argv[1:]:
    print(globals()[name](np.full(1, 2.0), np.array([0]))[0])
"""


def test_functions_cached_by_different_processes_keep_their_own_code(tmp_path):
    assert output_of(tmp_path, TWINS, "add") + output_of(tmp_path, TWINS, "mul") == ["5.0", "6.0"]
    assert output_of(tmp_path, TWINS, "add", "mul") == ["5.0", "6.0"]


MOVED = """
import sys
from unittest import mock

import numba
import numpy as np
from numba.parfors import parfor_lowering

with mock.patch.dict(vars(parfor_lowering)):
    del parfor_lowering.call_parallel_gufunc
    import numba_tfops as tfo

print("numba_tfops._overloads.parallel" in sys.modules)
print(tfo.scatter_nd([0, 0], [1, 2], 2))
print(numba.njit(lambda x: tfo.gather_nd(x, (1,)))(np.arange(2)))
"""


def test_the_package_works_if_numba_moves_its_private_api(tmp_path):
    assert output_of(tmp_path, MOVED) == ["False", "[3 0]", "1"]


def test_a_loop_of_calls_keeps_no_references_even_to_what_fails():
    @numba.njit
    def failures(ref, indices, updates):
        count = 0
        for step in range(2 * len(indices)):
            try:
                if step % 2:
                    tfo.scatter_nd_add(ref, indices[step // 2], updates)
                else:
                    tfo.gather_nd(ref, (indices[step // 2],))
            except Exception:
                count += 1
        return count

    arrays = np.zeros(2), np.array([[0], [2], [1]]), np.ones(1)
    failures.compile(tuple(map(numba.typeof, arrays)))
    before = [sys.getrefcount(array) for array in arrays]
    assert failures(*arrays) == 2
    assert [sys.getrefcount(array) for array in arrays] == before
