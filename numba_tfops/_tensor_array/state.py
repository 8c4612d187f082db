"""A TensorArray's size, element shape and slots, and the checks on reading and writing them."""

from collections.abc import Collection, Iterable, Sequence
from itertools import count

import numpy as np

from numba_tfops._backends.cpu.device import Host
from numba_tfops._backends.strided import StridedDevice
from numba_tfops._core.arguments import check_allocatable, show
from numba_tfops._core.types import ArrayLike, Shape, Strided

from .arguments import MAX_SIZE, PartialShape, device_of, fits, full_shape
from .stores import Loose, Store, new_store


class State:
    """The slots of one open TensorArray."""

    def __init__(
        self, dtype: np.dtype, size: int, dynamic: bool, infer: bool, pattern: PartialShape | None
    ) -> None:
        self.dtype = dtype
        self.size = size
        self.limit = MAX_SIZE if dynamic else size  # the first index that cannot be written
        self.infer = infer  # whether the first write fixes the shape of all elements
        self.pattern = pattern  # what is known of the elements' shape
        self.store: Store = Loose(dtype)  # replaced at the first write, which settles the shape
        self.cleared: set[int] = set()
        # A tiny array of the kind first written. Unlike a device, it can be copied and pickled.
        self.sample: ArrayLike | None = None
        # The shape that an ndarray needs for the fast path of `write`. None turns that path off.
        self.host_shape: Shape | None = None

    @property
    def element(self) -> Shape | None:
        """The shape of every element, if that is known, else None."""
        return full_shape(self.pattern)

    def device(self) -> StridedDevice[Strided]:
        return device_of("the array", self.sample)

    def accept(self, value: ArrayLike) -> tuple[StridedDevice[Strided], Strided]:
        """`value` on this array's device, ready to be copied as its dtype."""
        device = device_of("value", self.sample, value)
        if self.sample is not None and isinstance(self.device(), Host) != isinstance(device, Host):
            raise ValueError(
                f"value is a {type(value).__name__} on a GPU, but this TensorArray is on the host, "
                "where its first value was"
            )
        return device, device.read_to_copy(value, self.dtype, "value")

    def store_for(self, shapes: Iterable[Shape]) -> tuple[Store, PartialShape | None]:
        """Check the shapes of new elements. Returns the store for them, and the new `pattern`."""
        pattern = self.pattern
        for shape in shapes:
            if not fits(shape, pattern):
                hint = "; pass infer_shape=False to let shapes differ" if self.infer else ""
                raise ValueError(
                    f"value gives an element of shape {shape}, but element_shape is {pattern}{hint}"
                )
            pattern = shape if self.infer else pattern
        if self.sample is not None:
            return self.store, pattern
        return new_store(self.dtype, full_shape(pattern), self.size), pattern

    def record(
        self,
        device: StridedDevice[Strided],
        store: Store,
        pattern: PartialShape | None,
        indices: Collection[int],
    ) -> None:
        """Note that `store` has taken elements at `indices`."""
        if self.sample is None:
            self.sample = device.deliver(device.empty((1,), np.dtype(np.uint8)))
        self.store, self.pattern = store, pattern
        self.size = max(self.size, max(indices, default=-1) + 1)
        self.cleared.difference_update(indices)
        if isinstance(device, Host):
            self.host_shape = self.element

    def check_writable(self, indices: Sequence[int], name: str) -> None:
        self._check_range(indices, self.limit, name, self.limit < MAX_SIZE)

    def check_readable(self, indices: Sequence[int], name: str) -> None:
        self._check_range(indices, self.size, name, False)
        for index in indices:
            if index in self.cleared or index not in self.store.slots:
                self._check_zeros(index)

    def check_all_readable(self) -> None:
        """`check_readable` for every index, in a time that does not depend on the size."""
        slots = self.store.slots
        if self.cleared:
            self._check_zeros(min(self.cleared))
        if len(slots) < self.size:
            self._check_zeros(next(index for index in count() if index not in slots))

    def joined_shape(self, indices: Sequence[int], op: str, free_axes: int = 0) -> Shape:
        """The shape that the elements at `indices` share, in all but their first `free_axes`."""
        if self.element is not None:
            return self.element
        if not indices:
            return (0,) * free_axes if self.pattern is None else tuple(s or 0 for s in self.pattern)
        first = self.store.shape_at(indices[0])
        for index in indices:
            shape = self.store.shape_at(index)
            if len(shape) != len(first) or shape[free_axes:] != first[free_axes:]:
                raise ValueError(
                    f"{op} cannot join element {indices[0]} of shape {first} "
                    f"and element {index} of shape {shape}"
                )
        return first

    def stacked(
        self, rows: int, places: Sequence[int], indices: Sequence[int], op: str
    ) -> ArrayLike:
        """`rows` elements: those at `indices` in the rows `places`, and zeros in the others."""
        shape = (rows, *self.joined_shape(indices, op))
        check_allocatable(shape, self.dtype.itemsize)
        device = self.device()
        return device.deliver(self.store.stack(device, shape, places, indices))

    def _check_range(self, indices: Sequence[int], limit: int, name: str, may_grow: bool) -> None:
        for position, index in enumerate(indices):
            if not 0 <= index < limit:
                hint = "; pass dynamic_size=True to let it grow" if may_grow and index >= 0 else ""
                raise IndexError(
                    f"{name.format(position)} = {show(index)} is out of range "
                    f"for a TensorArray of size {self.size}{hint}"
                )

    def _check_zeros(self, index: int) -> None:
        """Check that the empty slot at `index` may be read as zeros."""
        if index in self.cleared:
            raise ValueError(
                f"element {index} was cleared by an earlier read; "
                "pass clear_after_read=False to read it again"
            )
        if self.element is None:
            raise ValueError(
                f"element {index} was never written, and cannot be read as zeros "
                f"since element_shape is {self.pattern}"
            )
