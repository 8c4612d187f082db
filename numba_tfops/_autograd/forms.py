"""Any call as what one schema takes: its tensors, its symbolic integers, and the rest as JSON."""

import json
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np
import torch

from numba_tfops._backends.recording import Json
from numba_tfops._core.arrays import as_array
from numba_tfops._core.caches import CACHE_SIZE
from numba_tfops._core.dtypes import dtype_of
from numba_tfops._core.indexing import PolicyName
from numba_tfops._core.types import ArrayLike, Shape
from numba_tfops._ops.indices import PLANS, IndexPlan
from numba_tfops._ops.table import OPS

from .calls import Call, Slot, as_tensor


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
    indices = torch.from_numpy(value._indices)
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
