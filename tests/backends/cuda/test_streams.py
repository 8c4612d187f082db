"""Work on several streams is in order. The emulator runs a stream only when it must."""

from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest

import numba_tfops as tfo
from tests.backends.cuda.emulator import PER_THREAD_STREAM
from tests.backends.cuda.mirror import to_gpu, to_host
from tests.support.checks import map_arrays
from tests.support.compare import assert_same
from tests.support.samples import ALL, INDEXED, samples

GRID = np.arange(12, dtype="f4").reshape(3, 4)


def pending(host, stream):
    """An array that gets `host`'s values only when `stream` runs."""
    array = to_gpu(np.zeros_like(host))
    array.stream = stream
    return tfo.copyto(array, host.tolist())


@pytest.mark.parametrize("name", ALL)
def test_a_call_comes_between_the_earlier_and_later_work_on_each_arguments_stream(machine, name):
    sample, streams, arrays = samples()[name], count(70), []

    def place(host):
        arrays.append(pending(host, next(streams)))
        return arrays[-1]

    options = {"bad_indices_policy": "ignore"} if name in INDEXED else {}
    result = sample._replace(args=map_arrays(place, sample.args)).run(tfo, **options)
    for array in arrays[1:]:
        to_host(tfo.copyto(array, 0))
    assert_same(to_host(result), sample.expected())


def test_locked_calls_on_different_streams_take_turns(machine):
    first, second = (pending(GRID, stream) for stream in (70, 80))
    options = {"use_locking": True, "bad_indices_policy": "ignore"}
    tfo.scatter_nd_update(first, [[0]], 1.0, **options)
    to_host(tfo.scatter_nd_update(second, [[0]], 1.0, **options))
    assert machine.stream(70).is_idle


@pytest.mark.parametrize("streams", [(70, 80), (PER_THREAD_STREAM, PER_THREAD_STREAM)])
def test_a_plan_is_not_read_before_another_stream_has_prepared_it(machine, streams):
    plan = tfo.plan_indices([2, 0, 2], GRID.shape)

    def scatter(stream, finish):
        return finish(tfo.scatter_nd(plan, pending(GRID, stream), GRID.shape))

    for stream, finish in zip(streams, (id, to_host), strict=True):
        with ThreadPoolExecutor(1) as thread:
            result = thread.submit(scatter, stream, finish).result()
    assert_same(result, [GRID[1], 0 * GRID[0], GRID[0] + GRID[2]])
