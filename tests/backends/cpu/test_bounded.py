"""Memory and the number of kernels do not grow with the calls made, or with a target's size."""

import gc
import os
import random
import sys
import tracemalloc

import numpy as np
import pytest

import numba_tfops as tfo
from numba_tfops._backends.cpu.runtime import compiler
from tests.support.cpu_paths import tuned

pytestmark = pytest.mark.slow

CALLS = int(os.environ.get("TFOPS_TEST_CALLS", "60000"))


def call_with_new_shapes(rnd, calls):
    memory = np.zeros(1 << 18, np.float32)
    for _ in range(calls // 6):
        shape = rnd.randint(2, 200), rnd.randint(2, 40), rnd.randint(1, 12)
        x = memory[: shape[0] * shape[1] * shape[2]].reshape(shape)
        pairs = np.zeros((rnd.randint(1, 300), 2), np.int64)
        rows = tfo.gather_nd(x, pairs)
        tfo.scatter_nd(pairs, rows, shape)
        tfo.strided_slice(x, [0, 0], [rnd.randint(1, 10**9), 40], [1, 2])
        tfo.reverse(x, rnd.randrange(3))
        tfo.broadcast_to(x[0], shape)
        tfo.add_n([x] * rnd.randint(1, 9))


def test_ever_new_shapes_leave_memory_and_kernels_bounded():
    rnd = random.Random(0)
    call_with_new_shapes(rnd, 18_000)  # fills every plan cache
    gc.collect()
    blocks, kernels = sys.getallocatedblocks(), len(compiler._addresses)
    call_with_new_shapes(rnd, CALLS)
    gc.collect()
    assert sys.getallocatedblocks() - blocks < 15_000
    assert len(compiler._addresses) - kernels <= 3


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", ">f4"])
@pytest.mark.parametrize("op", ["update", "add", "div", "max"])
@pytest.mark.parametrize("layout", [lambda x: x, lambda x: x.T, lambda x: x[::-2, ::2]])
def test_an_in_place_scatter_leaves_the_rest_of_a_target_alone(dtype, op, layout):
    target = layout(np.zeros((4096, 4002), dtype))
    scatter, cells = getattr(tfo, f"scatter_nd_{op}"), [[5, 6], [2000, 1], [5, 6]]
    scatter(target, cells, 1)
    whole = target if target.base is None else target.base
    whole[...] = 12
    tfo.release_memory()
    tracemalloc.start()
    try:
        scatter(target, cells, 2 + 20 * (op == "max"))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20_000
    assert not tfo._backends.cpu.runtime.pool._buffers
    twice, once = {"update": (2, 2), "add": (16, 14), "div": (3, 6), "max": (22, 22)}[op]
    assert (target[5, 6], target[2000, 1]) == (twice, once)
    assert np.count_nonzero(whole != 12) == 2


def transposed_terms():
    terms = [np.full((1500, 1000), term, "f4").T for term in range(20)]
    return lambda: tfo.add_n(terms), 190


def stepped_terms():
    terms = [np.full((1500, 2000), term, "f4")[:, ::2] for term in range(20)]
    return lambda: tfo.add_n(terms), 190


def repeated_updates():
    rows, column = np.arange(10**6) % 100, np.ones((10**6, 1), "f4")
    return lambda: tfo.scatter_nd_add(np.zeros((100, 32), "f4"), rows, column), 10**4


def transposed_long_sum():
    rows, updates = np.arange(50_000) % 100, np.ones((64, 50_000), "f4").T
    return lambda: tfo.scatter_nd(rows, updates, (100, 64)), 500


def crossed_indices():
    table, where = np.full((50, 50), 7, "f4"), np.ix_(*[np.arange(2000) % 50] * 2)
    return lambda: tfo.gather_nd(table, where), 7


@pytest.mark.sample
@pytest.mark.parametrize(
    "job", [transposed_terms, stepped_terms, repeated_updates, transposed_long_sum, crossed_indices]
)
def test_no_argument_is_packed_or_expanded_whole(job):
    call, value = job()
    result, _, peak = traced(call, warm_up=call)
    assert (result == value).all()
    assert peak < result.nbytes + (4 << 20)


def traced(call, warm_up):
    """The call's result, the memory that is still allocated after it, and the peak."""
    with tuned({"POOLED_BYTES": 2**62, "SLAB_BYTES": 2 << 20}):  # so that all memory is traced
        warm_up()
        tracemalloc.start()
        try:
            return call(), *tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize("reduce", ["max", "argmax"])
def test_prepared_calls_keep_nothing_as_long_as_a_row(reduce):
    def call(columns):
        data = np.broadcast_to(np.arange(8, dtype="f4")[:, None], (8, columns)).copy()
        return tfo.segment_reduce(data, np.array([1, 0] * 4), 2, reduce=reduce)[:, -1].tolist()

    results, kept, _ = traced(lambda: [call(50_000 + x) for x in range(20)], lambda: call(49_999))
    assert results == [[7, 6]] * 20
    assert kept < 2 << 20  # a row for each call would be 4 MB


def test_calls_of_very_many_arrays_take_more_room_in_the_cache():
    def call(size):
        return tfo.add_n([np.ones(size, "f4")] * 4000)[0]

    results, kept, _ = traced(lambda: [call(size) for size in range(2, 42)], lambda: call(1))
    assert results == [4000] * 40
    assert kept < 12 << 20


@pytest.mark.parametrize("mode", ["reflect", "symmetric", "wrap", "edge"])
@pytest.mark.parametrize("shape", [(3,), (3, 2)])
def test_a_long_pad_takes_little_more_than_its_result(mode, shape):
    small = np.arange(np.prod(shape), dtype="u1").reshape(shape)
    widths = [(10**6 + 1, 10**6), (1, 7)][: len(shape)]
    result, _, peak = traced(*[lambda: tfo.pad(small, widths, mode)] * 2)
    assert np.array_equal(result, np.pad(small, widths, mode))
    assert peak < 1.5 * result.nbytes


@pytest.mark.parametrize("reduce", ["max", "std"])
def test_a_new_backward_pass_makes_no_array_of_edges_by_width(reduce):
    torch = pytest.importorskip("torch")
    edges, width = 100_000, 64

    def train(nodes):
        x, (senders, receivers) = torch.rand(nodes, width), torch.randint(nodes, (2, edges))
        x.requires_grad_()
        tfo.segment_reduce(x, receivers, nodes, indices=senders, reduce=reduce).sum().backward()

    _, _, peak = traced(lambda: train(1001), lambda: train(1000))
    assert peak < edges * width * 4 * 0.6
