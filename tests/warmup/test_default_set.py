"""The default set reaches every kernel that its documented calls can need."""

import random
from functools import cache

import numpy as np
import pytest

import numba_tfops as tfo
from numba_tfops._core.view import phantom
from numba_tfops._ops import table
from numba_tfops._warmup import selection
from numba_tfops._warmup.rehearsal import RehearsalHost, thread_counts
from numba_tfops._warmup.worker import default_needs
from tests.warmup import random_calls

pytestmark = pytest.mark.slow


@cache
def kernels_of(ops=None, dtypes=None, depths=None, ranks=None, everything=False):
    filters = selection.select(ops, dtypes, depths, ranks, "cpu", everything, None)
    return {kernel for _, kernel in default_needs(filters)}


def rehearsed(call, threads):
    kernels = set()
    with pytest.MonkeyPatch.context() as patch:
        host = RehearsalHost(kernels.add, (threads,))
        patch.setattr(table, "select", lambda *arrays: host)
        call()
    return kernels


@pytest.mark.sample
def test_every_public_op_can_be_chosen():
    others = {"IndexPlan", "cache_info", "gradients", "release_memory", "warmup"}
    assert set(selection.OPS) == set(tfo.__all__) - others


@pytest.mark.parametrize("family", ["scatter", "segments", "gather", "copy", "add_n"])
def test_random_calls_need_no_other_kernel(family):
    reached = set()
    for seed in range(200 if family == "add_n" else 1000):
        rnd = random.Random(seed)
        call = getattr(random_calls, family)
        kernels = rehearsed(lambda: call(rnd), rnd.choice(thread_counts()))  # noqa: B023
        assert kernels <= kernels_of(), f"seed {seed}"
        reached |= kernels
    assert len(reached) > 10


def test_the_benchmark_needs_no_other_kernel(monkeypatch):
    pytest.importorskip("ml_dtypes")
    from bench.harness import data
    from bench.harness.workloads import WORKLOADS
    from bench.peers import with_tfo

    def indices(rng, work):
        return phantom((work.count, work.depth), np.dtype(work.index_dtype))

    monkeypatch.setattr(data, "_random", lambda rng, shape, dtype: phantom(shape, np.dtype(dtype)))
    monkeypatch.setattr(data, "_indices", indices)
    for work in WORKLOADS.values():
        if work.dtype in ("float32", "uint8"):
            (idiom,) = with_tfo.idioms.suiting(work)
            call = idiom(work, data.generate(work))
            kernels = set().union(*(rehearsed(call, threads) for threads in thread_counts()))
            assert kernels <= kernels_of(), work.name
            assert kernels or work.name == "tiny_slice"


@pytest.mark.parametrize("op", ["scatter_nd_add", "gather_nd", "reverse", "add_n", "TensorArray"])
def test_filters_narrow_the_set(op):
    assert set() < kernels_of(op, "float32", 1, 1) < kernels_of(op) < kernels_of()


def test_all_reaches_halves_small_indices_and_any_depth():
    half = np.dtype(np.float16)
    target, updates = phantom((2,) * 12, half), phantom((5000,), half)
    indices = phantom((5000, 12), np.dtype(np.uint8))
    kernels = rehearsed(lambda: tfo.scatter_nd_add(target, indices, updates), 2)
    assert not kernels <= kernels_of()
    assert kernels <= kernels_of("scatter_nd_add", "float16", everything=True)


def test_a_weighted_sum_brings_the_kernel_of_its_weights_gradient():
    assert "dot-float32" in {kernel.name for kernel in kernels_of("segment_reduce", "float32")}
