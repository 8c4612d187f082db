"""Each library's best idiom on a GPU. `prepare` returns the function to time."""

import importlib
from functools import partial

import numpy as np

from bench.harness.data import Data
from bench.peers.with_numpy import running_total


class Peer:
    """What CuPy and PyTorch spell alike. Scatters and gathers use rows of the merged axes."""

    def send_all(self, data):
        arrays = [None if array is None else self.send(array) for array in data[:-1]]
        return Data(*arrays, terms=tuple(map(self.send, data.terms)))

    def prepare(self, work, data):
        match work.op:
            case "add_n":
                return lambda: running_total(*data.terms)
            case "strided_slice":
                return lambda: self.contiguous(data.array[work.subscript])
            case "reverse":
                return lambda: self.contiguous(self.module.flip(data.array, (work.axis,)))
            case "broadcast_to":
                return lambda: self.contiguous(self.module.broadcast_to(data.array, work.shape))
            case "gather_nd":
                flat = data.array.reshape(work.flat_shape)
                return lambda: self.take(flat, self._rows(work, data.indices))
        return partial(self._write, work, data)

    def _rows(self, work, indices):
        rows = indices[:, 0]
        for axis in range(1, work.depth):
            rows = self.times_plus(rows, work.shape[axis], indices[:, axis])
        return rows

    def _write(self, work, data):
        target = self.zeros(work.shape, data.values) if data.array is None else data.array
        if work.subscript:
            target[work.subscript] = data.values
        else:
            flat, rows = target.reshape(work.flat_shape), self._rows(work, data.indices)
            self.scatter(work.op.removeprefix("scatter_nd_"), flat, rows, data.values)
        return target


class CuPy(Peer):
    title = "CuPy"

    def __init__(self, module):
        self.module, self.send, self.contiguous = module, module.array, module.ascontiguousarray

    def fetch(self, array):
        return array if isinstance(array, np.ndarray) else array.get()

    def clone(self, array):
        return array.copy()

    def zeros(self, shape, like):
        return self.module.zeros(shape, like.dtype)

    def times_plus(self, rows, size, column):
        return rows * size + column

    def take(self, flat, rows):
        return flat.take(rows, 0)

    def scatter(self, op, flat, rows, values):
        if op == "update":
            flat[rows] = values
        else:
            (self.module.maximum if op == "max" else self.module.add).at(flat, rows, values)


class Torch(Peer):
    title = "PyTorch"

    def __init__(self, module, device="cuda"):
        self.module, self.device = module, device
        # Its deterministic mode would otherwise also fill every new tensor with NaN.
        importlib.import_module("torch.utils.deterministic").fill_uninitialized_memory = False

    def send(self, array):
        return self.module.from_numpy(array).to(self.device, copy=True)

    def fetch(self, tensor):
        return tensor.cpu().numpy()

    def clone(self, tensor):
        return tensor.clone()

    def contiguous(self, tensor):
        return tensor.contiguous()

    def zeros(self, shape, like):
        return like.new_zeros(shape)

    def times_plus(self, rows, size, column):
        return self.module.add(column, rows, alpha=size)

    def take(self, flat, rows):
        return flat.index_select(0, rows)

    def scatter(self, op, flat, rows, values):
        if op == "update":
            flat.index_copy_(0, rows.long(), values)
        elif op == "max":
            flat.scatter_reduce_(0, rows.long()[:, None].expand_as(values), values, "amax")
        else:
            flat.index_add_(0, rows, values)

    def prepare_ordered(self, work, data):
        call, choose = self.prepare(work, data), self.module.use_deterministic_algorithms

        def ordered():
            choose(True)
            try:
                return call()
            finally:
                choose(False)

        return ordered
