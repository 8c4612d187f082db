"""A call that neither uploads nor waits can be captured in a CUDA graph. Any other raises."""

from contextlib import contextmanager

import numpy as np
import pytest

import numba_tfops as tfo
from numba_tfops._backends.cuda.runtime import driver
from numba_tfops._backends.cuda.runtime.gpu import checked
from tests.backends.cuda.mirror import to_gpu, to_host
from tests.support.checks import map_arrays
from tests.support.samples import INDEXED, MAY_NOT_WAIT, samples

GRID = np.arange(12, dtype="f4").reshape(3, 4)
# Numba has no pool, and the driver does not free memory under capture.
pytestmark = pytest.mark.parametrize("library_name", ["cupy", "torch"])


@pytest.fixture
def capture(library):
    """`with capture() as replay`, on a side stream that is current for the whole test."""
    api = driver.load().api
    context = checked(api, "cuDevicePrimaryCtxRetain", 0)

    @contextmanager
    def capturing():
        def replay():
            checked(api, "cuGraphLaunch", checked(api, "cuGraphInstantiate", graph, 0), stream)

        relaxed = api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED  # so that a pool may grow
        checked(api, "cuStreamBeginCapture", stream, relaxed)
        try:
            yield replay
        finally:
            graph = checked(api, "cuStreamEndCapture", stream)

    checked(api, "cuCtxPushCurrent", context)
    with library.side_stream(None) as stream:
        yield capturing
    checked(api, "cuCtxPopCurrent")


@pytest.mark.parametrize("name", MAY_NOT_WAIT)
def test_a_graph_computes_on_what_its_arrays_hold_when_it_runs(library, capture, name):
    sample, arrays = samples()[name], []

    def zeros(host):
        arrays.append((library.put(0 * host), host))
        return arrays[-1][0]

    placed = sample._replace(args=map_arrays(zeros, sample.args))
    with capture() as replay:
        result = placed.run(tfo, **({"bad_indices_policy": "wrap"} if name in INDEXED else {}))
    for array, host in arrays:
        tfo.copyto(array, host.tolist())
    replay()
    library.check(result, sample.expected())


def test_a_sum_of_many_inputs_is_captured(library, capture):
    inputs = [library.put(GRID + number) for number in range(70)]
    with capture() as replay:
        result = tfo.add_n(inputs)
    replay()
    library.check(result, 70 * GRID + sum(range(70)))


@pytest.mark.parametrize(
    ("reason", "run"),
    [
        ("uploads", lambda grid, rows: tfo.gather(grid, [0, 1], bad_indices_policy="wrap")),
        ("uploads", lambda grid, rows: tfo.gather(grid, tfo.plan_indices([0, 1], GRID.shape))),
        ("waits for the GPU", lambda grid, rows: tfo.gather(grid, rows)),
        (
            "downloads",
            lambda grid, rows: tfo.gather(
                grid,
                rows,
                bad_indices_policy="ignore",
                fill_value=tfo.gather_nd(grid, rows, bad_indices_policy="wrap"),
            ),
        ),
        (
            "has use_locking",
            lambda grid, rows: tfo.scatter_nd_add(
                grid, [[0]], 1.0, use_locking=True, bad_indices_policy="wrap"
            ),
        ),
    ],
    ids=["list", "plan", "check", "fill", "lock"],
)
def test_a_call_that_uploads_or_waits_raises_and_leaves_the_capture_valid(
    library, capture, reason, run
):
    grid, rows = library.put(GRID), library.put(np.array([0, 1]))
    with capture() as replay, pytest.raises(RuntimeError, match=f"graph, because it {reason}"):
        run(grid, rows)
    replay()
    library.check(grid, GRID)


def test_an_array_on_a_stream_outside_the_capture_raises(library, capture):
    grid, other = library.put(GRID), to_gpu(GRID)
    with capture(), pytest.raises(RuntimeError, match="stream that is not being captured"):
        tfo.add_n([grid, other])


def test_a_plan_keeps_nothing_that_only_a_graph_would_write(library, capture):
    plan, grid = tfo.plan_indices([2, 0, 2], GRID.shape), library.put(GRID)
    to_host(tfo.gather(grid, plan))  # which uploads the indices, but does not sort them
    with capture() as replay:
        captured = tfo.scatter_nd(plan, grid, GRID.shape)
    expected = [GRID[1], 0 * GRID[0], GRID[0] + GRID[2]]
    library.check(tfo.scatter_nd(plan, grid, GRID.shape), expected)
    replay()
    library.check(captured, expected)
