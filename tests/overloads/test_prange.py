"""Calls inside `prange` work, and their errors are not lost."""

import numba
import numba.experimental
import numpy as np
import pytest

import numba_tfops as tfo

pytestmark = pytest.mark.slow

STEPS = 40


@numba.njit(parallel=True, fastmath=True)
def directly(grids, indices, finished):
    policy = "wrap"
    total = 0.0
    for step in numba.prange(len(grids)):
        tfo.scatter_nd_add(grids[step], indices[step], 1.0)
        counts = tfo.scatter_nd(indices[step], 1, 3, bad_indices_policy=policy)
        total += tfo.gather_nd(counts, indices[step], depth=1).sum()
    finished[0] = True
    return total


@numba.njit
def deposit(grid, indices):
    tfo.scatter_nd_add(grid, indices, 1.0)


@numba.njit(parallel=True)
def through_a_function(grids, indices, finished):
    for _ in range(1):
        for step in numba.prange(len(grids)):
            for _ in numba.prange(1):
                deposit(grids[step], indices[step])
    finished[0] = True


def overloaded(grid, indices):
    raise NotImplementedError


numba.extending.overload(overloaded)(
    lambda grid, indices: lambda grid, indices: deposit(grid, indices)
)


@numba.njit(parallel=True)
def through_an_overload(grids, indices, finished):
    for step in numba.prange(len(grids)):
        overloaded(grids[step], indices[step])
    finished[0] = True


@numba.experimental.jitclass([])
class Depositor:
    def __init__(self):
        pass

    def add(self, grid, indices):
        deposit(grid, indices)


@numba.njit(parallel=True)
def through_a_class(grids, indices, finished):
    depositor = Depositor()
    for step in numba.prange(len(grids)):
        depositor.add(grids[step], indices[step])
    finished[0] = True


def arguments(*bad_steps):
    indices = np.tile([[0], [2], [0]], (STEPS, 1, 1))
    indices[list(bad_steps), 1] = 3
    return np.zeros((STEPS, 3)), indices, np.zeros(1, bool)


@pytest.mark.sample
def test_each_iteration_does_its_own_work():
    grids, indices, finished = arguments()
    assert directly(grids, indices, finished) == 5 * STEPS
    assert (grids == [2, 0, 1]).all()


@pytest.mark.oldest
@pytest.mark.parametrize(
    "loop", [directly, through_a_function, through_an_overload, through_a_class]
)
@pytest.mark.parametrize("bad_steps", [[0], [STEPS - 1], range(STEPS)])
def test_an_error_on_any_thread_is_raised_when_the_loop_ends(loop, bad_steps, capfd):
    grids, indices, finished = arguments(*bad_steps)
    with pytest.raises(IndexError, match=r"indices\[1\] = \[3\] does not index into shape \(3,\)"):
        loop(grids, indices, finished)
    assert not grids[list(bad_steps)].any()
    assert not finished[0]
    assert not capfd.readouterr().err
    loop(*arguments())


@pytest.mark.oldest
def test_a_parallel_guvectorize_raises(capfd):
    @numba.guvectorize(["void(int64[:, :], float64[:])"], "(n, d), (m)", target="parallel")
    def each(indices, grid):
        deposit(grid, indices)

    grids, indices, _ = arguments()
    each(indices, grids)
    assert (grids == [2, 0, 1]).all()
    with pytest.raises(IndexError, match=r"indices\[1\] = \[3\]"):
        each(arguments(STEPS - 1)[1], grids)
    assert not capfd.readouterr().err


@pytest.mark.oldest
def test_a_parallel_vectorize_raises():
    table = np.array([5.0, 7.0])

    @numba.vectorize(["float64(int64)"], target="parallel")
    def look_up(index):
        return tfo.gather_nd(table, (index,))[()]

    assert look_up(np.arange(STEPS) % 2).sum() == 6 * STEPS
    with pytest.raises(IndexError, match="does not index into shape"):
        look_up(np.arange(STEPS) // (STEPS - 1) * 2)


def test_only_loops_that_reach_an_op_are_changed():
    @numba.njit(parallel=True)
    def unrelated(values):
        for step in numba.prange(len(values)):
            values[step] = step // int(values[step])  # which can raise too

    unrelated(np.ones(STEPS))
    through_a_function(*arguments())
    mailboxes = [
        "cmpxchg" in loop.inspect_llvm(loop.signatures[0])
        for loop in (unrelated, through_a_function)
    ]
    assert mailboxes == [False, True]
