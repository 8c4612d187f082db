"""The driver and its GPUs: their limits, their resets, and what is said when one will not do."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

import numba_tfops as tfo
from bench.gpu import overhead
from numba_tfops._backends import cuda
from numba_tfops._backends.cuda.runtime import driver
from numba_tfops._backends.cuda.tuning import BLOCK
from tests.backends.cuda.mirror import EMPTY, gpu, to_gpu, to_host
from tests.support.compare import assert_same

GRID = np.arange(12, dtype="f4").reshape(3, 4)

THROUGH_BINDINGS = """
import ctypes
import numpy as np
from bench.gpu.null import load_driver
from numba_tfops._backends import cuda
from numba_tfops._backends.cuda.plans.walks import Spec
from numba_tfops._backends.cuda.runtime import driver, gpu

null = load_driver()
assert cuda.describe()["gpus"] == [{"name": "Null", "capability": (9, 0)}] * 2, cuda.describe()
assert driver.load().ordinal_of(256) == 1
for is_current in True, False:
    gpu.Gpu._is_current = gpu.Gpu._is_current if is_current else lambda self: False
    first, stream, host = driver.load().gpu(0), 2**40 + is_current, np.zeros(2)
    first.launch(stream, gpu.Launch(Spec("moving.fill"), 2**32 - 3, (2**50, -1)), {})
    launched = list((ctypes.c_int64 * 6).in_dll(null, "last_launch"))
    assert launched == [2**31 - 1, 2, 256, stream, 2**50, -1], launched
    first.upload(stream, 256, host)
    first.download(stream, host, 256)
    first.wait_for(stream)
    first.order(0, stream)
    with first.turn(stream):
        ctypes.memset((watch := first.new_watch(stream)).address, 0, 8)
        first.end_watch(stream, watch)
        assert first.fault_of(stream, watch) == 0
"""

ACROSS_A_CLOSE = """
import numpy as np, numba_tfops as tfo
from numba_tfops._backends.cuda.runtime import driver
from numba_tfops._backends.cuda.runtime.libraries import _numba_cuda

cuda, plan = _numba_cuda(), tfo.plan_indices([1, 1], (2,))
for indices in plan, [1, 1], plan, [1, 1]:
    result = tfo.scatter_nd(indices, cuda.to_device(np.ones(2)), 2).copy_to_host()
    assert result.tolist() == [0, 2]
    cuda.close()
    driver.load().gpu(0)  # starts the context again, which Numba itself may fail to do
"""


@pytest.fixture
def python_with_null_driver(pytestconfig):
    pytest.importorskip("numba_cuda")
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux and a C compiler")
    return lambda *arguments: subprocess.check_output(
        [sys.executable, *arguments], cwd=pytestconfig.rootpath, encoding="utf-8"
    )


def test_the_real_bindings_take_every_call_and_pass_a_launch_on(python_with_null_driver):
    python_with_null_driver("-c", THROUGH_BINDINGS)


def test_the_hosts_time_is_reported_for_each_call(python_with_null_driver):
    report = python_with_null_driver("-m", "bench", "gpu_host", "--budget", "0")
    assert all(f"| {name} " in report for name in overhead.TARGETS)


def test_more_blocks_than_32_bits_can_count_are_all_launched(machine):
    count, columns = 2**20 + 1, 2**20
    target, rows = to_gpu(np.zeros((1, columns), "i4")), to_gpu(np.zeros((count, 1), "i4"))
    tfo.scatter_nd_add(target, rows, 1, bad_indices_policy="ignore")
    machine.stream(0).cancel()
    width, rows = machine.grids[-1]
    assert 0 <= width * rows - count * columns // BLOCK < rows


def test_a_launch_that_the_driver_refuses_raises(machine, tune):
    tune(GRID_WIDTH=1, SMALL_BYTES=2**30)
    array, _ = machine.allocate(0, (2**16 * BLOCK,), np.dtype("u1"))
    with pytest.raises(RuntimeError, match="cuLaunchKernel failed with CUDA_ERROR_INVALID_VALUE"):
        tfo.add_n([array, array], out=array)


def test_nothing_is_kept_across_a_reset(machine):
    plan = tfo.plan_indices([2, 0, 2], GRID.shape)
    for _ in range(2):
        for indices in plan, [2, 0, 2]:
            result = tfo.scatter_nd_add(to_gpu(0 * GRID), indices, to_gpu(GRID), use_locking=True)
            assert_same(to_host(result), [GRID[1], 0 * GRID[0], GRID[0] + GRID[2]])
        machine.reset(0)


@pytest.mark.parametrize("name", ["cuda-gpu"])
def test_calls_work_again_after_numba_closes_the_gpu(name, pytestconfig):
    with gpu(real=True):
        subprocess.run(
            [sys.executable, "-c", ACROSS_A_CLOSE], cwd=pytestconfig.rootpath, check=True
        )


def test_describe_lists_the_gpus(machine):
    facts = cuda.describe()
    assert (facts["driver"], facts["error"]) == ("13.1", None)
    assert facts["gpus"] == [{"name": "Emulated", "capability": (9, 0)}] * 2


@pytest.mark.parametrize(
    ("fact", "value", "message"),
    [
        ("capability", (7, 0), "capability 7.5 or more, but GPU 0 (Emulated) has 7.0"),
        ("version", 12080, "a driver for CUDA 13, but NVIDIA's driver here is for CUDA 12.8"),
    ],
    ids=["gpu", "driver"],
)
def test_an_old_gpu_or_driver_is_a_clear_error(machine, fact, value, message):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(machine, fact, value)
        patch.setattr(driver, "load", lambda: driver.Driver(machine))
        with pytest.raises(RuntimeError) as raised:
            tfo.copy(EMPTY)
        assert message in str(raised.value) == cuda.describe()["error"]


def test_a_missing_driver_is_a_clear_error(monkeypatch):
    def absent():
        raise RuntimeError("Failed to dlopen libcuda.so.1")

    pytest.importorskip("numba_cuda")
    monkeypatch.setattr("cuda.bindings.driver.cuDriverGetVersion", absent)
    monkeypatch.setattr(driver, "load", driver.load.__wrapped__)
    with pytest.raises(RuntimeError, match="GPU arrays need NVIDIA's driver"):
        tfo.copy(EMPTY)
    assert cuda.describe()["gpus"] == []


@pytest.mark.parametrize(("newest", "remedy"), [((3, 99), "`cuda` extra"), ((3, 9), "3.9 at most")])
def test_a_missing_extra_is_a_clear_error(monkeypatch, newest, remedy):
    monkeypatch.setattr(cuda, "_require_extra", cuda._require_extra.__wrapped__)
    monkeypatch.setattr(cuda, "_NEWEST_PYTHON", newest)
    monkeypatch.setitem(sys.modules, "numba_cuda", None)
    with pytest.raises(ImportError, match=remedy):
        tfo.copy(EMPTY)
