"""TensorFlow's TensorArray."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy import ndarray

from numba_tfops._backends.cpu.device import HOST
from numba_tfops._core.arguments import check_allocatable, flag, show
from numba_tfops._core.locks import ForkSafeLock
from numba_tfops._core.types import ArrayLike, DTypeLike

from .arguments import (
    PartialShape,
    read_dtype,
    read_element_shape,
    read_integer,
    read_size,
    read_vector,
)
from .state import State

# A lock is needed because even different slots share a buffer. All arrays use this one, since a
# lock in each array could not be pickled, nor renewed after a fork.
_GUARD = ForkSafeLock()


class TensorArray:
    """A list of arrays of one dtype, for loops that make or use one array at each step.

    Writes copy their value, change this array and return it. Results are of the kind first
    written: NumPy arrays, PyTorch tensors, or arrays on a GPU.

    >>> squares = TensorArray("int64", dynamic_size=True)
    >>> for i in range(3):
    ...     squares = squares.write(i, [i, i * i])
    >>> squares.stack()
    array([[0, 0],
           [1, 1],
           [2, 4]])
    """

    __module__ = "numba_tfops"

    def __init__(
        self,
        dtype: DTypeLike,
        size: int = 0,
        dynamic_size: bool = False,
        clear_after_read: bool = True,
        *,
        infer_shape: bool = True,
        element_shape: ArrayLike = None,
        name: str | None = None,
    ) -> None:
        self._clear_after_read = flag(clear_after_read, "clear_after_read")
        self._closed = False
        self._state = State(
            read_dtype(dtype),
            read_size(size),
            flag(dynamic_size, "dynamic_size"),
            flag(infer_shape, "infer_shape"),
            read_element_shape(element_shape),
        )

    @property
    def dtype(self) -> np.dtype:
        """The dtype of every element."""
        return self._state.dtype

    @property
    def element_shape(self) -> PartialShape | None:
        """What is known of the elements' shape, with None for a size or a rank that is not."""
        return self._state.pattern

    def size(self, name: str | None = None) -> int:
        """The number of slots, written or not."""
        return self._open().size

    def __len__(self) -> int:
        return self.size()

    def __repr__(self) -> str:
        size = "closed" if self._closed else f"size {self._state.size}"
        return f"<TensorArray: {size}, dtype {self.dtype}, element_shape {self.element_shape}>"

    def write(self, index: int, value: ArrayLike, name: str | None = None) -> Self:
        """Put a copy of `value` in the slot `index`."""
        if type(index) is not int:
            index = read_integer(index, "index")
        with _GUARD.lock:
            state = self._state
            if (
                type(value) is ndarray
                and value.shape == state.host_shape
                and value.dtype == state.dtype
                and 0 <= index < state.limit
            ):  # the fast path for nearly every write of a loop, with `State.record` inlined
                state.store.put(HOST, index, value)
                if index >= state.size:
                    state.size = index + 1
                if state.cleared:
                    state.cleared.discard(index)
                return self
            self._open().check_writable([index], "index")
            device, array = state.accept(value)
            store, pattern = state.store_for([array.shape])
            store.put(device, index, array)
            state.record(device, store, pattern, [index])
            return self

    def read(self, index: int, name: str | None = None) -> ArrayLike:
        """The element at `index`, or zeros if there is none. With `clear_after_read`, only once."""
        index = read_integer(index, "index")
        with _GUARD.lock:
            state = self._open()
            state.check_readable([index], "index")
            device = state.device()
            if index in state.store.slots:
                result = state.store.take(device, index, self._clear_after_read)
            else:
                shape = state.element
                assert shape is not None  # or `check_readable` would have raised
                check_allocatable(shape, state.dtype.itemsize)
                result = device.empty(shape, state.dtype, zeros=True)
            if self._clear_after_read:
                state.cleared.add(index)
        return device.deliver(result)

    def stack(self, name: str | None = None) -> ArrayLike:
        """All the elements, along a new first axis."""
        with _GUARD.lock:
            state = self._open()
            state.check_all_readable()
            written = list(state.store.slots)
            return state.stacked(state.size, written, written, "stack")

    def gather(self, indices: ArrayLike, name: str | None = None) -> ArrayLike:
        """The elements at `indices`, along a new first axis."""
        indices = read_vector(indices, "indices")
        with _GUARD.lock:
            state = self._open()
            state.check_readable(indices, "indices[{}]")
            places = [place for place, index in enumerate(indices) if index in state.store.slots]
            return state.stacked(len(indices), places, [indices[p] for p in places], "gather")

    def concat(self, name: str | None = None) -> ArrayLike:
        """All the elements, joined along their first axis."""
        with _GUARD.lock:
            state = self._open()
            state.check_all_readable()
            shape = state.joined_shape(list(state.store.slots), "concat", free_axes=1)
            if not shape:
                raise ValueError("concat needs elements of rank 1 or more, got shape (); use stack")
            element = state.element if state.size else shape
            check_allocatable((state.size, *(element or ())), state.dtype.itemsize)
            device = state.device()
            return device.deliver(state.store.concat(device, state.size, element))

    def unstack(self, value: ArrayLike, name: str | None = None) -> Self:
        """Write `value[i]` to the slot `i`, for each row of `value`."""
        return self._write_rows(None, value)

    def scatter(self, indices: ArrayLike, value: ArrayLike, name: str | None = None) -> Self:
        """Write `value[i]` to the slot `indices[i]`. Of rows that share an index, the last wins."""
        return self._write_rows(read_vector(indices, "indices"), value)

    def split(self, value: ArrayLike, lengths: ArrayLike, name: str | None = None) -> Self:
        """Cut `value` along its first axis, and write the piece of `lengths[i]` to the slot `i`."""
        lengths = read_vector(lengths, "lengths")
        with _GUARD.lock:
            state = self._open()
            device, array = state.accept(value)
            if not array.ndim or min(lengths, default=0) < 0 or sum(lengths) != array.shape[0]:
                raise ValueError(
                    f"lengths {show(lengths)} must not be negative, and must add up to the first "
                    f"dimension of value, which has shape {array.shape}"
                )
            state.check_writable(range(len(lengths))[-1:], "the slot of the last of lengths")
            store, pattern = state.store_for((n, *array.shape[1:]) for n in dict.fromkeys(lengths))
            store.put_pieces(device, lengths, array)
            state.record(device, store, pattern, range(len(lengths)))
        return self

    def identity(self) -> Self:
        """This array. In TensorFlow's graphs, the call carries control dependencies."""
        return self

    def close(self, name: str | None = None) -> None:
        """Release the elements. Afterwards, every other method raises."""
        with _GUARD.lock:
            self._closed = True
            self._state = State(
                self.dtype, size=0, dynamic=False, infer=False, pattern=self.element_shape
            )

    def _open(self) -> State:
        if self._closed:
            raise ValueError("this TensorArray is closed")
        return self._state

    def _write_rows(self, indices: Sequence[int] | None, value: ArrayLike) -> Self:
        with _GUARD.lock:
            state = self._open()
            device, array = state.accept(value)
            if not array.ndim:
                raise ValueError("value must have rank 1 or more, got shape ()")
            if indices is None:
                indices = range(array.shape[0])
                state.check_writable(indices[-1:], "the slot of the last row of value")
            elif len(indices) == array.shape[0]:
                state.check_writable(indices, "indices[{}]")
            else:
                raise ValueError(
                    f"value must have a row for each of {len(indices)} indices, "
                    f"got shape {array.shape}"
                )
            store, pattern = state.store_for([array.shape[1:]])
            store.put_rows(device, indices, array)
            state.record(device, store, pattern, indices)
        return self
