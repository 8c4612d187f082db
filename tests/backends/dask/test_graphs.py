"""Laziness, names, chunks, and what a single task holds."""

import numpy as np
import pytest

import numba_tfops as tfo
from tests.backends.dask.chunking import computed, da, dask
from tests.support import processes
from tests.support.compare import assert_same

OPS = {
    "scatter_nd": lambda x: tfo.scatter_nd(x, x, [9]),
    "scatter_nd, wider": lambda x: tfo.scatter_nd(x, x, [10]),
    "scatter_nd, filled": lambda x: tfo.scatter_nd(x, x, [9], fill_value=1),
    "scatter_nd, mean": lambda x: tfo.scatter_nd(x, x, [9], reduce="mean"),
    "scatter_nd, float": lambda x: tfo.scatter_nd(x, x, [9], dtype="f4"),
    "scatter_nd, wrapped": lambda x: tfo.scatter_nd(x, x, [9], bad_indices_policy="wrap"),
    "scatter_nd, per axis": lambda x: tfo.scatter_nd((x, x), x, [9, 9]),
    "tensor_scatter_nd_add": lambda x: tfo.tensor_scatter_nd_add(x, [0], [1]),
    "tensor_scatter_nd_add, elsewhere": lambda x: tfo.tensor_scatter_nd_add(x, [1], [1]),
    "tensor_scatter_nd_max": lambda x: tfo.tensor_scatter_nd_max(x, [0], [1]),
    "gather": lambda x: tfo.gather(x, x),
    "gather, filled": lambda x: tfo.gather(x, x, fill_value=1),
    "gather_nd": lambda x: tfo.gather_nd(x, [[1]]),
    "strided_slice": lambda x: tfo.strided_slice(x, [1], [5]),
    "strided_slice, view": lambda x: tfo.strided_slice(x, [1], [5], copy=False),
    "strided_slice_grad": lambda x: tfo.strided_slice_grad([12], [0], [12], [2], x),
    "slice_update": lambda x: tfo.tensor_strided_slice_update(x, [0], [2], [1], 7),
    "slice_update, longer": lambda x: tfo.tensor_strided_slice_update(x, [0], [3], [1], 7),
    "copy": tfo.copy,
    "broadcast_to": lambda x: tfo.broadcast_to(x, [2, 6]),
    "reverse": lambda x: tfo.reverse(x, 0),
    "add_n": lambda x: tfo.add_n([x, np.arange(6)]),
}


@pytest.mark.parametrize("name", OPS)
def test_a_call_computes_nothing(name):
    def refuse(*args, **kwargs):
        raise AssertionError("computed")

    with dask.config.set(scheduler=refuse):
        lazy = OPS[name](da.arange(6, chunks=2))
    assert_same(lazy.compute(), OPS[name](np.arange(6)))


def test_task_names_depend_on_the_arguments_and_nothing_else():
    first, second = ([op(da.arange(6, chunks=2)) for op in OPS.values()] for _ in range(2))
    assert [set(lazy.dask) for lazy in first] == [set(lazy.dask) for lazy in second]
    assert len({lazy.name for lazy in first}) == len(OPS)


def test_a_numpy_argument_is_read_at_the_call():
    indices = np.array([0, 1])
    lazy = tfo.gather(da.arange(6, chunks=2), indices)
    indices[:] = 5
    assert lazy.compute().tolist() == [0, 1]


def test_an_index_plan_brings_its_policy():
    plan = tfo.plan_indices([5, 0, 7], [6], bad_indices_policy="wrap")
    assert computed(tfo.gather(da.arange(6, chunks=2), plan)).tolist() == [5, 0, 1]
    assert computed(tfo.scatter_nd(plan, da.arange(3, chunks=2), [6])).tolist() == [
        1,
        2,
        0,
        0,
        0,
        0,
    ]


def test_a_dtype_without_a_length_takes_it_from_the_updates():
    words = np.array(["one", "three"])
    lazy = tfo.scatter_nd([1, 0], da.from_array(words, 1), [2], reduce="update", dtype="U")
    assert_same(computed(lazy), words[::-1])


def test_new_chunks_follow_the_configured_size():
    rows = da.ones((10, 8), dtype="f4", chunks=(10, 4))
    with dask.config.set({"array.chunk-size": "400B"}):
        assert tfo.scatter_nd(np.arange(10), rows, [50, 8]).chunks == ((25, 25), (4, 4))
        assert tfo.gather(rows, np.zeros(50, int)).chunks == ((25, 25), (4, 4))
        assert tfo.broadcast_to(rows, [4, 10, 8]).chunks == ((2, 2), (10,), (4, 4))
        assert tfo.strided_slice_grad([20, 8], [0], [10], [1], rows).chunks == ((10, 10), (8,))
    assert tfo.scatter_nd(np.arange(10), rows, [50, 8]).chunks == ((50,), (4, 4))


def test_tensor_scatter_keeps_the_chunks_of_its_tensor():
    tensor = da.ones((6, 5), chunks=((1, 5), (2, 3)))
    assert tfo.tensor_scatter_nd_add(tensor, [[0]], 1).chunks == tensor.chunks


def nbytes(value):
    return sum(map(nbytes, value)) if isinstance(value, tuple) else getattr(value, "nbytes", 0)


def most_held_by_a_task(lazy):
    """The most bytes that any task takes in or gives out."""
    held = []

    def before(key, graph, state):
        held.append(sum(nbytes(state["cache"][source]) for source in state["dependencies"][key]))

    def after(key, result, *_):
        held.append(nbytes(result))

    with dask.callbacks.Callback(pretask=before, posttask=after):
        lazy.blocks[:].map_blocks(np.copy).persist(scheduler="sync", optimize_graph=False)
    return max(held)


@pytest.mark.parametrize("spread", [1, 1600], ids=["one hot row", "uniform"])
@pytest.mark.parametrize("op", ["scatter", "gather"])
def test_a_task_holds_a_few_chunks_at_most(op, spread):
    indices = da.arange(1600, chunks=100) * 37 % spread
    rows = da.ones((1600, 32), dtype="f4", chunks=(100, 32))
    lazy = tfo.tensor_scatter_nd_add(rows, indices, 2 * rows) if op == "scatter" else None
    chunk = rows.nbytes // rows.npartitions
    assert (
        chunk
        <= most_held_by_a_task(tfo.gather(rows, indices) if lazy is None else lazy)
        <= 4.2 * chunk
    )


def test_updates_stream_through_a_smaller_target():
    rows = da.ones((6400, 32), dtype="f4", chunks=(100, 32)) * da.arange(6400, chunks=100)[:, None]
    tensor = da.zeros((200, 32), chunks=(50, 32))
    lazy = tfo.tensor_scatter_nd_add(tensor, da.arange(6400, chunks=100) % 200, rows)
    alive = []

    def after(key, result, graph, state, worker):
        alive.append(nbytes(tuple(state["cache"].values())))

    with dask.callbacks.Callback(posttask=after):
        result = lazy.compute(scheduler="sync")
    assert result.sum() == 32 * sum(range(6400))
    assert tensor.nbytes <= max(alive) < rows.nbytes / 4


def test_tasks_grow_with_the_product_of_the_chunk_counts():
    def count(targets, batches):
        indices = da.zeros(batches, dtype=int, chunks=1)
        return len(tfo.tensor_scatter_nd_add(da.ones(targets, chunks=1), indices, 1).dask)

    assert count(40, 50) <= 1.3 * 40 * 50 + 7 * (40 + 50)


@pytest.mark.parametrize("dtype", [object, np.dtypes.StringDType()])
def test_strings_that_dask_hashes_alike_keep_their_own_results(dtype):
    tables, first = (["a-b", "c"], ["a", "b-c"]), da.from_array(np.array([0]))
    results = dask.compute(*(tfo.gather(np.array(table, dtype), first) for table in tables))
    assert [result.tolist() for result in results] == [["a-b"], ["a"]]


@pytest.mark.parametrize("view", [np.transpose, np.flip, lambda x: x.view(x.dtype.newbyteorder())])
def test_arrays_with_the_same_bytes_in_memory_are_told_apart(view):
    square = np.arange(4).reshape(2, 2)
    total = tfo.add_n([da.zeros((2, 2), dtype=int), square, view(square)])
    assert_same(computed(total), square + view(square))


def test_one_array_under_two_chunk_sizes_is_two_graphs():
    table, rows, results = np.arange(1000.0), da.arange(0, 1000, 7), []
    for size in ("1 kB", "3 kB"):
        with dask.config.set({"array.chunk-size": size}):
            results.append(tfo.gather(table, rows))
    assert_same(computed(results[0] + results[1]), 2 * table[::7])


def test_a_lazy_array_inside_xarrays_stays_lazy():
    xarray, loaded = pytest.importorskip("xarray"), []
    lazy = da.arange(6, chunks=2).map_blocks(lambda x: loaded.append(x) or x, meta=np.zeros(0, int))
    labelled = xarray.DataArray(lazy, dims="time")
    results = [
        tfo.segment_reduce(labelled, labelled % 2, 2),
        tfo.tensor_scatter_nd_add(np.zeros(2), (labelled.variable % 2,), labelled),
    ]
    assert not loaded
    assert [computed(result).tolist() for result in results] == [[6, 9]] * 2


def test_query_planning_is_refused_by_name(tmp_path):
    program = """
        import dask.array as da, pytest
        with pytest.raises(RuntimeError, match="array.query-planning"):
            tfo.reverse(da.ones(3), 0)
    """
    processes.counts(tmp_path, program, DASK_ARRAY__QUERY_PLANNING=True)
