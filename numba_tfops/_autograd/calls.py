"""A call of an op, apart from its tensors.

For PyTorch's operators, it is encoded as what one schema takes: its tensors, its symbolic integers,
and the rest as JSON.
"""

import json
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple, cast

import numpy as np
import torch

from numba_tfops._backends.recording import Json
from numba_tfops._backends.repeats import Args, Kwargs
from numba_tfops._backends.torch import MAKER
from numba_tfops._core.arrays import as_array
from numba_tfops._core.caches import CACHE_SIZE
from numba_tfops._core.dtypes import dtype_of, native
from numba_tfops._core.indexing import PolicyName
from numba_tfops._core.types import ArrayLike, Shape
from numba_tfops._ops.entries import Function, op_function
from numba_tfops._ops.indices import PLANS, IndexPlan
from numba_tfops._ops.table import OPS, Op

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


class PlanParts(NamedTuple):
    """An index plan, in a form that a graph can hold."""

    indices: torch.Tensor
    per_axis: bool
    shape: Shape
    mode: PolicyName
    wrap_negative: bool

    def plan(self) -> IndexPlan:
        """The original while it lives in this process, and else an equal one."""
        known = PLANS.get(self.indices.data_ptr())
        if known and (known._per_axis, known.shape, *known._policy) == self[1:]:
            return known
        indices = self.indices.unbind(-1) if self.per_axis else self.indices
        return IndexPlan(indices, self.shape, self.mode, self.wrap_negative)


def without_plan(value: object) -> object:
    if not isinstance(value, IndexPlan):
        return value
    mode, wrap_negative = value._policy
    own = value._indices  # Dynamo cannot trace `as_tensor` on an ndarray
    indices = torch.from_numpy(own) if isinstance(own, np.ndarray) else as_tensor(own)
    return PlanParts(indices, value._per_axis, value._shape, cast(PolicyName, mode), wrap_negative)


def encode(call: Call) -> tuple[list[torch.Tensor], list[torch.SymInt], str]:
    tensors: list[torch.Tensor] = []
    integers: list[torch.SymInt] = []

    def form(value: object) -> Json:
        value = without_plan(value)
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, torch.SymInt):
            integers.append(value)
            return {"integer": len(integers) - 1}
        if isinstance(value, torch.SymFloat):
            return float(value)
        if isinstance(value, complex):
            return {"complex": [value.real, value.imag]}
        if isinstance(value, torch.dtype | np.dtype | type):
            return dtype_of(value).name
        if isinstance(value, dict):
            return {"dict": form(list(value.items()))}
        if isinstance(value, list | range):
            return list(map(form, value))
        if isinstance(value, tuple):
            return {"plan" if isinstance(value, PlanParts) else "tuple": form(list(value))}
        is_tensor = isinstance(value, torch.Tensor)  # autograd would miss changes to any other
        tensors.append(value if is_tensor else as_tensor(as_array(value, "an argument").copy()))
        return {"tensor": len(tensors) - 1}

    return tensors, integers, json.dumps(form([call.op.name, call.args, call.kwargs]))


_parsed = lru_cache(CACHE_SIZE)(json.loads)


def decode(tensors: list[torch.Tensor], integers: list[int], text: str, plans: bool = True) -> Call:
    """With a `Slot` for each tensor but those of plans. Without `plans`, those stay in parts."""

    def plan(parts: list[Json]) -> IndexPlan | PlanParts:
        whole = PlanParts(tensors[parts[0]], *parts[1:])
        return whole.plan() if plans else whole

    kinds: dict[str, Callable[[Json], object]] = {
        "tensor": Slot,
        "integer": integers.__getitem__,
        "plan": plan,
    }
    kinds |= {"tuple": tuple, "dict": dict, "complex": lambda parts: complex(*parts)}

    def value(form: Json) -> ArrayLike:
        if isinstance(form, dict):
            ((kind, content),) = form.items()
            return kinds[kind](value(content))
        return list(map(value, form)) if isinstance(form, list) else form

    name, args, kwargs = value(_parsed(text))
    return Call(OPS[name], args, kwargs)
