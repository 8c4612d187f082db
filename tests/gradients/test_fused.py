"""Message passing and its gradients hold no array of edges by width, at any thread count."""

import tracemalloc

import numpy as np
import pytest

import numba_tfops as tfo
from numba_tfops.gradients import segment_reduce_vjp
from tests.support.backends import cpu
from tests.support.compare import assert_same
from tests.support.cpu_paths import tuned

NODES, EDGES, WIDTH = 500, 200_000, 64
_rng = np.random.default_rng(0)
TABLE, DY = _rng.standard_normal((2, NODES, WIDTH), "f4")
IDS, SOURCES = _rng.integers(0, NODES, (2, EDGES))
WEIGHTS = _rng.random(EDGES, "f4")


def peak_bytes(call):
    call()  # compiling takes memory too
    with tuned({"POOLED_BYTES": 2**62}):  # the pool's memory is not traced
        tracemalloc.start()
        try:
            call()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize("options", [{"weights": WEIGHTS}, {"reduce": "max"}, {"reduce": "mean"}])
def test_scratch_space_does_not_grow_with_the_width(options):
    given = {"segment_ids": IDS, "num_segments": NODES, "indices": SOURCES, **options}
    assert peak_bytes(lambda: tfo.segment_reduce(TABLE, **given)) < 32 * EDGES
    assert peak_bytes(lambda: segment_reduce_vjp(DY, TABLE, **given)) < 48 * EDGES
    assert peak_bytes(lambda: tfo.gather(TABLE, SOURCES)) >= 4 * WIDTH * EDGES


def test_gradients_are_the_same_at_any_thread_count():
    found = []
    for threads in (1, 2, 7):
        with cpu(threads):
            found.append(segment_reduce_vjp(DY, TABLE, IDS, indices=SOURCES, weights=WEIGHTS))
    for gradients in found[1:]:
        for gradient, first in zip(gradients, found[0], strict=True):
            assert_same(gradient, first)
    dots = np.einsum("ew,ew->e", DY[IDS], TABLE[SOURCES], dtype="f8")
    np.testing.assert_allclose(found[0][1], dots, atol=1e-4)
