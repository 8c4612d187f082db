"""Scatter-add more data than two Dask workers can hold, and count tasks as the chunks grow."""

import os
import resource
import sys
import time
from contextlib import contextmanager
from functools import partial

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import numba_tfops as tfo
from bench.harness.measuring import markdown, show_size, show_time

WORKERS = 2
OVERSIZE = 4  # the data over the workers' total limit: one part target, the rest updates
# Powers of two scale a float exactly, so one column of sums tells what every column must hold.
COLUMNS = (2.0 ** (np.arange(512) % 8)).astype("f4")
CHUNK_COUNTS = [(1, 10), (10, 10), (10, 100), (100, 100)]


def widened(column, chunk_rows):
    """Rows that are `column` times `COLUMNS`, made chunk by chunk on the workers."""
    return da.from_array(column, chunk_rows)[:, None] * COLUMNS


def scatter_problem(rows, chunk_rows):
    """The lazy arguments of a scatter, and its result by NumPy's serial loop."""
    rng = np.random.default_rng(0)
    start = rng.standard_normal(rows, "f4")
    weights = rng.standard_normal(rows * (OVERSIZE - 1), "f4")
    indices = rng.integers(0, rows, len(weights), "i4")
    sums = start.copy()
    np.add.at(sums, indices, weights)
    lazy = partial(widened, chunk_rows=chunk_rows)
    return (lazy(start), da.from_array(indices, chunk_rows), lazy(weights)), sums


def mismatches(chunk, sums):
    return np.array([[np.count_nonzero(chunk != sums * COLUMNS)]])


def peak_memory():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def compute(client, arguments, sums):
    """Compute the scatter and check its bits on the workers. Returns its number of tasks."""
    result = tfo.tensor_scatter_nd_add(*arguments)
    expected = da.from_array(sums[:, None], (result.chunks[0], 1))
    counts = da.map_blocks(mismatches, result, expected, chunks=(1, 1), meta=np.empty((0, 0), int))
    if wrong := client.compute(counts.sum()).result():
        sys.exit(f"{wrong} elements differ from NumPy's result")
    return own_tasks(result)


def own_tasks(result):
    return len(result.dask.layers[result.name])


@contextmanager
def cluster_of(limit):
    with (
        # The graph carries the indices and one column of the data.
        dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 GB"}),
        LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=1,
            memory_limit=limit,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs="ERROR",
        ) as cluster,
        Client(cluster) as client,
    ):
        processes = client.run(os.getpid)
        yield client
        if client.run(os.getpid) != processes:
            sys.exit("a worker ran out of memory and was restarted")


def monthly(reduce, days, chunk_days):
    """A lazy monthly statistic of rows that are all alike, and what each row of it must be."""
    column, months = np.random.default_rng(0).random(days, "f4"), np.arange(days) // 30 % 12
    result = tfo.segment_reduce(widened(column, chunk_days), months, 12, reduce=reduce)
    return result, [
        [getattr(np, reduce)(column[months == x].astype("f8"))] for x in range(12)
    ] * COLUMNS


def group_by(reduce, limit, chunk_bytes):
    days, chunk_days = OVERSIZE * WORKERS * limit // COLUMNS.nbytes, chunk_bytes // COLUMNS.nbytes
    with dask.config.set({"array.chunk-size": chunk_bytes}), cluster_of(limit) as client:
        client.compute(monthly(reduce, 40_000, 10_000)[0]).result()  # compiles the kernels
        (result, expected), start = monthly(reduce, days, chunk_days), time.perf_counter()
        np.testing.assert_allclose(client.compute(result).result(), expected, 1e-6)
        seconds, peak = time.perf_counter() - start, max(client.run(peak_memory).values())
    return [reduce, show_size(days * COLUMNS.nbytes), show_time(seconds), show_size(peak)]


def beyond_memory(limit, chunk_bytes):
    rows, chunk_rows = -(-WORKERS * limit // COLUMNS.nbytes), chunk_bytes // COLUMNS.nbytes
    arguments, sums = scatter_problem(rows, chunk_rows)
    with cluster_of(limit) as client:
        compute(client, *scatter_problem(64, 16))  # imports the package and compiles its kernels
        idle, start = max(client.run(peak_memory).values()), time.perf_counter()
        tasks = compute(client, arguments, sums)
        seconds, peak = time.perf_counter() - start, max(client.run(peak_memory).values())
    tensor, _, updates = arguments
    return [
        ["Workers' memory limit", f"{WORKERS} of {show_size(limit)}"],
        ["Target", f"{show_size(tensor.nbytes)} in {tensor.npartitions} chunks"],
        ["Updates", f"{show_size(updates.nbytes)} in {updates.npartitions} chunks"],
        ["Tasks", tasks],
        ["Time, with making and checking the data", show_time(seconds)],
        ["A worker's memory beforehand", show_size(idle)],
        ["A worker's peak memory", show_size(peak)],
    ]


def task_counts():
    for targets, batches in CHUNK_COUNTS:
        tensor, indices = da.zeros(targets, chunks=1), da.zeros(batches, dtype=int, chunks=1)
        results = tfo.tensor_scatter_nd_add(tensor, indices, 1), tfo.gather(tensor, indices)
        yield [targets, batches, *map(own_tasks, results)]


def add_arguments(parser):
    parser.add_argument("--limit", type=int, default=600, help="each worker's memory, in MB")
    parser.add_argument("--chunk", type=int, default=32, help="the size of a chunk, in MB")
    parser.add_argument("--group-bys", action="store_true", help="a mean and a median instead")


def run(options):
    # For the workers, which import this module before they see the cluster's own `env`.
    os.environ.update(NUMBA_NUM_THREADS="1", NUMBA_TFOPS_POOL_MB="0")
    sizes = options.limit * 10**6, options.chunk * 10**6
    if options.group_bys:
        rows = [group_by(reduce, *sizes) for reduce in ("mean", "median")]
        return print(markdown(["Monthly", "Data", "Time", "A worker's peak memory"], rows))
    rows = beyond_memory(*sizes)
    print(markdown(["`tensor_scatter_nd_add`, random rows of 2 KB", "Measured"], rows), end="\n\n")
    print(markdown(["Target chunks", "Batches", "Scatter tasks", "Gather tasks"], task_counts()))
