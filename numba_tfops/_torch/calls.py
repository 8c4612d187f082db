"""A call of an op, apart from its tensors."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from numba_tfops._backends.repeats import positional_names
from numba_tfops._backends.torch import MAKER
from numba_tfops._core.dtypes import native
from numba_tfops._ops.table import OPS

_NESTED = (list, tuple)


class Slot(int):
    """Stands for the tensor of this number."""


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """`change` of everything within lists and tuples."""
    if type(value) in _NESTED:
        return type(value)([mapped(change, item) for item in value])
    return change(value)


def as_tensor(array: Any) -> torch.Tensor:
    if isinstance(array, torch.Tensor):
        return array
    return MAKER.deliver(np.require(array, native(array.dtype), ["C", "W"]))


class Call(NamedTuple):
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def changed(self, change: Callable[[Any], Any]) -> "Call":
        args = [mapped(change, x) if type(x) in _NESTED else change(x) for x in self.args]
        kwargs = {
            name: mapped(change, x) if type(x) in _NESTED else change(x)
            for name, x in self.kwargs.items()
        }
        return Call(self.name, tuple(args), kwargs)

    def apart(self) -> tuple["Call", list[torch.Tensor]]:
        tensors: list[torch.Tensor] = []

        def take(value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                return value
            tensors.append(value)
            return Slot(len(tensors) - 1)

        return self.changed(take), tensors

    def on(self, tensors: Sequence[Any]) -> "Call":
        """The inverse of `apart`."""
        return self.changed(lambda value: tensors[value] if type(value) is Slot else value)

    def named(self) -> dict[str, Any]:
        names = positional_names(OPS[self.name].function)
        return dict(zip(names, self.args, strict=False)) | self.kwargs

    def slots(self) -> list[tuple[str, Slot]]:
        """Each with the name of its argument."""
        found: list[tuple[str, Any]] = []
        for name, value in self.named().items():
            mapped(lambda item: found.append((name, item)), value)  # noqa: B023
        return [pair for pair in found if type(pair[1]) is Slot]

    def given(self, name: str, value: Any) -> "Call":
        """With another value for an argument that it has."""
        if name in self.kwargs:
            return self._replace(kwargs=self.kwargs | {name: value})
        at = positional_names(OPS[self.name].function).index(name)
        return self._replace(args=(*self.args[:at], value, *self.args[at + 1 :]))

    def target(self) -> str | None:
        """The argument that it writes to."""
        first = positional_names(OPS[self.name].function)[0]
        if first in ("ref", "destination"):
            return first
        return None if self.kwargs.get("out") is None else "out"

    def run(self) -> torch.Tensor:
        return as_tensor(OPS[self.name].public(*self.args, **self.kwargs))
