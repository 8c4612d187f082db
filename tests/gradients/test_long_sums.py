"""Every gradient that sums is as accurate as `scatter_nd`, and in order while it is short."""

import numpy as np
import pytest

from numba_tfops import gradients
from tests.support.compare import assert_same

COUNT = 200_000
TENTHS, ZEROS = np.full(COUNT, 0.1, "f4"), np.zeros(COUNT, int)
COLUMN, ROW, ONE = TENTHS[:, None], TENTHS[None], np.ones(1, "f4")
EDGES = {"segment_ids": np.arange(COUNT), "indices": ZEROS}  # one hub sends to every node
SUMS = {
    "gather": lambda: gradients.gather_vjp(TENTHS, ONE, ZEROS),
    "gather, last axis": lambda: gradients.gather_vjp(ROW, ONE[None], ZEROS, axis=1),
    "gather, batched": lambda: gradients.gather_vjp(ROW, ONE[None], ZEROS[None], batch_dims=1),
    "broadcast, first axis": lambda: gradients.broadcast_to_vjp(COLUMN, ONE, COLUMN.shape),
    "broadcast, strided": lambda: gradients.broadcast_to_vjp(
        np.asfortranarray(np.tile(TENTHS, (2, 1))), np.ones((2, 1), "f4"), (2, COUNT)
    ),
    "tile": lambda: gradients.tile_vjp(TENTHS, ONE, COUNT),
    "pad": lambda: gradients.pad_vjp(TENTHS, ONE, [[0, COUNT - 1]], "edge"),
    "scale": lambda: gradients.copy_vjp(TENTHS, TENTHS * 10, scale=ONE)[1],
    "scalar update": lambda: gradients.scatter_nd_vjp(ONE / 10, ZEROS, ONE[0], 1),
    "weights": lambda: gradients.segment_reduce_vjp(ROW, ROW * 10, [0], weights=ONE)[1],
    **{
        f"gathered {x}": lambda x=x: gradients.segment_reduce_vjp(TENTHS, ONE, **EDGES, reduce=x)
        for x in ("sum", "max", "first", "prod")
    },
}


@pytest.mark.parametrize("name", SUMS)
def test_a_long_sum_of_tenths_does_not_drift(name):
    found = SUMS[name]()
    assert found.dtype == "f4"
    assert np.allclose(found, COUNT / 10, rtol=1e-4, atol=0)


@pytest.mark.parametrize("order", "CF")
def test_a_short_sum_along_the_last_axis_is_the_ordered_loops_in_any_layout(order):
    dy = np.random.default_rng(0).random((5, 1000), "f4").copy(order)
    found = gradients.broadcast_to_vjp(dy, dy[:, :1], dy.shape)
    assert_same(found, dy.cumsum(1)[:, -1:])
