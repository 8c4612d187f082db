"""The result pool reuses memory, and only memory that nothing refers to."""

import os
import sys

import numpy as np
import pytest

import numba_tfops as tfo
from numba_tfops._backends.cpu.runtime import limits, pool
from tests.backends.cpu.scenarios import in_threads
from tests.backends.cpu.test_processes import python

SIZE = 1 << 20


@pytest.fixture(autouse=True)
def empty_pool():
    tfo.release_memory()


def filled(value, size=SIZE):
    return tfo.broadcast_to(np.uint8(value), size)


def held_bytes():
    return sum(buffer.size for buffer in pool._buffers)


def test_a_dropped_result_is_reused():
    for value in range(5):
        assert (filled(value) == value).all()
    assert len(pool._buffers) == 1


@pytest.mark.parametrize(
    "keep",
    [
        lambda x: x,
        lambda x: x[5:][::2],
        lambda x: x.view(np.int8),
        memoryview,
        lambda x: np.frombuffer(x.base, np.uint8, 100, x.ctypes.data - address_of(x.base)),
        np.from_dlpack,
        lambda x: pytest.importorskip("torch").from_numpy(x)[1:],
        lambda x: pytest.importorskip("torch").from_dlpack(x),
    ],
)
def test_memory_that_is_referred_to_is_not_reused(keep):
    kept = keep(filled(1))
    filled(2)
    tfo.release_memory()
    filled(3)
    assert (np.asarray(kept) == 1).all()


def address_of(memory):
    return np.frombuffer(memory, np.uint8).ctypes.data


@pytest.mark.parametrize(
    "zeros",
    [
        lambda: tfo.scatter_nd(np.arange(0, SIZE, 64), np.uint8(0), SIZE),
        lambda: tfo.scatter_nd(np.arange(0, SIZE, 2), np.uint8(0), SIZE, reduce="max"),
        lambda: tfo.strided_slice_grad(SIZE, [0], [SIZE], [2], np.zeros(SIZE // 2, np.uint8)),
        lambda: tfo.gather(np.ones((1, 1024), np.uint8), [9] * 1024, bad_indices_policy="ignore"),
    ],
)
def test_old_contents_never_show(zeros):
    filled(255)
    assert not zeros().any()


def test_the_pool_is_bounded(monkeypatch):
    monkeypatch.setattr(pool, "CAPACITY", 8 * SIZE)
    results = [filled(value, SIZE + value * SIZE // 3) for value in range(30)]
    assert 0 < held_bytes() <= 8 * SIZE
    assert all((result == value).all() for value, result in enumerate(results))
    tfo.release_memory()
    assert held_bytes() == 0


@pytest.mark.parametrize(("setting", "left"), [(None, 2), (8 * SIZE, 4)])
def test_idle_memory_goes_back_unless_the_user_has_sized_the_pool(monkeypatch, setting, left):
    for name, value in {"SETTING": setting, "LASTING_BYTES": 3 * SIZE, "IDLE_SECONDS": 0.3}.items():
        monkeypatch.setattr(pool, name, value)
    monkeypatch.setattr(pool._Timer, "running", None)
    results = [filled(value) for value in range(4)]
    while pool._Timer.running and pool._Timer.running.is_alive():
        pool._Timer.running.join()
    assert len(pool._buffers) == left
    assert [result.max() for result in results] == [0, 1, 2, 3]


def test_a_containers_limit_caps_the_memory(tmp_path):
    (tmp_path / "a").mkdir()
    for name, text in {"own": "0::/a", "memory.max": "max", "a/memory.max": "4096"}.items():
        (tmp_path / name).write_text(text + "\n")
    assert limits.memory(tmp_path, tmp_path / "own") == 4096
    assert limits.memory(tmp_path, tmp_path / "absent") > 1 << 28


def test_cache_sizes_are_read_from_the_system(tmp_path):
    (tmp_path / "cpu0/cache/index2").mkdir(parents=True)
    (tmp_path / "cpu0/cache/index2/size").write_text("1280K\n")
    assert [limits.cache_bytes(level, 7, tmp_path) for level in (2, 3)] == [1280 << 10, 7]


def test_threads_never_share_a_buffer():
    assert all(in_threads(lambda value: all((filled(value) == value).all() for _ in range(50))))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_writes_to_its_own_copy():
    program = """if True:
        import os, numpy as np, numba_tfops as tfo
        result = tfo.broadcast_to(np.uint8(1), 1 << 23)
        if os.fork() == 0:
            del result
            tfo.broadcast_to(np.uint8(2), 1 << 23)
            os._exit(0)
        print(os.wait()[1], result.max())
    """
    assert python("-c", program).stdout == "0 1\n"


@pytest.mark.parametrize(
    ("setting", "buffers", "warns"), [("0", 0, False), ("2", 1, False), ("lots", 2, True)]
)
def test_the_environment_sizes_the_pool(setting, buffers, warns):
    program = """if True:
        import numpy as np, numba_tfops as tfo
        results = [tfo.broadcast_to(np.uint8(1), 1 << 20) for _ in range(2)]
        print(len(tfo._backends.cpu.runtime.pool._buffers))
    """
    finished = python("-c", program, NUMBA_TFOPS_POOL_MB=setting)
    assert int(finished.stdout) == buffers
    assert ("NUMBA_TFOPS_POOL_MB must be" in finished.stderr) == warns


def test_batches_of_ever_new_sizes_keep_the_pool_small_and_in_use(monkeypatch):
    mapped, new_buffer, most = [], pool._new_buffer, 0
    monkeypatch.setattr(pool, "_new_buffer", lambda size: mapped.append(size) or new_buffer(size))
    for value, size in enumerate(np.random.default_rng(0).integers(SIZE, 8 * SIZE, 250)):
        result = filled(value, size)
        assert result[0] == result[-1] == value
        most = max(most, held_bytes())
    assert most < 3 * 8 * SIZE
    assert len(mapped) < 50


def test_small_results_that_are_kept_do_not_each_pin_a_large_buffer():
    kept = []
    for value in range(40):
        filled(0, 6 * SIZE)
        kept.append(filled(value))
    assert sum(len(result.base) for result in kept) < 2 * 40 * SIZE


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's ulimit -v")
def test_the_pool_leaves_room_under_an_address_limit():
    program = """if True:
        import resource, numpy as np, numba_tfops as tfo
        tfo.broadcast_to(np.uint8(1), 1 << 23)
        used = int(open("/proc/self/statm", "rb").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 10**9, resource.RLIM_INFINITY))
        results = [tfo.broadcast_to(np.uint8(1), size * 10**6) for size in (50, 130, 200, 280)]
        del results
        print(np.empty(700 * 10**6, np.uint8).size)
    """
    assert python("-c", program).stdout == "700000000\n"


def test_a_profiler_that_reads_locals_during_the_import_changes_nothing():
    program = """if True:
        import sys, numba, numpy as np
        sys.setprofile(lambda frame, event, argument: frame.f_locals)
        import numba_tfops as tfo
        sys.setprofile(None)
        results = [tfo.broadcast_to(np.uint8(value), 1 << 20) for value in range(3)]
        print(*[result[0] for result in results])
    """
    assert python("-c", program).stdout == "0 1 2\n"
