"""The backward pass of any op, from the gradient of the same name."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import cache, wraps
from typing import Any

import numpy as np
import torch

import numba_tfops.gradients as gradients
from numba_tfops._backends.repeats import repeatable
from numba_tfops._core.arrays import is_python_value
from numba_tfops._core.combiners import reduction_of
from numba_tfops._gradients.rules import needs_values
from numba_tfops._ops.indices import IndexPlan
from numba_tfops._ops.shaping import copy
from numba_tfops._ops.table import OPS
from numba_tfops._ops.values import FILLS

from .calls import Call, Slot, as_tensor, mapped
from .tracking import Tracked, Tracking

_NOT_DATA = ("indices", "segment_ids", "out")
_FACTORS = ("weights", "scale")  # which multiply an op's first argument
_IMMUTABLE = frozenset({Slot, IndexPlan, type(None), bool, int, float, str})


@cache
def _data_parameters(name: str) -> list[str]:
    op = OPS[name]
    parameters = inspect.signature(op.function).parameters
    return [x for x in parameters if x in op.arrays and x not in _NOT_DATA]


def data_of(call: Call) -> list[Any]:
    """What the op's gradient gives a result for, in order."""
    named, lists = call.named(), OPS[call.name].lists
    given = [(x, named[x]) for x in _data_parameters(call.name) if named.get(x) is not None]
    return [item for name, value in given for item in (value if name in lists else [value])]


def zeros(shape: torch.Size, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.zeros((), dtype=dtype, device=device).expand(shape)


def _shape_only(call: Call, tensors: Sequence[torch.Tensor]) -> set[str]:
    """The arguments whose values have no bearing on the gradients that will be wanted."""
    named, combiner = call.named(), OPS[call.name].combiner
    combiner = reduction_of(named["reduce"]) if "reduce" in named else combiner
    if named.get("skipna") or (combiner and needs_values(combiner)):
        return set(FILLS)
    data = _data_parameters(call.name)
    unneeded = {*data, *FILLS}
    for factor in filter(named.__contains__, _FACTORS):  # each of a product needs the other
        for one, other in (factor, data[0]), (data[0], factor):
            if type(named[one]) is Slot and tensors[named[one]].requires_grad:
                unneeded.discard(other)
    return unneeded


def worth_saving(
    call: Call, tensors: Sequence[torch.Tensor], blank: Callable[..., torch.Tensor]
) -> list[torch.Tensor]:
    """The tensors; but where only a shape matters, a `blank`.

    That keeps no memory alive, and leaves the caller free to change the tensor.
    """
    saved, named = list(tensors), call.named()
    for name in _shape_only(call, tensors) & named.keys():
        for slot in named[name] if type(named[name]) in (list, tuple) else [named[name]]:
            if type(slot) is Slot:
                saved[slot] = blank(saved[slot].shape, saved[slot].dtype, saved[slot].device)
    return saved


def frozen(call: Call, tensors: Sequence[torch.Tensor]) -> Call:
    """`call`, safe from changes to its other arrays, which autograd does not watch."""
    for name, value in call.named().items():
        if type(value) not in _IMMUTABLE and name not in ("dtype", "name"):
            keep = _blank if name in _shape_only(call, tensors) else _copied
            call = call.given(name, mapped(keep, value))
    return call


def _blank(value: Any) -> Any:
    if type(value) is np.ndarray:
        return np.broadcast_to(np.zeros((), value.dtype), value.shape)
    return _copied(value)


def _copied(value: Any) -> Any:
    if isinstance(value, dict):
        return deepcopy(value)
    is_fixed = is_python_value(value) or isinstance(value, np.generic | IndexPlan)
    return value if is_fixed else copy(value)


def gradients_of(
    call: Call, dy: torch.Tensor, tensors: Sequence[torch.Tensor], wanted: Sequence[bool]
) -> list[torch.Tensor | None]:
    """For each of the call's tensors. With grad enabled, autograd records how they are made."""
    data = data_of(call)
    vjp = _vjp(call.name, any(type(x) is Slot and wanted[x] for x in data[1:]))
    _, args, kwargs = call.on(tensors)
    dy = dy.conj() if dy.is_complex() else dy  # PyTorch conjugates the derivative
    upstream = Tracked(dy, Tracking(dy.device)) if torch.is_grad_enabled() else dy
    found = vjp(upstream, *args, **{x: value for x, value in kwargs.items() if x != "out"})
    results: list[torch.Tensor | None] = [None] * len(tensors)
    for slot, gradient in zip(data, found if type(found) is tuple else [found], strict=False):
        if type(slot) is Slot and wanted[slot]:
            results[slot] = _like(as_tensor(gradient), tensors[slot])
    return results


def _like(gradient: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    if gradient.is_complex():
        gradient = gradient.conj_physical() if tensor.is_complex() else gradient.real
    return gradient.to(tensor.device, tensor.dtype)


@cache
def _vjp(name: str, all_wanted: bool) -> Callable[..., Any]:
    """It repeats as quickly as an op does."""
    function = getattr(gradients, f"{name}_vjp")
    lazy: Callable[..., Iterator[Any]] | None = getattr(function, "__wrapped__", None)
    if lazy and not all_wanted:
        function = wraps(function)(lambda *args, **kwargs: next(lazy(*args, **kwargs)))
    upstream = next(iter(inspect.signature(function).parameters))
    return repeatable(function, OPS[name].arrays - {"out"} | {upstream})
