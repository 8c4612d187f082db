"""The `indices` argument in each of its forms, and the policies on it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from numba import types

from numba_tfops._backends.cpu.device import HOST
from numba_tfops._core.casting import misfit
from numba_tfops._core.indexing import bad_index, policy_of
from numba_tfops._core.types import Shape
from numba_tfops._ops.indices import stack_per_axis

from . import elements
from .arguments import Argument, check_fits
from .routine import Routine
from .views import View, Words
from .words import Word


@dataclass(frozen=True)
class Indices:
    """Index tuples, as if stacked into an array of shape `outer + (depth,)`."""

    code: Routine
    form: str  # "tuples" along the last axis, "positions" along axis 0, or "per axis"
    arrays: tuple[View, ...]
    outer: Words
    depth: Word
    known_depth: int | None  # where the type gives it
    mode: str
    wrap_negative: Word

    @property
    def shape(self) -> Words:
        return (*self.outer, self.depth)

    def apart(self, target: View) -> "Indices":
        return replace(self, arrays=tuple(array.apart(target) for array in self.arrays))

    def check(self, dims: Words, shape: Words) -> None:
        """Fail at the first tuple that does not index `dims`, which are among `shape`."""
        if self.mode == "ignore":
            return
        with self.tuples(dims) as (where, _, inside):
            index = self._components(where, len(dims))
            quoted = index[0] if self.form == "positions" else index
            self.code.fail_if(~inside, _bad_index, where, quoted, shape)

    @contextmanager
    def tuples(self, dims: Words) -> Iterator[tuple[list[Word], list[Word], Word]]:
        """Visit each position, with the cell that it names and whether that exists."""
        with self.code.loops(self.outer) as where:
            pairs = zip(self._components(where, len(dims)), dims, strict=True)
            cell = [self._resolved(component, size) for component, size in pairs]
            outside = (~i.below(size) for i, size in zip(cell, dims, strict=True))
            yield where, cell, ~self.code.any(outside)

    @contextmanager
    def hits(self, dims: Words) -> Iterator[tuple[list[Word], list[Word]]]:
        """Visit the tuples in bounds. Even after `check`, another thread may have changed them."""
        with self.tuples(dims) as (where, cell, inside), self.code.when(inside, likely=True):
            yield where, cell

    def _components(self, where: Sequence[Word], depth: int) -> list[Word]:
        if self.form == "tuples":
            cells = [self.arrays[0].at([*where, self.code.word(axis)]) for axis in range(depth)]
        else:
            cells = [array.broadcast(self.outer).at(where) for array in self.arrays]
        return [elements.load_word(cell.data, cell.dtype) for cell in cells]

    def _resolved(self, component: Word, size: Word) -> Word:
        if self.mode != "wrap":
            if component.unsigned:
                return component
            return (self.wrap_negative & (component < 0)).choose(component + size, component)

        def wrapped() -> list[Word]:
            if component.unsigned:
                return [component.unsigned_remainder(size)]
            remainder = component.signed_remainder(size)
            return [(remainder < 0).choose(remainder + size, remainder)]

        return self.code.unless(~component.below(size) & (size > 0), [component], wrapped)[0]


def read_indices(
    indices: Argument, policy: Argument, wrap_negative: Argument, *, positions: bool
) -> Indices:
    """With `positions`, 1-D indices are positions along axis 0, as a scatter reads them."""
    code = indices.code
    rules = policy_of(policy.literal(), False).mode, wrap_negative.flag()
    is_tuple = isinstance(indices.type, types.BaseTuple)
    if is_tuple and any(isinstance(entry, types.Array) for entry in indices.type):
        arrays = tuple(map(_integers, indices.items()))
        outer = _common_shape(code, arrays)
        if np.result_type(*(array.dtype for array in arrays)).kind == "f":  # uint64 beside a sign
            for axis, array in enumerate(arrays):
                check_fits(array, np.dtype(np.int64), f"indices[{axis}]", _index_misfit)
        depth = len(arrays)
        return Indices(code, "per axis", arrays, outer, code.word(depth), depth, *rules)
    array = _integers(indices)
    if not array.ndim:
        raise indices.refused("of rank 1 or more")
    if positions and array.ndim == 1:
        return Indices(code, "positions", (array,), array.shape, code.word(1), 1, *rules)
    known = _innermost_length(indices.type) if is_tuple else None
    return Indices(code, "tuples", (array,), array.shape[:-1], array.shape[-1], known, *rules)


def _integers(argument: Argument) -> View:
    array = argument.read()
    if array.dtype.kind not in "iu":
        raise TypeError(f"{argument.name} must be integers, got dtype {array.dtype}")
    return array


def _innermost_length(nest: types.BaseTuple) -> int:
    return _innermost_length(nest[0]) if isinstance(nest[0], types.BaseTuple) else len(nest)


def _common_shape(code: Routine, arrays: Sequence[View]) -> Words:
    shape = [code.word(1)] * max(array.ndim for array in arrays)
    clashes = []
    for array in arrays:
        for axis, size in enumerate(array.shape, len(shape) - array.ndim):
            shape[axis] = shape[axis].equals(1).choose(size, shape[axis])
            clashes.append(~(size.equals(1) | size.equals(shape[axis])))
    code.fail_if(code.any(clashes), _not_broadcastable, [array.shape for array in arrays])
    return tuple(shape)


def _not_broadcastable(shapes: Sequence[Shape]) -> None:
    stack_per_axis(HOST, tuple(np.broadcast_to(0, shape) for shape in shapes))


def _bad_index(position: Shape, index: int | Shape, shape: Shape) -> IndexError:
    return bad_index(position, index if isinstance(index, int) else list(index), shape)


def _index_misfit(low: int, high: int, dtype: np.dtype, name: str) -> IndexError:
    return IndexError(str(misfit(high, dtype, name)))
