"""Calls inside `prange` work, and their errors are not lost."""

import sys

import numba
import numpy as np
import pytest

import numba_tfops as tfo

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


def arguments(*bad_steps):
    indices = np.tile([[0], [2], [0]], (STEPS, 1, 1))
    indices[list(bad_steps), 1] = 3
    return np.zeros((STEPS, 3)), indices, np.zeros(1, bool)


def test_each_iteration_does_its_own_work():
    grids, indices, finished = arguments()
    assert directly(grids, indices, finished) == 5 * STEPS
    assert (grids == [2, 0, 1]).all()


@pytest.mark.parametrize("loop", [directly, through_a_function])
@pytest.mark.parametrize("bad_steps", [[0], [STEPS - 1], range(STEPS)])
def test_an_error_on_any_thread_is_raised_when_the_loop_ends(loop, bad_steps, capfd):
    grids, indices, finished = arguments(*bad_steps)
    with pytest.raises(IndexError, match=r"indices\[1\] = \[3\] does not index into shape \(3,\)"):
        loop(grids, indices, finished)
    assert not grids[list(bad_steps)].any()
    assert not finished[0]
    assert not capfd.readouterr().err
    loop(*arguments())


@pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="needs a worker thread")
def test_an_error_that_numba_will_drop_is_printed(monkeypatch):
    def hidden():
        pass

    numba.extending.overload(hidden)(lambda: lambda: deposit(np.zeros(1), np.ones((1, 1), np.int8)))

    @numba.njit(parallel=True)
    def loop(count):
        for _ in numba.prange(count):
            hidden()

    reported = []
    monkeypatch.setattr(sys, "excepthook", lambda kind, error, trace: reported.append(kind))
    try:
        loop(STEPS)
    except SystemError as error:  # how Numba reports it, if the calling thread took part
        reported.append(type(error.__cause__))
    assert set(reported) == {IndexError}
    assert len(reported) > 1 or numba.threading_layer() == "tbb"  # which may use one thread
