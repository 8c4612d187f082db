"""Any op under autograd, by the gradient in its record."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import cache, lru_cache, partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from numba_tfops._backends.recording import FILLS
from numba_tfops._backends.repeats import Args, Kwargs
from numba_tfops._backends.requests import Sort
from numba_tfops._backends.torch import NO_REVERSED_VIEW, is_dispatched
from numba_tfops._core.arrays import is_python_value
from numba_tfops._core.caches import CACHE_SIZE
from numba_tfops._core.dtypes import FLOAT64
from numba_tfops._core.slices import Masks, plan_slice
from numba_tfops._core.tensors import (
    check_no_tangent,
    has_own_dispatch,
    has_tangent,
    is_tracing,
    is_transformed,
    requires_grad,
)
from numba_tfops._core.types import ArrayLike, Integers
from numba_tfops._ops.entries import Function, gradient_function, gradients, op_function
from numba_tfops._ops.indices import IndexPlan
from numba_tfops._ops.reducing import read_q
from numba_tfops._ops.slicing import may_share
from numba_tfops._ops.table import OPS, Op
from numba_tfops._reductions.record import reduction_of

from .calls import Call, Slot, as_tensor, encode, mapped, unobserved
from .tracking import Tracking
from .transforms import transformed

_IMMUTABLE = frozenset({Slot, IndexPlan, type(None), bool, int, float, str})
gradient_of_op = cache(gradient_function)


def zeros(shape: torch.Size, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.zeros((), dtype=dtype, device=device).expand(shape)


blank = lru_cache(CACHE_SIZE)(zeros)


def operator_of(op: Op) -> Callable[..., Tensor] | None:
    """PyTorch knows it once `numba_tfops.torch` has been imported."""
    return getattr(torch.ops.numba_tfops, op.name, None)


def call_op(
    op: Op,
    args: Args,
    kwargs: Kwargs,
    public: Function | None = None,
    dispatched: bool = False,
    known: Sequence[Tensor] = (),
) -> ArrayLike:
    """Make a call that PyTorch must see. A symbolic trace records it as one of `public`.

    `known` holds its result, if that has been computed already.
    """
    call = Call(op, args, kwargs)
    if (proxy := _first_proxy((*args, *kwargs.values()))) is not None:
        return proxy.tracer.create_proxy("call_function", public, args, kwargs)
    if isinstance(names := kwargs.get("reduce"), tuple | list) and op.name == "segment_reduce":
        return _one_by_one(call, names, dispatched)
    if op.family is Sort and not is_tracing(torch):
        call = call.changed(_unwrapped)
        return unobserved(op)(*call.args, **call.kwargs)
    if op.is_variadic and isinstance(rows := call.named().get(op.data[0]), Tensor):
        call = call.given(op.data[0], list(rows))
    if "copy" in kwargs and may_share(kwargs["copy"], kwargs.get("out")):
        if kwargs["copy"] is not None:
            return _view(**call.named())
        call = call.given("copy", True)
    (slotted, tensors), target = call.apart(), call.target()
    if not (dispatched or target) and _needs_transforming(tensors):
        return transformed(partial(_as_a_tuple, slotted), *tensors)[0]
    dispatched = dispatched or is_dispatched(tensors)
    operator = operator_of(op) if dispatched else None
    if dispatched and operator is None:
        return unobserved(op)(*args, **kwargs)  # which says why, if it cannot read them
    for tensor in tensors if target and not dispatched else ():
        check_no_tangent(tensor, f"an argument of {op.name}, which writes to {target},")
    if torch.is_grad_enabled():
        check_differentiable(slotted, tensors, [] if target else slotted.data())
    if operator is None:
        return named_after(op, _Differentiated).apply(slotted, known, *tensors)
    result = operator(*encode(call))
    return result if target is None else call.named()[target].copy_(result)


def _needs_transforming(tensors: list[Tensor]) -> bool:
    """`functionalize` knows only operators, which `vmap` alone can take too."""
    levels = torch._C._functorch.get_interpreter_stack() or ()
    if any(level.key() == torch._C._functorch.TransformType.Functionalize for level in levels):
        return False
    return bool(levels) or any(is_transformed(x) or has_tangent(torch, x) for x in tensors)


def _as_a_tuple(call: Call, *tensors: Tensor) -> tuple[Tensor]:
    """Only the data has derivatives."""
    data = {slot for slot in call.data() if type(slot) is Slot}
    op, args, kwargs = call.on(
        [x if slot in data else x.detach() for slot, x in enumerate(tensors)]
    )
    return (call_op(op, args, kwargs),)


@cache
def named_after(op: Op, function: type) -> type[torch.autograd.Function]:
    """The same function under the op's name, which the profiler and anomaly mode then show."""
    return type(function)(f"numba_tfops::{op.name}", (function,), {})


def _one_by_one(call: Call, names: Sequence[str], dispatched: bool) -> tuple[Tensor, ...]:
    """Each of a tuple of reductions is a node of its own, though eager ones share their pass."""
    reductions = list(map(reduction_of, names)) or [reduction_of(names)]
    read_q(call.kwargs.get("q"), reductions)
    if call.kwargs.get("out") is not None:
        raise ValueError(f"out cannot hold the tuple of results of reduce={names!r}")
    options = [
        {"reduce": name} if reduction.takes_q else {"reduce": name, "q": None}
        for name, reduction in zip(names, reductions, strict=True)
    ]
    tensors = call.apart()[1]
    known: list[Sequence[Tensor]] = [()] * len(names)
    if not (dispatched or is_dispatched(tensors) or _needs_transforming(tensors)):
        with torch.no_grad():
            known = [[as_tensor(x)] for x in unobserved(call.op)(*call.args, **call.kwargs)]
    pairs = zip(options, known, strict=True)
    return tuple(
        call_op(call.op, call.args, call.kwargs | own, None, dispatched, x) for own, x in pairs
    )


def _first_proxy(values: Sequence[object]) -> torch.fx.Proxy | None:
    """What stands for a tensor or a size under `torch.fx.symbolic_trace`."""
    items = (x for value in values for x in (value if isinstance(value, list | tuple) else [value]))
    return next((item for item in items if isinstance(item, torch.fx.Proxy)), None)


def _unwrapped(value: object) -> object:
    """A plain tensor for one that only wraps its elements, such as PyTorch Geometric's `Index`."""
    if isinstance(value, Tensor) and has_own_dispatch(type(value)):
        plain = torch.empty(value.shape, dtype=value.dtype)
        plain.copy_(value)
        return plain
    return value


def check_differentiable(call: Call, tensors: list[Tensor], data: list[object]) -> None:
    allowed = {slot for slot in data if type(slot) is Slot}
    for slot, tensor in enumerate(tensors):
        if tensor.requires_grad and slot not in allowed:
            raise requires_grad(next(x for x, at in call.slots() if at == slot))


def _view(
    input_: Tensor, begin: Integers, end: Integers, strides: Integers | None = None, **options: int
) -> Tensor:
    """PyTorch's own, so that it knows what the result shares."""
    masks = tuple(options.get(name, 0) for name in Masks._fields)
    subscript = plan_slice(tuple(map(int, input_.shape)), begin, end, strides, masks).subscript
    if any(isinstance(item, slice) and item.step < 0 for item in subscript):
        raise ValueError(NO_REVERSED_VIEW)
    return input_[subscript]


class _Differentiated(torch.autograd.Function):
    @staticmethod
    def forward(
        context: FunctionCtx, call: Call, known: Sequence[Tensor], *tensors: Tensor
    ) -> Tensor:
        result, unneeded = known[0] if known else call.on(tensors).run(), shape_only(call, tensors)
        context.call = _frozen(call, unneeded)
        context.save_for_backward(*worth_saving(call, tensors, unneeded, blank))
        return result

    @staticmethod
    def backward(context: FunctionCtx, dy: Tensor) -> tuple[Tensor | None, ...]:
        wanted = context.needs_input_grad[2:]
        return None, None, *gradients_of(context.call, dy, context.saved_tensors, wanted)


def shape_only(call: Call, tensors: Sequence[Tensor]) -> set[str]:
    """The arguments whose values have no bearing on the gradients that will be wanted."""
    op, named = call.op, call.named()
    reduction = reduction_of(named["reduce"]) if "reduce" in named else op.reduction
    if reduction and named.get("weights") is not None:
        reduction = reduction.variant(FLOAT64, is_weighted=True)
    if (
        op.needs_values
        or named.get("skipna")
        or (reduction and reduction.gradient_uses not in ("nothing", "counts"))
    ):
        return set(FILLS)
    unneeded = {*op.data, *FILLS}
    if op.factor is not None and op.factor in named:  # each of a product needs the other
        for one, other in (op.factor, op.data[0]), (op.data[0], op.factor):
            if type(named[one]) is Slot and tensors[named[one]].requires_grad:
                unneeded.discard(other)
    return unneeded


def worth_saving(
    call: Call, tensors: Sequence[Tensor], unneeded: set[str], make_blank: Callable[..., Tensor]
) -> list[Tensor]:
    """The tensors, but `make_blank`'s for those of the `unneeded` arguments.

    That keeps no memory alive, and leaves the caller free to change the tensor.
    """
    saved, named = list(tensors), call.named()
    for name in unneeded & named.keys():
        for slot in named[name] if type(named[name]) in (list, tuple) else [named[name]]:
            if type(slot) is Slot:
                saved[slot] = make_blank(saved[slot].shape, saved[slot].dtype, saved[slot].device)
    return saved


def _frozen(call: Call, unneeded: set[str]) -> Call:
    """`call`, safe from changes to its other arrays, which autograd does not watch."""
    for name, value in call.named().items():
        if type(value) not in _IMMUTABLE and name not in ("dtype", "name"):
            call = call.given(name, mapped(_blank if name in unneeded else _copied, value))
    return call


def _blank(value: object) -> object:
    if isinstance(value, np.ndarray) and type(value) is np.ndarray:
        return np.broadcast_to(np.zeros((), value.dtype), value.shape)
    return _copied(value)


def _copied(value: object) -> object:
    if isinstance(value, dict):
        return deepcopy(value)
    is_fixed = is_python_value(value) or isinstance(value, np.generic | IndexPlan)
    return value if is_fixed else unobserved(OPS["copy"])(value)


def gradients_of(
    call: Call, dy: Tensor, tensors: Sequence[Tensor], wanted: Sequence[bool]
) -> list[Tensor | None]:
    """For each of the call's tensors. With grad enabled, autograd records how they are made."""
    if is_transformed(dy):
        each = iter(transformed(partial(wanted_gradients, call, wanted), dy, *tensors))
        return [next(each) if is_wanted else None for is_wanted in wanted]
    data, (op, args, kwargs) = call.data(), call.on(tensors)
    most = None if any(type(x) is Slot and wanted[x] for x in data[1:]) else 1
    kwargs.pop("out", None)
    dy = dy.conj() if dy.is_complex() else dy  # PyTorch conjugates the derivative
    if torch.is_grad_enabled():
        device = Tracking(dy.device, _differentiable)
        found = tuple(islice(gradients(op, device, (dy, *args), kwargs), most))
    else:
        found = gradient_of_op(op, most)(dy, *args, **kwargs)
    results: list[Tensor | None] = [None] * len(tensors)
    for slot, gradient in zip(data, found if type(found) is tuple else [found], strict=False):
        if type(slot) is Slot and wanted[slot]:
            results[slot] = _like(as_tensor(gradient), tensors[slot])
    return results


def wanted_gradients(
    call: Call, wanted: Sequence[bool], dy: Tensor, *tensors: Tensor
) -> tuple[Tensor, ...]:
    pairs = zip(gradients_of(call, dy, tensors, wanted), tensors, wanted, strict=True)
    return tuple(
        torch.zeros_like(x) if found is None else found
        for found, x, is_wanted in pairs
        if is_wanted
    )


@cache
def _differentiable(name: str) -> Function:
    return op_function(OPS[name], lambda args, kwargs: call_op(OPS[name], args, kwargs))


def _like(gradient: Tensor, tensor: Tensor) -> Tensor:
    if gradient.is_complex():
        gradient = gradient.conj_physical() if tensor.is_complex() else gradient.real
    return gradient.to(tensor.device, tensor.dtype)
