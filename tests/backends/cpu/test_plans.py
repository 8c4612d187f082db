"""Each fast path is chosen where it is meant to be."""

import mmap
import sys

import numpy as np
import pytest
from numpy import s_

import numba_tfops as tfo
from numba_tfops._backends.cpu import tuning
from numba_tfops._backends.cpu.runtime import machine
from numba_tfops._backends.cpu.runtime import threads as thread_pool
from numba_tfops._backends.cpu.runtime.compiler import Kernel
from numba_tfops._backends.cpu.runtime.jobs import Job
from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._core.caches import forget_plans
from tests.backends.cpu.scenarios import balancing, run_job
from tests.support.cpu_paths import tuned

shuffles = pytest.mark.skipif(machine.byte_shuffle() is None, reason="needs a byte shuffle")


@pytest.fixture
def kernels(monkeypatch):
    """`kernels(call, threads)`: the names of the kernels that it runs."""
    real, used = Job.step, set()

    def step(job, *arguments):
        used.update(word.name for word in job.words if isinstance(word, Kernel))
        return real(job, *arguments)

    def of(call, threads=1):
        thread_pool.available(1e9)  # starts the pool
        monkeypatch.setattr(Job, "step", step)
        monkeypatch.setattr(thread_pool, "available", lambda cost: threads)
        forget_plans()
        used.clear()
        call()
        assert used, "no kernel ran, so no test of the kernels could fail"
        return set(used)

    with tuned({}):
        yield of


def factories(names):
    return {name.partition("-")[0] for name in names}


@pytest.mark.parametrize(
    ("shape", "dtype", "view", "expected"),
    [
        ((50, 300), "u1", s_[:, 10:200], "copy_runs-False"),
        ((50, 900), "f8", s_[:, ::7], "copy_elements-8"),
        ((50, 900, 5), "f4", s_[:, ::7], "copy_elements-0"),
        pytest.param((50, 300, 3), "u1", s_[:, :, ::-1], "copy_shuffled-1", marks=shuffles),
        pytest.param((50, 300, 3), "u1", s_[:, ::-1], "copy_shuffled-1", marks=shuffles),
        pytest.param((50, 300, 3), "u1", s_[::2, ::2], "copy_shuffled-2", marks=shuffles),
        pytest.param((50, 300), "f4", s_[:, ::2], "copy_shuffled-2", marks=shuffles),
    ],
)
def test_a_copy_gets_the_kernel_for_its_inner_axes(kernels, shape, dtype, view, expected):
    assert expected in kernels(lambda: tfo.copy(np.zeros(shape, dtype)[view]))


def test_a_transpose_goes_by_squares(kernels):
    assert "copy_transposed-4" in kernels(lambda: tfo.copy(np.zeros((99, 77), "f4").T))


def test_a_repeated_column_is_not_loaded_again(kernels):
    assert "copy_repeated-8" in kernels(lambda: tfo.broadcast_to(np.ones((99, 1)), (99, 50)))


def test_positions_in_a_cached_array_need_no_offsets(kernels):
    table, positions = np.zeros((50, 100), "f4"), np.arange(1000) % 100
    assert "gather_cached_rows-4" in kernels(lambda: tfo.gather(table, positions, axis=1))
    used = kernels(lambda: tfo.scatter_nd_add(table[0], positions, 1.0))
    assert "check-8" in used
    assert "absorb_in_order" in factories(used)
    assert "locate" not in factories(kernels(lambda: tfo.scatter_nd(positions, 1.0, 100)))


def test_long_tuples_from_memory_are_read_once(kernels):
    count = tuning.FAR_INPUT_BYTES // 16 + 1
    pairs, target = np.arange(2 * count).reshape(-1, 2) % 7, np.zeros((7, 7), "f4")
    used = kernels(lambda: tfo.scatter_nd_add(target, pairs, 1.0))
    assert "flatten" in used
    assert "check-8" not in used
    assert target.sum() == count
    assert "flatten" in kernels(lambda: tfo.scatter_nd(pairs, 1.0, (700, 70)), threads=2)
    assert "flatten" not in kernels(lambda: tfo.scatter_nd(pairs, 1.0, (700, 70)))
    assert "flatten" not in kernels(lambda: tfo.scatter_nd_add(target, pairs[:9999], 1.0))


@pytest.mark.parametrize(
    ("dtype", "width", "shares"),
    [("i4", 1, True), ("i4", 8, True), ("i4", 3, False), ("f4", 8, False)],
)
def test_many_sums_in_any_order_are_done_in_shares(kernels, dtype, width, shares):
    rows, target = np.arange(100_000)[:, None] % 50, np.ones((50, width), dtype)
    used = kernels(lambda: tfo.scatter_nd_add(target, rows, 1), threads=2)
    assert ("settle" in factories(used)) == shares
    assert (target == 2001).all()


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's private maps")
@pytest.mark.parametrize("op", [tfo.scatter_nd_add, tfo.scatter_nd_max])
def test_shares_write_no_row_that_is_not_indexed(kernels, op, tmp_path):
    """Another call may be writing those. A page of a private map follows the file until written."""
    page = mmap.PAGESIZE // 8
    shared = np.memmap(tmp_path / "target", "i8", "w+", shape=2 * page)
    private = np.memmap(tmp_path / "target", "i8", "c")
    assert "settle" in factories(kernels(lambda: op(private, np.zeros(200_000, int), 1), threads=2))
    shared[:] = -7
    assert private[0] > 0
    assert (private[page:] == -7).all()


def test_a_short_pattern_is_a_fill(kernels):
    assert kernels(lambda: tfo.broadcast_to([1, 2, 3], (999, 3))) == {"fill"}


@pytest.mark.parametrize("rank", range(11))
def test_each_rank_to_eight_has_its_own_loop_nest(kernels, rank):
    view = np.zeros((3,) * rank, "u1")[(*(s_[::2],) * rank, ...)]
    with tuned({"TINY_COPY": 0}):
        used = kernels(lambda: tfo.copyto(view, 1))
    assert f"walk-{rank if rank <= 8 else -1}" in used


@pytest.mark.parametrize("depth", range(8))
def test_each_depth_to_five_has_its_own_locator(kernels, depth):
    used = kernels(lambda: tfo.gather_nd(np.zeros((2,) * 7).tolist(), np.zeros((3, depth), "i4")))
    assert f"locate-{depth if depth <= 5 else -1}-4-True-False-False" in used


def test_only_results_beyond_the_cache_are_streamed(kernels):
    rows = tuning.STREAM_BYTES // 8000 + 1
    source = np.zeros((rows, 1000), "f4")
    assert "staged-False" in kernels(lambda: tfo.reverse(source, 1))
    assert "staged-False" not in kernels(lambda: tfo.reverse(source[:100], 1))
    assert "copy_runs-True" in kernels(lambda: tfo.reverse(source, 0))
    assert "copy_runs-False" in kernels(lambda: tfo.broadcast_to(source[0], source.shape))
    gradient = ((rows, 1000), [0, 0], [rows, 1000], [1, 2], source[:, ::2])
    assert "staged-True" in kernels(lambda: tfo.strided_slice_grad(*gradient))


def test_many_threads_partition_and_few_filter(kernels):
    rows, target = np.arange(100_000) % 50_000, np.zeros((50_000, 16), "f4")

    def scatter():
        tfo.scatter_nd_add(target, rows, np.ones((1, 16), "f4"))

    assert "balance" not in kernels(scatter, threads=1)
    assert {"balance", "stream"} <= kernels(scatter, threads=2)
    assert {"partition", "stream_partitioned"} <= kernels(scatter, threads=64)
    assert (target == 6).all()


def test_offsets_reach_the_grouped_engine_as_they_are(kernels):
    offsets = np.arange(0, 9001, 9)
    used = kernels(lambda: tfo.segment_reduce(np.ones((9000, 4)), offsets=offsets))
    assert factories(used) == {"read_offsets", "fold_runs"}


def test_sorted_ids_are_folded_and_shuffled_ones_streamed(monkeypatch):
    launched, real = [], Job.step

    def step(job, *arguments):
        run = real(job, *arguments)
        return lambda *call: launched.append(job.kernel.factory) or run(*call)

    monkeypatch.setattr(Job, "step", step)
    with tuned({}):
        for ids, kernel in (
            (np.arange(200_000) // 99, "fold_runs"),
            (np.arange(200_000) % 99, "stream"),
        ):
            launched.clear()
            tfo.segment_reduce(np.ones(200_000), ids, 2100)
            assert {"fold_runs", "stream"} & set(launched) == {kernel}


def test_a_moved_axis_is_reduced_in_the_order_of_its_memory(kernels):
    cube, ids = np.ones((90, 7, 40)), np.arange(90) % 3
    natural = kernels(lambda: tfo.segment_reduce(cube, ids, 3, reduce="mean"))
    moved = np.moveaxis(cube[:, ::-1], 0, -1)
    assert natural <= kernels(lambda: tfo.segment_reduce(moved, ids, 3, axis=-1, reduce="mean"))


def test_an_index_for_each_axis_is_not_stacked(kernels):
    rows = np.arange(9000) % 50
    used = kernels(lambda: tfo.scatter_nd_add(np.zeros((50, 50)), (rows, rows[::-1]), 1.0))
    assert not any(name.startswith(("copy", "walk")) for name in used)


def test_scalars_into_a_small_target_stay_serial(kernels):
    assert "balance" not in kernels(lambda: tfo.scatter_nd(np.arange(10**6) % 99, 1.0, 99), 4)


def test_a_plan_folds_wide_rows_without_sorting_again(kernels):
    plan = tfo.plan_indices(np.arange(9000), (200_000, 16))
    used = kernels(lambda: tfo.scatter_nd(plan, np.ones((9000, 16)), plan.shape))
    assert "fold" in used
    assert "sort" not in used
    rows = np.arange(9000)
    assert "sort" in kernels(lambda: tfo.scatter_nd(rows, 1.0, 200_000, reduce="mean"))


@pytest.mark.parametrize(
    ("rows", "width", "expected"),
    [(100, 1, {"stream"}), (100_000, 1, {"fold"}), (100, 64, {"stream"}), (9000, 64, {"fold"})],
)
def test_narrow_dense_reductions_stream_and_sparse_ones_fold(kernels, rows, width, expected):
    indices, updates = np.arange(5000) % rows, np.ones((5000, width), "f4")
    used = kernels(lambda: tfo.segment_reduce(updates, indices, rows, reduce="mean"))
    assert used & {"stream", "fold"} == expected


def cut(rows, threads, columns):
    """The (low, high, first column, columns) of each part of a scatter into rows of bytes."""
    job, samples = balancing(rows, threads, columns)
    table, bounds = np.empty((2 * threads, 5), np.int64), np.empty(1 + threads, np.int64)
    run_job(job, table, bounds, np.empty(samples, np.int64), rows, count=len(rows))
    return sorted(tuple(part[:4]) for part in table.tolist() if part[3])


def test_skewed_indices_are_cut_into_equal_work():
    rows = np.random.default_rng(0).exponential(1000, 80_000).astype(np.int64)
    parts = cut(rows, 8, columns=16)
    assert (parts[0][0], parts[-1][1]) == (0, NO_FAULT)
    shares = [((16 * rows >= low) & (16 * rows < high)).sum() for low, high, _, _ in parts]
    assert sum(shares) == len(rows)
    assert max(shares) < 1.2 * len(rows) / 8


def test_a_hot_row_is_cut_by_columns():
    parts = cut(np.full(512, 7), 4, columns=1024)
    assert parts == [(0, NO_FAULT, first, 256) for first in range(0, 1024, 256)]


def test_a_reversed_row_moves_in_whole_vectors(kernels):
    assert "copy_reversed-2" in kernels(lambda: tfo.reverse(np.zeros((50, 99), "i2"), 1))


def test_long_strided_rows_are_copied_one_by_one(kernels):
    images, columns = np.zeros((9, 20, 20, 3), "u1"), np.zeros((8, 999)).T
    assert "slices-True" in kernels(lambda: tfo.gather(images[..., 0], [1, 2]))
    assert "slices-True" in kernels(lambda: tfo.gather(columns, 3, axis=1))
    assert "slices-False" in kernels(lambda: tfo.scatter_nd_update(images[..., 0], [[1]], 5))
    assert "slices-True" not in kernels(lambda: tfo.gather(columns.copy(), [3], axis=1))


@pytest.mark.parametrize(
    ("count", "is_sorted", "reduce"),
    [(2400, False, "mean"), (300, False, "var"), (300, True, ("max", "sum")), (2400, True, "sum")],
)
def test_threads_share_a_few_wide_rows_by_their_columns(monkeypatch, count, is_sorted, reduce):
    rng, real, units = np.random.default_rng(0), Job.step, []
    data, ids = rng.random((count, 8003), "f4"), rng.integers(0, 2, count)
    labels = {"offsets": [0, 99, count]} if is_sorted else {"segment_ids": ids, "num_segments": 2}

    def step(job, *arguments):
        if job.kernel.name.partition("-")[0] in ("stream", "fold"):
            units.append(job.units)
        return real(job, *arguments)

    monkeypatch.setattr(Job, "step", step)
    thread_pool.available(1e9)  # starts the pool
    monkeypatch.setattr(thread_pool, "available", lambda cost: 16)
    results = []
    for settings in {"MIN_BAND_BYTES": 10**9}, {}:
        units.clear()
        with tuned(settings):
            results.append(tfo.segment_reduce(data, reduce=reduce, **labels))
    assert units[-1] >= 15
    np.testing.assert_array_equal(*results)
