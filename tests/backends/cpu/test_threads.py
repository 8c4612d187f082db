"""How many threads a call gets."""

import numba
import pytest

from numba_tfops._backends.cpu import tuning
from numba_tfops._backends.cpu.kernels import entry
from numba_tfops._backends.cpu.runtime import threads

LARGE = 1e9


@pytest.fixture
def clock(monkeypatch):
    if min(numba.config.NUMBA_NUM_THREADS, threads.cpu_quota()) < 2:
        pytest.skip("needs two threads")
    now = [10**12]
    monkeypatch.setattr(threads, "perf_counter_ns", lambda: now[0])
    monkeypatch.setattr(threads._state, "paused_until", 0)
    monkeypatch.setattr(threads._state, "patience", threads.FIRST_PATIENCE)
    return now


def test_small_work_is_serial(clock):
    assert threads.available(tuning.PARALLEL_COST - 1) == 1
    assert threads.available(tuning.PARALLEL_COST) > 1


def launch(lost_ns):
    threads.pool[entry.LOST] = lost_ns
    threads.learn()


def test_a_second_caller_is_serial(clock):
    threads.available(LARGE)
    threads.pool[entry.TAKEN] = 1
    try:
        assert threads.available(LARGE) == 1
    finally:
        threads.pool[entry.TAKEN] = 0


def test_a_launch_that_gains_keeps_the_pool(clock):
    launch(-4_000_000)
    assert threads.available(LARGE) > 1


def test_stalls_pause_the_pool_for_longer_each_time_but_not_forever(clock):
    pauses = []
    for _ in range(8):
        launch(7_900_000)
        assert threads.available(LARGE) == 1
        pauses.append(threads._state.paused_until - clock[0])
        clock[0] += pauses[-1]
        assert threads.available(LARGE) > 1
    assert pauses == sorted(pauses)
    assert pauses[0] < pauses[-1] <= threads.MAX_PAUSE_NS


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, threads.MAX_THREADS),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "800000 100000"}, 3),
        ("3:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": "5", "cpu/a/cpu.cfs_period_us": "10"}, 1),
        (
            "3:cpu:/",
            {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "10"},
            threads.MAX_THREADS,
        ),
    ],
)
def test_the_quota_is_the_tightest_of_the_control_groups(tmp_path, groups, files, expected):
    for name, text in {**files, "own": groups}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert threads.cpu_quota(tmp_path, tmp_path / "own") == expected
