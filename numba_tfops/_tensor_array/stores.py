"""Two ways to hold the elements of a TensorArray. Both cost nothing for a slot never written."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np

from numba_tfops._backends.cpu.device import HOST
from numba_tfops._backends.indices import Indices
from numba_tfops._backends.requests import Copy, Gather, Join, Region, Scatter
from numba_tfops._backends.strided import StridedDevice
from numba_tfops._core.arguments import MAX_RANK
from numba_tfops._core.indexing import IGNORE, STRICT, gather_layout, gather_nd_layout
from numba_tfops._core.types import Shape, Strided
from numba_tfops._ops.joining import read_concat
from numba_tfops._reductions import UPDATE

# Copying an element of this many bytes outweighs the call, so packing it would save nothing.
PACKED_ELEMENT_BYTES = 1 << 16
# A declared size up to this many bytes is reserved at the first write, which saves regrowing.
RESERVED_BYTES = 1 << 24


class Store(ABC):
    """Copies of the values written, by index. Values arrive on `device`, yet to be cast.

    A method that raises has changed nothing. `stack` and `concat` read a missing index as zeros.
    """

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype
        self.slots: Mapping[int, object] = {}  # has a key for each index that holds an element

    @abstractmethod
    def put(self, device: StridedDevice[Any], index: int, value: Strided) -> None:
        """Put `value` at `index`."""

    @abstractmethod
    def put_rows(
        self, device: StridedDevice[Strided], indices: Sequence[int], value: Strided
    ) -> None:
        """Put `value[i]` at `indices[i]`, in order."""

    @abstractmethod
    def put_pieces(
        self, device: StridedDevice[Strided], lengths: Sequence[int], value: Strided
    ) -> None:
        """Put consecutive ranges of `value` at 0, 1, and so on."""

    @abstractmethod
    def take(self, device: StridedDevice[Strided], index: int, remove: bool) -> Strided:
        """An element, in memory that the store will not touch again."""

    @abstractmethod
    def shape_at(self, index: int) -> Shape: ...

    @abstractmethod
    def stack(
        self,
        device: StridedDevice[Strided],
        shape: Shape,
        places: Sequence[int],
        indices: Sequence[int],
    ) -> Strided:
        """An array of `shape` whose row `places[i]` is the element at `indices[i]`."""

    @abstractmethod
    def concat(self, device: StridedDevice[Strided], size: int, element: Shape | None) -> Strided:
        """The first `size` elements, end to end. `element` is their shape, if they all have one."""

    def _copied(self, device: StridedDevice[Strided], value: Strided) -> Strided:
        return device.run(Copy(value.shape, self.dtype, (Region(value),)))


def new_store(dtype: np.dtype, element: Shape | None, size: int) -> Store:
    """The store that suits elements of one shape, or of any shape if `element` is None."""
    # In a packed buffer, a freed row would keep its Python objects alive. The buffer also needs
    # one axis more than an element has.
    if element is None or dtype.hasobject or len(element) == MAX_RANK:
        return Loose(dtype)
    if prod(element) * dtype.itemsize > PACKED_ELEMENT_BYTES:
        return Loose(dtype)
    return Packed(dtype, element, size)


class Packed(Store):
    """Small elements of one shape, as rows of one buffer, so that a bulk method is one kernel.

    Python handles Ctrl-C at function calls, so there is no call between the two statements that
    move a row between `slots` and `free`. An interrupt therefore never loses or duplicates a row.
    """

    slots: dict[int, int]  # the row of `buffer` for each index

    def __init__(self, dtype: np.dtype, element: Shape, size: int) -> None:
        super().__init__(dtype)
        self.element = element
        self.buffer: Any = None  # an ndarray or a GPU's `View`, from the first write on
        self.capacity = 0
        self.free: list[int] = []  # with the rows in `slots`, these make up the buffer's first rows
        self.reserved = size if size * prod(element) * dtype.itemsize <= RESERVED_BYTES else 0

    def put(self, device: StridedDevice[Strided], index: int, value: Strided) -> None:
        slots = self.slots
        if value.dtype != self.dtype:
            value = self._copied(device, value)
        row, reuses = slots.get(index), False
        if row is None:
            row, reuses = (self.free[-1], True) if self.free else (len(slots), False)
            if row == self.capacity:
                self._grow(device, row + 1)
        if device is HOST:  # `device.copy` would take much of the time of a small write
            self.buffer[row] = value
        else:
            device.copy(value, out=self.buffer[row, ...])
        slots[index] = row
        if reuses:
            del self.free[-1]

    def put_rows(
        self, device: StridedDevice[Strided], indices: Sequence[int], value: Strided
    ) -> None:
        if not indices:
            return
        value = value if value.dtype == self.dtype else self._copied(device, value)
        fresh = [index for index in dict.fromkeys(indices) if index not in self.slots]
        still_free = max(len(self.free) - len(fresh), 0)
        reused, top = self.free[still_free:], len(self.slots) + len(self.free)
        added = range(top, top + len(fresh) - len(reused))
        claimed = dict(zip(fresh, [*reused, *added], strict=True))
        if added.stop > self.capacity:
            self._grow(device, added.stop)
        rows = np.array([claimed[i] if i in claimed else self.slots[i] for i in indices], np.int64)
        places = Indices.of(device.read(rows, "indices"), STRICT, self.buffer.shape, "positions")
        device.run(Scatter(UPDATE, self.buffer.shape, places, value, self.buffer), self.buffer)
        self.slots |= claimed
        del self.free[still_free:]

    def put_pieces(
        self, device: StridedDevice[Strided], lengths: Sequence[int], value: Strided
    ) -> None:
        shape = (len(lengths), *self.element)
        if isinstance(value, np.ndarray):
            rows: Strided = value.reshape(shape)
        else:  # a GPU's array cannot be reshaped
            rows = _gathered(device, value, np.arange(value.shape[0]).reshape(shape[:2]))
        self.put_rows(device, range(len(lengths)), rows)

    def take(self, device: StridedDevice[Strided], index: int, remove: bool) -> Strided:
        row = self.buffer[self.slots[index], ...]
        result = row.copy() if type(row) is np.ndarray else device.copy(row)
        if remove:
            self.free += [self.slots[index]]
            del self.slots[index]
        return result

    def shape_at(self, index: int) -> Shape:
        return self.element

    def stack(
        self,
        device: StridedDevice[Strided],
        shape: Shape,
        places: Sequence[int],
        indices: Sequence[int],
    ) -> Strided:
        if not indices:
            return device.empty(shape, self.dtype, zeros=True)
        rows = np.full(shape[0], -1, np.int64)
        rows[places] = list(map(self.slots.__getitem__, indices))
        return _gathered(device, self.buffer, rows)

    def concat(self, device: StridedDevice[Strided], size: int, element: Shape | None) -> Strided:
        written = list(self.slots)
        stacked = self.stack(device, (size, *self.element), written, written)
        if isinstance(stacked, np.ndarray):
            return stacked.reshape(size * self.element[0], *self.element[1:])
        pairs = device.read(np.indices(stacked.shape[:2]).reshape(2, -1).T, "indices")
        layout = gather_nd_layout(stacked.shape, pairs.shape, 0)
        return device.run(Gather(stacked, Indices.of(pairs, STRICT, stacked.shape), layout))

    def _grow(self, device: StridedDevice[Strided], rows: int) -> None:
        capacity = max(rows, 2 * self.capacity, self.reserved)
        buffer = device.empty((capacity, *self.element), self.dtype)
        if self.capacity:
            device.copy(self.buffer, out=buffer[: self.capacity])
        self.buffer, self.capacity = buffer, capacity


class Loose(Store):
    """An array for each element, which a clearing read hands over without a copy."""

    slots: dict[int, Strided]

    def put(self, device: StridedDevice[Strided], index: int, value: Strided) -> None:
        self.slots[index] = self._copied(device, value)

    def put_rows(
        self, device: StridedDevice[Strided], indices: Sequence[int], value: Strided
    ) -> None:
        block = self._copied(device, value)
        self.slots.update({index: block[row, ...] for row, index in enumerate(indices)})

    def put_pieces(
        self, device: StridedDevice[Strided], lengths: Sequence[int], value: Strided
    ) -> None:
        block = self._copied(device, value)
        bounds = pairwise(accumulate(lengths, initial=0))
        self.slots.update({index: block[start:stop] for index, (start, stop) in enumerate(bounds)})

    def take(self, device: StridedDevice[Strided], index: int, remove: bool) -> Strided:
        if remove:
            return self.slots.pop(index)
        return device.copy(self.slots[index])

    def shape_at(self, index: int) -> Shape:
        return self.slots[index].shape

    def stack(
        self,
        device: StridedDevice[Strided],
        shape: Shape,
        places: Sequence[int],
        indices: Sequence[int],
    ) -> Strided:
        if not indices:
            return device.empty(shape, self.dtype, zeros=True)
        found = dict(zip(places, map(self.slots.__getitem__, indices), strict=True))
        return device.run(Join(shape, self._or_zeros(device, found, shape[0], shape[1:]), 0))

    def concat(self, device: StridedDevice[Strided], size: int, element: Shape | None) -> Strided:
        if element is not None and not (self.slots and element[0]):
            return device.empty((size * element[0], *element[1:]), self.dtype, zeros=True)
        arrays = self._or_zeros(device, self.slots, size, element)
        return device.run(read_concat(device, arrays, 0))

    def _or_zeros(
        self,
        device: StridedDevice[Strided],
        found: dict[int, Strided],
        count: int,
        element: Shape | None,
    ) -> list[Strided]:
        """`found[0]` to `found[count - 1]`, with zeros of shape `element` for those missing."""
        if len(found) >= count:
            return [found[at] for at in range(count)]
        assert element is not None  # or `State` would have refused to read an empty slot
        zeros = device.empty(element, self.dtype, zeros=True)
        return [found.get(at, zeros) for at in range(count)]


def _gathered(device: StridedDevice[Strided], source: Strided, rows: np.ndarray) -> Strided:
    """The `rows` of `source`, with zeros for -1."""
    layout = gather_layout(source.shape, rows.shape, 0, 0)
    places = Indices.of(device.read(rows, "indices"), IGNORE, source.shape, "positions")
    return device.run(Gather(source, places, layout))
