"""Kernels are launched before a check is waited for, and still write nothing after a fault."""

import numpy as np
import pytest

import numba_tfops as tfo
from tests.backends.cuda.mirror import to_gpu, to_host
from tests.support.compare import assert_same

GOOD, FALLING = np.arange(3000) % 2, np.array([0, 2000, 1000])
BAD = np.where(np.arange(len(GOOD)) == 1700, 2**40, GOOD)
DATA = np.ones((len(GOOD), 8), "f4")

# Each takes GPU indices, data, and the array to write, of the given shape.
WRITERS = {
    "atomic": (2, lambda ids, data, out: tfo.scatter_nd_max(out, ids, data)),
    "claimed": (2, lambda ids, data, out: tfo.scatter_nd_update(out, ids, data)),
    "by rows": (4, lambda ids, data, out: tfo.scatter_nd_add(out, ids, data)),
    "by entries": (4000, lambda ids, data, out: tfo.scatter_nd_add(out, ids, data)),
    "dense": (2, lambda ids, data, out: tfo.segment_reduce(data, ids, 2, out=out)),
    "sources": (2, lambda ids, data, out: tfo.segment_reduce(data, GOOD, 2, indices=ids, out=out)),
    "scan": (3000, lambda ids, data, out: tfo.segment_scan(data, ids, 2, out=out)),
    "softmax": (3000, lambda ids, data, out: tfo.segment_softmax(data, ids, 2, out=out)),
    "gather": (3000, lambda ids, data, out: tfo.gather(data, ids, out=out)),
}


def target(rows, is_dense):
    return np.full((rows, 8), -7, "f4") if is_dense else np.full((8, rows), -7, "f4").T


@pytest.mark.parametrize("is_dense", [True, False])
@pytest.mark.parametrize("name", WRITERS)
def test_a_bad_index_writes_nothing_and_spoils_no_later_call(emulator, tune, name, is_dense):
    tune(LONG_GATHER=0, WIDE_ROW=0)
    rows, write = WRITERS[name]
    expected, out = target(rows, is_dense), to_gpu(target(rows, is_dense))
    with pytest.raises(IndexError, match=r"\[1700"):
        write(to_gpu(BAD), to_gpu(DATA), out)
    assert_same(to_host(out), expected)
    write(to_gpu(GOOD), to_gpu(DATA), out)
    write(GOOD, DATA, expected)
    assert_same(to_host(out), expected)


@pytest.mark.parametrize("is_dense", [True, False])
@pytest.mark.parametrize("reduce", ["sum", "last"])
def test_a_bad_offset_writes_nothing(emulator, reduce, is_dense):
    out = to_gpu(target(2, is_dense))
    with pytest.raises(IndexError, match=r"offsets\[2\]"):
        tfo.segment_reduce(to_gpu(DATA), offsets=to_gpu(FALLING), reduce=reduce, out=out)
    assert_same(to_host(out), target(2, is_dense))


@pytest.mark.parametrize("name", ["atomic", "claimed", "by rows", "by entries"])
def test_a_scatter_is_launched_whole_before_its_wait(machine, name):
    rows, write = WRITERS[name]
    arguments = to_gpu(GOOD), to_gpu(DATA), to_gpu(target(rows, True))
    machine.log.clear()
    write(*arguments)
    verbs = [verb for verb, _, _ in machine.log]
    assert verbs.index("wait") == len(verbs) - 1 and not machine.stream(0).is_idle
