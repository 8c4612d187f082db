"""Kernels are launched before a check is waited for, and still write nothing after a fault."""

from itertools import count

import numpy as np
import pytest

import numba_tfops as tfo
from numba_tfops._backends.cuda import queue, select_gpu
from numba_tfops._backends.cuda.runtime import driver
from numba_tfops._backends.indices import Indices
from numba_tfops._backends.requests import Scatter
from numba_tfops._backends.strided import Fault
from numba_tfops._core.indexing import STRICT
from numba_tfops._reductions.record import REDUCTIONS
from tests.backends.cuda.emulator import POISON
from tests.backends.cuda.fakes import SIDE_STREAM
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


def test_no_leftover_in_memory_closes_a_gate(machine, monkeypatch):
    leftover = int(np.full(8, POISON, "u1").view("i8")[0])
    monkeypatch.setattr(queue, "_CHECK_NUMBERS", count(leftover))
    monkeypatch.setattr(driver.load().gpu(0), "_watches", [])
    out = tfo.scatter_nd_max(to_gpu(target(2, True)), to_gpu(GOOD), to_gpu(DATA))
    assert_same(to_host(out), DATA[:2])


def test_a_fault_on_another_stream_does_not_open_a_gate(machine):
    calls = [[to_gpu(x) for x in (target(2, True), BAD, DATA)] for _ in range(2)]
    for array in calls[1]:
        array.stream = SIDE_STREAM
    for arrays in calls:
        device = select_gpu(arrays)  # not the op, which waits for its stream to word the error
        out, ids, data = (device.read(array, "") for array in arrays)
        request = Scatter(
            REDUCTIONS["max"], out.shape, Indices.of(ids, STRICT, out.shape, "positions"), data, out
        )
        with pytest.raises(Fault):
            device.execute(device.as_one_call(request, out), 0, None, [out, *request.arrays])
    assert_same(to_host(calls[0][0]), target(2, True))
