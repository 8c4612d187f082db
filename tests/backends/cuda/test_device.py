"""What a call asks of the driver, and which arguments it refuses."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import numba_tfops as tfo
from numba_tfops._backends.cuda.runtime import driver
from tests.backends.cuda.emulator import LEGACY_STREAM
from tests.backends.cuda.mirror import to_gpu, to_host
from tests.backends.cuda.rehearsed import kernels_of, names
from tests.support.checks import map_arrays
from tests.support.compare import assert_same
from tests.support.samples import ALL, INDEXED, MAY_NOT_WAIT, samples

GRID = np.arange(12, dtype="f4").reshape(3, 4)


def logged(machine, verb):
    return [(stream, detail) for done, stream, detail in machine.log if done == verb]


def launched(machine):
    return [spec for _, spec in logged(machine, "launch")]


def on_gpu(name):
    """The op's sample, with its data on the GPU and its indices on the host."""
    sample = samples()[name]
    return sample._replace(
        args=map_arrays(lambda a: to_gpu(a) if a.dtype == "f4" else a, sample.args)
    )


@pytest.mark.parametrize("name", MAY_NOT_WAIT)
def test_a_call_with_nothing_to_check_neither_waits_nor_downloads(machine, name):
    for options in (
        [{"bad_indices_policy": p} for p in ("ignore", "wrap")] if name in INDEXED else [{}]
    ):
        sample = on_gpu(name)
        machine.log.clear()
        result = sample.run(tfo, **options)
        assert {verb for verb, _, _ in machine.log} <= {"launch", "upload"}
        assert_same(to_host(result), samples()[name].expected())


@pytest.mark.parametrize("name", INDEXED)
def test_checking_indices_waits_once_and_downloads_nothing(machine, name):
    sample = on_gpu(name)
    machine.log.clear()
    sample.run(tfo)
    assert (logged(machine, "wait"), logged(machine, "download")) == ([(LEGACY_STREAM, None)], [])


@pytest.mark.parametrize("name", ALL)
def test_a_rehearsal_names_every_kernel_that_the_call_launches(machine, name):
    on_gpu(name).run(tfo)
    assert set(kernels_of(getattr(tfo, name), *samples()[name].args)) >= set(launched(machine))


def test_a_long_gather_waits_only_for_the_check_of_its_indices(machine, tune):
    tune(LONG_GATHER=0)
    params, rows = to_gpu(np.eye(64, dtype="f4")), to_gpu([5, 0])
    tfo.gather(params, rows)
    machine.log.clear()
    tfo.gather(params, rows)
    assert names(launched(machine)) == ["locate", "gather"]
    assert logged(machine, "wait") and not machine.stream(0).is_idle


def test_a_plan_is_uploaded_and_sorted_once_and_never_checked_again(machine):
    plan, updates = tfo.plan_indices(to_gpu([2, 0, 2]), GRID.shape), to_gpu(GRID)
    tfo.scatter_nd(plan, updates, GRID.shape)
    machine.log.clear()
    result = tfo.scatter_nd(plan, updates, GRID.shape)
    assert (len(machine.log), names(launched(machine))) == (1, ["fold"])
    assert_same(to_host(result), [GRID[1], 0 * GRID[0], GRID[0] + GRID[2]])
    assert_same(to_host(tfo.gather(updates, plan)), GRID[[2, 0, 2]])


def test_a_call_runs_on_its_arrays_gpu_and_restores_the_context(machine):
    array, _ = machine.allocate(1, GRID.shape, GRID.dtype)
    result = tfo.reverse(tfo.copyto(array, GRID.tolist()), 0)
    assert driver.load().ordinal_of(result.owner.address) == 1
    assert_same(to_host(result), GRID[::-1])
    assert not machine.contexts
    with pytest.raises(ValueError, match=r"inputs\[1\] is on GPU 1, but .* GPU 0"):
        tfo.add_n([to_gpu(GRID), array])


def test_host_data_beside_gpu_data_is_refused(machine):
    grid, rows = to_gpu(GRID), to_gpu([0, 1, 2])
    for name, run in {
        "params": lambda: tfo.gather(GRID, rows),
        "updates": lambda: tfo.scatter_nd_add(grid, rows, GRID),
        "ref": lambda: tfo.scatter_nd_add(GRID.copy(), rows, grid),
        "out": lambda: tfo.copy(grid, out=GRID.copy()),
        r"inputs\[1\]": lambda: tfo.add_n([grid, GRID]),
    }.items():
        with pytest.raises(TypeError, match=rf"{name} is in host memory .*\(3, 4\)"):
            run()
    assert_same(to_host(grid), GRID)


def test_arrays_that_kernels_cannot_serve_are_refused(machine):
    with pytest.raises(TypeError, match="view has dtype <U1, but a GPU takes only"):
        tfo.copy(to_gpu(["a"]))
    with pytest.raises(ValueError, match="destination must be writable"):
        tfo.copyto(to_gpu(np.broadcast_to(GRID, GRID.shape)), 0)


def test_copy_false_gives_a_view(machine):
    grid = to_gpu(GRID)
    tfo.copyto(tfo.strided_slice(grid, [2], [0], [-2], copy=False), -1)
    assert_same(to_host(grid), [*GRID[:2], [-1] * 4], "f4")


def test_threads_get_their_own_results_and_errors(machine):
    def work(number):
        rows = [number % 5, 0]
        try:
            return to_host(tfo.scatter_nd(rows, to_gpu(GRID[0, :2] + number), 4))[0]
        except IndexError:
            return None

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(20)))
    assert results == [{0: 2 * n + 1, 4: None}.get(n % 5, n + 1) for n in range(20)]


def test_the_cpu_never_imports_the_back_end_nor_the_back_end_the_compiler(pytestconfig):
    code = (
        "import sys, numba_tfops; numba_tfops.copy([1]); assert 'numba_tfops._backends.cuda' "
        "not in sys.modules; import numba_tfops._backends.cuda; "
        "assert 'numba.cuda' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=pytestconfig.rootpath, check=True)
