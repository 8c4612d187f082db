"""How many threads a call gets."""

import math
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock

import numba_tfops as tfo
from numba_tfops._backends.cpu import tuning
from numba_tfops._backends.cpu.runtime import entry, limits, threads
from numba_tfops._codegen.jit import with_compiler
from tests.support.backends import cpu

LARGE = 1e9


@pytest.fixture
def launches():
    """`launches(size)`: whether a sum of so many bytes runs on the pool."""

    def ran_in_parallel(size):
        threads.update(launches=0)
        assert tfo.add_n([np.ones(size, "u1")] * 2).min() == 2
        return entry.Pool(*threads.pool).launches == 1

    if threads.start() < 2:
        pytest.skip("needs two threads")
    with cpu(2):
        yield ran_in_parallel
        threads.update(taken=0, paused_until=0)


def test_small_work_is_serial(launches):
    assert threads.available(tuning.PARALLEL_COST - 1) == 1 < threads.available(LARGE)
    assert not launches(10_000)
    assert launches(1_000_000)


def test_a_second_caller_is_serial(launches):
    threads.update(taken=1)
    assert threads.available(LARGE) == 1
    assert not launches(1_000_000)


def test_a_pause_holds_back_only_work_that_the_loss_would_outweigh(launches):
    threads.update(loss=20_000, paused_until=time.time_ns() + entry.MAX_PAUSE_NS)
    assert threads.available(100_000) == 1 < threads.available(LARGE)
    assert not launches(1_000_000)
    assert launches(30_000_000)


def test_a_clock_that_is_set_back_prolongs_no_pause():
    assert entry.is_paused(1, 1000, entry.MAX_PAUSE_NS)
    assert not entry.is_paused(1, 1000, entry.MAX_PAUSE_NS + 1)
    assert not entry.is_paused(1, 1000, 0)


def test_waking_the_threads_once_is_no_reason_to_pause():
    assert entry.after_launch(50_000, False, 0) == (0, 0)
    assert entry.after_launch(50_000, True, 0)[0] > 50_000
    assert entry.after_launch(entry.STALL_NS, 0, 0)[0] > entry.STALL_NS


def test_pauses_grow_while_losses_recur_and_shrink_again_after_gains():
    pauses, patience = [], 0
    for _ in range(8):
        pause, patience = entry.after_launch(8_000_000, 0, patience)
        pauses.append(pause)
    assert pauses == sorted(pauses)
    assert pauses[0] < pauses[-1] <= entry.MAX_PAUSE_NS
    for _ in range(50):
        pause, patience = entry.after_launch(0, 0, patience)
    assert (pause, patience) == (0, 0)


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "800000 100000"}, 3),
        ("3:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": "5", "cpu/a/cpu.cfs_period_us": "10"}, 1),
        (
            "3:cpu:/",
            {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "10"},
            math.inf,
        ),
    ],
)
def test_the_quota_is_the_tightest_of_the_control_groups(tmp_path, groups, files, expected):
    for name, text in {**files, "own": groups}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert limits.cpus(tmp_path, tmp_path / "own") == expected


def test_an_interrupt_inside_the_compiler_leaves_it_unlocked():
    @with_compiler
    def interrupted():
        global_compiler_lock.acquire()  # as its `with` does, just before the interrupt
        ffi.lib._lock.__enter__()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert not global_compiler_lock.is_locked()
    assert not ffi.lib._lock._lock._is_owned()


def test_a_large_call_of_a_new_shape_does_not_need_the_compiler(launches):
    assert launches(1_000_000)
    with ThreadPoolExecutor(1) as other, global_compiler_lock:
        assert other.submit(tfo.add_n, [np.ones(1_000_001, "u1")] * 2).result(timeout=20).all()
