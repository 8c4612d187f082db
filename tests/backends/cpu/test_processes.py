"""Threads, forks, settings and processors, each in a real process."""

import importlib.util
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[3]
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")


def python(*arguments, **settings):
    # pip puts TBB's library in the environment's own lib folder.
    libraries = os.pathsep.join([f"{sys.prefix}/lib", os.environ.get("LD_LIBRARY_PATH", "")])
    environment = os.environ | {"LD_LIBRARY_PATH": libraries.rstrip(os.pathsep)} | settings
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=400
    )


def passes(*scenario, **settings):
    # Python 3.12 warns of any fork from a process with threads, whoever started them.
    quiet = "ignore:This process:DeprecationWarning"
    finished = python("-W", quiet, "-m", "tests.backends.cpu.scenarios", *scenario, **settings)
    assert (finished.returncode, finished.stderr) == (0, ""), finished.stderr


@cache
def is_installed(layer):
    check = "import numba; numba.get_num_threads()"
    return python("-c", check, NUMBA_THREADING_LAYER=layer).returncode == 0


@pytest.fixture(params=["omp", "workqueue", "tbb"])
def layer(request):
    if not is_installed(request.param):
        pytest.skip(f"the {request.param} layer is not installed")
    return {"NUMBA_THREADING_LAYER": request.param}


@pytest.mark.sample(layer="omp", scenario="eight_threads forked_pool")
@pytest.mark.parametrize(
    "scenario",
    [
        "eight_threads",
        "beside_the_hosts_parallel_loop",
        "locking",
        "settings_are_kept",
        "quota",
        pytest.param("forked_pool", marks=needs_fork),
        pytest.param("numba_in_forks", marks=needs_fork),
        pytest.param("pytorch_in_forks", marks=[needs_fork, needs_torch]),
        pytest.param("fork_before_any_threads", marks=needs_fork),
        pytest.param("fork_while_locked", marks=needs_fork),
    ],
)
def test_on_every_threading_layer(layer, scenario):
    passes(scenario, **layer)


def test_a_thread_with_a_small_stack():
    passes("small_stack")


def test_eight_threads_compile_at_once(tmp_path):
    passes("eight_threads", NUMBA_TFOPS_CACHE_DIR=str(tmp_path))


@needs_fork
@needs_torch
@pytest.mark.parametrize("first", ["tfo", "torch", "worker"])
def test_data_loader_workers(layer, first):
    passes("data_loader", first, **layer)


@needs_torch
def test_pytorch_keeps_its_thread_count():
    passes("torch_threads_are_kept")


@pytest.mark.parametrize("count", ["1", "2", "5", "64"])
def test_numba_num_threads_is_respected(count):
    passes("settings_are_kept", NUMBA_NUM_THREADS=count)


@pytest.mark.sample
@pytest.mark.skipif(os.name != "posix", reason="needs an interval timer")
def test_ctrl_c_leaks_no_lock():
    passes("interrupts")


@needs_torch
def test_subnormals_are_kept_whatever_the_callers_mode():
    passes("flushed_subnormals")


def test_kernels_compile_with_numbas_jit_disabled(tmp_path):
    passes("work", NUMBA_DISABLE_JIT="1", NUMBA_TFOPS_CACHE_DIR=str(tmp_path))


def test_a_generic_processor():
    passes("halves_and_bytes", NUMBA_CPU_NAME="generic")


def test_every_half_adds_exactly():
    passes("halves_and_bytes")


def test_checked_mode_catches_a_stray_write():
    passes("stray_write", NUMBA_TFOPS_CHECKED="1")


def test_checked_mode_notices_a_subscript_past_a_table():
    passes("stray_subscripts", NUMBA_TFOPS_CHECKED="1")


def test_checked_mode_raises_no_false_alarm_on_two_threads():
    passes("no_false_strays", NUMBA_TFOPS_CHECKED="1", NUMBA_NUM_THREADS="2")


def test_indices_that_change_during_a_call_cause_no_stray_access():
    passes("racing_indices", NUMBA_TFOPS_CHECKED="1")
