"""The limit: a plain copy, between warm buffers, with a workload's memory traffic.

A workload must touch R cache lines of its inputs and W of its result, and a line counts once
however few of its 64 bytes are used. Copying n bytes reads n and writes n, so the limit copies

    n = 64 * (R + W) / 2

bytes. This is a yardstick, not a bound: a job that mostly reads, or mostly writes, can beat it.
"""

import math

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from bench.peers import Idioms

idioms = Idioms(f"Numba {numba.__version__}", to_numpy=None)

LINE = 64
SLICES = ("strided_slice", "strided_slice_grad", "strided_slice_assign")
OPS = (*SLICES, "reverse", "broadcast_to", "add_n", "copy")


def _dense_lines(work, shape):
    return math.ceil(math.prod(shape) * np.dtype(work.dtype).itemsize / LINE)


def _sliced_lines(work):
    per_line = LINE // np.dtype(work.dtype).itemsize
    used = np.zeros(_dense_lines(work, work.shape) * per_line, bool)
    used[: math.prod(work.shape)].reshape(work.shape)[work.subscript] = True
    return int(used.reshape(-1, per_line).any(axis=1).sum())


def bytes_to_copy(work):
    """The `n` of the formula above."""
    whole = _dense_lines(work, work.shape)
    match work.op:
        case "strided_slice" | "strided_slice_assign":
            lines = _sliced_lines(work) + _dense_lines(work, work.sliced_shape)
        case "strided_slice_grad":
            lines = _dense_lines(work, work.sliced_shape) + whole
        case "broadcast_to":
            lines = _dense_lines(work, work.source) + whole
        case "add_n":
            lines = work.terms * whole + whole
        case _:
            lines = 2 * whole
    return LINE * lines // 2


@intrinsic
def _memcpy(context, destination, source):
    def emit(context, builder, signature, arguments):
        make_array = context.make_array(signature.args[0])
        to, of = (make_array(context, builder, array) for array in arguments)
        cgutils.raw_memcpy(builder, to.data, of.data, of.nitems, of.itemsize)
        return context.get_dummy_value()

    return numba.void(destination, source), emit


@numba.njit(parallel=True)
def _threaded_loop(destination, source):
    for position in numba.prange(source.size):
        destination[position] = source[position]


@numba.njit(parallel=True)
def _threaded_memcpy(destination, source, threads):
    for thread in numba.prange(threads):
        start, stop = source.size * thread // threads, source.size * (thread + 1) // threads
        _memcpy(destination[start:stop], source[start:stop])


# Below this many elements a workload times the call itself, and memory is no limit.
MIN_ELEMENTS = 1000
moves = idioms.of(*OPS, when=lambda work: math.prod(work.shape) >= MIN_ELEMENTS)


def _buffers(work):
    words = bytes_to_copy(work) // 8
    return np.ones(words, np.int64), np.arange(words)


@moves
def threaded_loop(work, data):
    destination, source = _buffers(work)
    return lambda: _threaded_loop(destination, source)


@moves
def threaded_memcpy(work, data):
    (destination, source), threads = _buffers(work), numba.get_num_threads()
    return lambda: _threaded_memcpy(destination, source, threads)


@moves
def one_memcpy(work, data):
    """For sizes that do not repay waking the threads."""
    destination, source = _buffers(work)
    return lambda: np.copyto(destination, source)
