"""Memory and the number of kernels do not grow with the calls made, or with a target's size."""

import os
import random
import sys
import tracemalloc

import numpy as np
import pytest

import numba_tfops as tfo
from numba_tfops._backends.cpu.runtime import compiler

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
    blocks, kernels = sys.getallocatedblocks(), len(compiler._addresses)
    call_with_new_shapes(rnd, CALLS)
    assert sys.getallocatedblocks() - blocks < 15_000
    assert len(compiler._addresses) - kernels <= 3


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64"])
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
