"""A call of an op, apart from its tensors."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from numba_tfops._backends.repeats import Args, Kwargs
from numba_tfops._backends.torch import MAKER
from numba_tfops._core.dtypes import native
from numba_tfops._core.types import ArrayLike
from numba_tfops._ops.entries import Function, op_function
from numba_tfops._ops.table import Op

_NESTED = (list, tuple)


class Slot(int):
    """Stands for the tensor of this number."""


def mapped(change: Callable[[ArrayLike], ArrayLike], value: ArrayLike) -> ArrayLike:
    """`change` of everything within lists and tuples."""
    if type(value) in _NESTED:
        return type(value)([mapped(change, item) for item in value])
    return change(value)


def as_tensor(array: ArrayLike) -> torch.Tensor:
    if isinstance(array, torch.Tensor):
        return array
    return MAKER.deliver(np.require(array, native(array.dtype), ["C", "W"]))


@cache
def unobserved(op: Op) -> Function:
    """The op, for arguments that PyTorch has seen already, or need not see."""
    return op_function(op)


class Call(NamedTuple):
    op: Op
    args: Args
    kwargs: Kwargs

    def changed(self, change: Callable[[ArrayLike], ArrayLike]) -> "Call":
        args = [mapped(change, x) if type(x) in _NESTED else change(x) for x in self.args]
        kwargs = {
            name: mapped(change, x) if type(x) in _NESTED else change(x)
            for name, x in self.kwargs.items()
        }
        return Call(self.op, tuple(args), kwargs)

    def apart(self) -> tuple["Call", list[torch.Tensor]]:
        tensors: list[torch.Tensor] = []

        def take(value: object) -> object:
            if not isinstance(value, torch.Tensor):
                return value
            tensors.append(value)
            return Slot(len(tensors) - 1)

        return self.changed(take), tensors

    def on(self, tensors: Sequence[torch.Tensor]) -> "Call":
        """The inverse of `apart`."""
        return self.changed(lambda value: tensors[value] if type(value) is Slot else value)

    def named(self) -> Kwargs:
        return self.op.roles.named(self.args, self.kwargs)

    def data(self) -> list[object]:
        """What the op's gradient gives a result for, in order."""
        named = self.named()
        given = [named[name] for name in self.op.data if named.get(name) is not None]
        return list(given[0]) if self.op.is_variadic and given else given

    def slots(self) -> list[tuple[str, Slot]]:
        """Each with the name of its argument."""
        found: list[tuple[str, ArrayLike]] = []
        for name, value in self.named().items():
            mapped(lambda item: found.append((name, item)), value)  # noqa: B023
        return [pair for pair in found if type(pair[1]) is Slot]

    def given(self, name: str, value: object) -> "Call":
        """With another value for an argument that it has."""
        if name in self.kwargs:
            return self._replace(kwargs=self.kwargs | {name: value})
        at = self.op.roles.positional.index(name)
        return self._replace(args=(*self.args[:at], value, *self.args[at + 1 :]))

    def target(self) -> str | None:
        """The argument that it writes to."""
        return self.op.target or (None if self.kwargs.get("out") is None else "out")

    def run(self) -> torch.Tensor:
        return as_tensor(unobserved(self.op)(*self.args, **self.kwargs))
