"""Programs that use the package as real ones do. Each runs in a process of its own:

python -m tests.backends.cpu.scenarios NAME [ARGUMENT]
"""

import itertools
import multiprocessing
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np


def package():
    import numba_tfops
    from numba_tfops._backends.cpu.runtime import threads

    threads.update(least_loss=2**62)  # stay parallel however busy the test machine is
    return numba_tfops


def work(seed=0):
    """One large call of each kernel family, checked. Returns the threads that they may use."""
    tfo, rng = package(), np.random.default_rng(seed)
    rows, values = rng.integers(0, 9000, 20_000), rng.random((20_000, 32), np.float32)
    expected = np.zeros((9000, 32), np.float32)
    np.add.at(expected, rows, values)
    assert np.array_equal(tfo.scatter_nd(rows, values, expected.shape), expected)
    assert np.array_equal(tfo.gather(expected, rows), expected[rows])
    assert np.array_equal(tfo.reverse(values, 0), values[::-1])
    assert np.array_equal(tfo.add_n([values] * 3), values + values + values)
    from numba_tfops._backends.cpu.runtime import threads

    return threads.available(1e9)


def in_threads(function, count=8):
    barrier = threading.Barrier(count)

    def together(number):
        barrier.wait()
        return function(number)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(together, range(count)))


def eight_threads():
    package()
    in_threads(lambda number: [work(number + 8 * turn) for turn in range(4)])


def beside_the_hosts_parallel_loop():
    import numba

    @numba.njit(parallel=True, nogil=True)
    def total(values):
        return np.sqrt(values).sum()

    assert work() > 1
    ones, done = np.ones(1 << 20), threading.Event()
    total(ones)

    def either(number):
        while number and not done.is_set():
            assert total(ones) == len(ones)
        counts = [work(seed) for seed in range(0 if number else 15)]
        done.set()
        return counts

    assert min(in_threads(either, 2)[0]) > 1


def small_stack():
    """musl gives a thread 128 KiB."""
    tfo, planes = package(), np.ones((3, 300, 400), np.uint8)
    ids, rows = np.arange(5000) % 3000, np.ones((5000, 64), np.float32)
    calls = (
        lambda: tfo.copy(planes.T, dtype="f4", scale=1).all(),
        lambda: tfo.stack(list(planes), -1).all(),
        lambda: tfo.segment_reduce(rows, np.sort(ids), reduce="mean").all(),
        lambda: tfo.segment_reduce(rows[:, 0], ids, reduce="mean").all(),
        lambda: tfo.add_n([rows.astype("f8")] * 20).all(),
        work,
    )
    threading.stack_size(128 << 10)
    assert in_threads(lambda _: all(call() for call in calls), 1) == [True]


def locking():
    tfo, total = package(), np.zeros((4096, 64))
    rows = np.arange(4096)[:, None]

    def add(number):
        view = total[::-1] if number % 2 else total
        for _ in range(20):
            tfo.scatter_nd_add(view, rows, 1.0, use_locking=True)

    in_threads(add)
    assert (total == 160).all()


def forked_pool():
    assert work() > 1
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map(work, range(4)) == [1] * 4
    assert work() > 1


def _pytorch_in_parallel(_):
    # Not `exp` or its like, whose first call on several threads is now and then inexact in MKL.
    return float(sys.modules["torch"].ones(4_000_000).add(2)[-1])


def _numba_in_parallel(count):
    import numba

    @numba.njit(parallel=True)
    def total(count):
        result = 0
        for number in numba.prange(count):
            result += number
        return result

    return total(count)


def _in_forks(function, argument):
    assert work() > 1
    with multiprocessing.get_context("fork").Pool(2) as pool:
        results = pool.map_async(function, [argument] * 2).get(timeout=120)
    assert work() > 1
    return results


def pytorch_in_forks():
    import torch

    torch.set_num_threads(2)
    assert _in_forks(_pytorch_in_parallel, None) == [3, 3]


def numba_in_forks():
    assert _in_forks(_numba_in_parallel, 100) == [4950] * 2


def fork_before_any_threads():
    package()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map(work, [0])[0] > 1 or sys.platform != "linux"


def data_loader(first):
    if first == "tfo":
        work()
    import torch

    torch.ones(1 << 22).cumsum(0).sum()  # starts PyTorch's threads
    if first == "torch":
        work()

    class Samples(torch.utils.data.Dataset):  # with "worker", the package is first imported here
        def __len__(self):
            return 4

        def __getitem__(self, number):
            return work(number)

    loader = torch.utils.data.DataLoader(Samples(), num_workers=2, multiprocessing_context="fork")
    assert [int(threads) for threads in loader] == [1] * 4


def torch_threads_are_kept():
    import torch

    torch.set_num_threads(1)
    assert work() > 1
    assert torch.get_num_threads() == 1


def fork_while_locked():
    tfo = package()
    work()
    from numba.core.compiler_lock import global_compiler_lock

    from numba_tfops._backends.cpu.runtime import pool, threads
    from numba_tfops._core import locks

    held, forked = threading.Event(), threading.Event()

    def hold():
        with locks.USE_LOCKING.lock, pool._guard.lock:
            threads.update(taken=1)
            with global_compiler_lock:
                held.set()
                time.sleep(0.3)
            forked.wait()
            threads.update(taken=0)

    def child():
        work()
        ref = tfo.scatter_nd_mul(np.ones(3, np.int16), [1], 5, use_locking=True)  # a new kernel
        assert ref.tolist() == [1, 5, 1]

    holder = threading.Thread(target=hold)
    holder.start()
    held.wait()
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    forked.set()
    holder.join()
    process.join()
    assert process.exitcode == 0


def settings_are_kept():
    import numba

    environment = dict(os.environ)
    tfo = package()
    tfo.scatter_nd([0], [1.0], [2])
    assert not numba.np.ufunc.parallel._is_initialized, "a small call started the pool"
    assert work() == numba.config.NUMBA_NUM_THREADS
    assert multiprocessing.get_start_method(allow_none=True) is None
    multiprocessing.set_start_method("spawn")
    assert dict(os.environ) == environment
    numba.set_num_threads(1)
    assert work() == 1
    assert numba.get_num_threads() == 1


def quota():
    import numba

    package()
    from numba_tfops._backends.cpu.runtime import threads

    threads.cpu_quota = lambda: 2
    assert work() == 2
    assert numba.get_num_threads() == numba.config.NUMBA_NUM_THREADS


def halves_and_bytes():
    """What uses instructions that some processors lack."""
    tfo = package()
    work()
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    other = np.random.default_rng(0).permutation(every)
    with np.errstate(all="ignore"):
        expected = (every.astype(np.float32) + other.astype(np.float32)).astype(np.float16)
    total, numbers = tfo.add_n([every, other]), ~np.isnan(expected)
    assert np.array_equal(np.isnan(total), ~numbers)
    assert np.array_equal(total[numbers].view(np.uint16), expected[numbers].view(np.uint16))
    image = np.arange(600 * 3, dtype=np.uint8).reshape(600, 3)
    assert np.array_equal(tfo.reverse(image, 1), image[:, ::-1])


def run_job(job, *arrays, count=3):
    from numba_tfops._backends.builder import origin
    from numba_tfops._core.view import View

    views = [View(origin(at), x.shape, x.strides, x.dtype) for at, x in enumerate(arrays)]
    job.step(views)(count, list(arrays))


def balancing(rows, threads, columns):
    """The job that cuts a long scatter into rows of bytes among threads, and its samples."""
    from numba_tfops._backends.cpu.reduce import cells_plan, parts, stream_plan
    from numba_tfops._backends.indices import Indices
    from numba_tfops._backends.requests import Scatter
    from numba_tfops._core.indexing import STRICT
    from numba_tfops._core.view import phantom
    from numba_tfops._reductions import ADD

    target, updates = (phantom((size, columns), np.dtype("i1")) for size in (10**5, 10**7))
    indices = Indices.of(phantom((10**7,), rows.dtype), STRICT, target.shape, "positions")
    work = cells_plan.work_of(Scatter(ADD, target.shape, indices, updates), target)
    layout = stream_plan.in_target(work, is_plain=True)
    job = stream_plan.plan_balance(layout, layout.locator(), threads, splits=True)
    return job, parts.Balance._make(job.fields).samples


def stray_write():
    """A job planned for a longer target than it is given."""
    from numba_tfops._backends.cpu.copy.walk_plan import plan_copy

    memory, source = np.zeros(101, np.int64), np.ones(202, np.int64)[::2]
    job = plan_copy((101,), (8,), source.shape, source.strides, 8)
    try:
        run_job(job, memory[:100], source)
    except AssertionError as error:
        assert "outside its arrays" in str(error)
        assert memory[100] == 0
    else:
        raise SystemExit("the stray write went unnoticed")


def stray_subscripts():
    """A table of words, and one of records, that are each one item too short."""
    rows, parts = np.ones(3, np.int64), np.full((4, 5), -7, np.int64)
    balance, samples = balancing(rows, threads=2, columns=1)
    for job, *operands in (
        (balance, parts.copy(), rows.copy(), np.zeros(samples, np.int64), rows[:2]),
        (balance, parts[:3], rows.copy(), np.zeros(samples, np.int64), rows),
    ):
        try:
            run_job(job, *operands)
        except AssertionError as error:
            assert "outside its arrays" in str(error)
        else:
            raise SystemExit(f"the stray access of {job.kernel.name} went unnoticed")
    assert (parts[3] == -7).all()


def interrupts():
    """Ctrl-C at a random moment of a loop of calls, many times."""
    import signal

    tfo = package()
    large, array = np.ones(1 << 19), tfo.TensorArray("f8", 1, clear_after_read=False)
    threads, new_shapes = work(), itertools.count()
    calls = (
        lambda: tfo.copy(large),
        lambda: tfo.scatter_nd_add(large, [0], 0.0, use_locking=True),
        lambda: array.size(),
        lambda: tfo.copy(large[next(new_shapes) :]),
        lambda: tfo.TensorArray("f8", 1).write(0, large[:9]),
    )
    for call in calls:
        call()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for turn in range(600):
        try:
            signal.setitimer(signal.ITIMER_REAL, 1e-4 + turn * 1e-6)
            while True:
                calls[turn % len(calls)]()
        except KeyboardInterrupt:
            pass
    in_threads(lambda _: [call() for call in calls], 2)  # which a leaked lock would hang
    assert work() == threads > 1


def flushed_subnormals():
    """The caller flushes subnormals to zero, as do the threads that it has started."""
    import torch

    tfo, tiny = package(), np.full(1 << 22, 3, np.uint32).view(np.float32)
    assert torch.set_flush_denormal(True)
    for size in (8, 8, tiny.size, tiny.size):
        part = tiny[:size]
        assert (tfo.add_n([part, part]).view(np.uint32) == 6).all()
        summed = tfo.scatter_nd(np.arange(size) // 2, part, size // 2)
        assert (summed.view(np.uint32) == 6).all()
        assert not (part + part).view(np.uint32).any(), "the caller's mode was not restored"


def no_false_strays():
    """Run under NUMBA_TFOPS_CHECKED, where threads register their stacks at the same moment."""
    from tests.support.cpu_paths import PARALLEL, tuned

    tfo, rows, values = package(), np.arange(2), np.ones(2, np.float32)
    with tuned(PARALLEL):
        for _ in range(20_000):
            assert tfo.scatter_nd(rows, values, 2, reduce="max").all()


def racing_indices():
    """Run under NUMBA_TFOPS_CHECKED, which raises at any access outside the arrays."""
    import numba

    tfo, done = package(), threading.Event()
    good = np.random.default_rng(0).integers(0, 9000, 20_000)
    rows, values = good.copy(), np.ones((20_000, 32), np.float32)
    target = np.zeros((9000, 32), np.float32)

    def scribble():
        while not done.is_set():
            for wild in (2**62, -(2**62), 9000, -1):
                rows[::97] = wild
                rows[:] = good

    scribbler = threading.Thread(target=scribble)
    scribbler.start()
    try:
        for threads in (1, 2, numba.config.NUMBA_NUM_THREADS):
            numba.set_num_threads(threads)
            for policy in ("error", "ignore", "wrap"):
                for call in (
                    lambda **policy: tfo.scatter_nd_add(target, rows, values, **policy),
                    lambda **policy: tfo.gather(target, rows, **policy),
                    lambda **policy: tfo.scatter_nd(rows, values, (50_000, 32), **policy),
                    lambda **policy: tfo.scatter_nd(rows, 1.0, 9000, reduce="mean", **policy),
                    lambda **policy: tfo.scatter_nd(rows, 1.0, 9000, reduce="argmax", **policy),
                ):
                    try:
                        call(bad_indices_policy=policy)
                    except IndexError:
                        assert policy == "error"
    finally:
        done.set()
        scribbler.join()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
