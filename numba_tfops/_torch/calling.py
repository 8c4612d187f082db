"""The calls that autograd or the dispatcher must see."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch

from numba_tfops._backends.requests import Sort
from numba_tfops._backends.torch import NO_REVERSED_VIEW, is_dispatched
from numba_tfops._core.caches import CACHE_SIZE
from numba_tfops._core.slices import Masks, plan_slice
from numba_tfops._core.tensors import has_own_dispatch, is_tracing, requires_grad
from numba_tfops._ops.slicing import may_share
from numba_tfops._ops.table import OPS

from .backward import data_of, frozen, gradients_of, worth_saving, zeros
from .calls import Call, Slot

# By op, once `numba_tfops.torch` is imported: what gives the value of a call, by its operator.
OPERATORS: dict[str, Callable[[Call], torch.Tensor]] = {}
_zeros = lru_cache(CACHE_SIZE)(zeros)


def call_op(
    op: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], dispatched: bool = False
) -> Any:
    name = op.__name__
    if name not in OPS:  # a gradient, on a device that autograd records
        return op(*args, **kwargs)
    call = Call(name, args, kwargs)
    if (proxy := _first_proxy((*args, *kwargs.values()))) is not None:
        return proxy.tracer.create_proxy("call_function", OPS[name].public, args, kwargs)
    if OPS[name].family is Sort and not is_tracing(torch):
        call = call.changed(_unwrapped)
        return op(*call.args, **call.kwargs)
    for parameter in OPS[name].lists:  # a tensor stands for its rows
        if isinstance(value := call.named().get(parameter), torch.Tensor):
            call = call.given(parameter, list(value))
    if "copy" in kwargs and may_share(kwargs["copy"], kwargs.get("out")):
        if kwargs["copy"] is not None:
            return _view(**call.named())
        call = call.given("copy", True)
    (slotted, tensors), target = call.apart(), call.target()
    dispatched = dispatched or is_dispatched(tensors)
    if dispatched and name not in OPERATORS:
        return op(*args, **kwargs)  # which says why, if it cannot read them
    if torch.is_grad_enabled():
        _check_differentiable(slotted, tensors, [] if target else data_of(slotted))
    if not dispatched:
        return _Differentiated.apply(slotted, *tensors)
    result = OPERATORS[name](call)
    return result if target is None else call.named()[target].copy_(result)


def _first_proxy(values: Sequence[Any]) -> torch.fx.Proxy | None:
    """What stands for a tensor or a size under `torch.fx.symbolic_trace`."""
    items = (x for value in values for x in (value if type(value) in (list, tuple) else [value]))
    return next((item for item in items if isinstance(item, torch.fx.Proxy)), None)


def _unwrapped(value: Any) -> Any:
    """A plain tensor for one that only wraps its elements, such as PyTorch Geometric's `Index`."""
    if isinstance(value, torch.Tensor) and has_own_dispatch(type(value)):
        plain = torch.empty(value.shape, dtype=value.dtype)
        plain.copy_(value)
        return plain
    return value


def _check_differentiable(call: Call, tensors: list[torch.Tensor], data: list[Any]) -> None:
    allowed = {slot for slot in data if type(slot) is Slot}
    for slot, tensor in enumerate(tensors):
        if tensor.requires_grad and slot not in allowed:
            raise requires_grad(next(x for x, at in call.slots() if at == slot))


def _view(input_: torch.Tensor, begin: Any, end: Any, strides: Any = None, **options: Any) -> Any:
    """PyTorch's own, so that it knows what the result shares."""
    masks = tuple(options.get(name, 0) for name in Masks._fields)
    subscript = plan_slice(tuple(map(int, input_.shape)), begin, end, strides, masks).subscript
    if any(isinstance(item, slice) and item.step < 0 for item in subscript):
        raise ValueError(NO_REVERSED_VIEW)
    return input_[subscript]


class _Differentiated(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, call: Call, *tensors: torch.Tensor) -> torch.Tensor:
        result = call.on(tensors).run()
        context.call = frozen(call, tensors)
        context.save_for_backward(*worth_saving(call, tensors, _zeros))
        return result

    @staticmethod
    def backward(context: Any, dy: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        wanted = context.needs_input_grad[1:]
        return None, *gradients_of(context.call, dy, context.saved_tensors, wanted)
