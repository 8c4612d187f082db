"""Autograd for the usual call, whose arguments are just tensors, plans and plain options.

What `function` works out for each call then follows from the arguments' types, and is kept.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from numba_tfops._backends.repeats import Args, Kwargs
from numba_tfops._backends.torch import is_dispatched
from numba_tfops._core.caches import lasting_cache
from numba_tfops._core.tensors import is_transformed, may_have_tangents
from numba_tfops._core.types import ArrayLike
from numba_tfops._ops.entries import Function
from numba_tfops._ops.indices import IndexPlan
from numba_tfops._ops.table import Op

from .calls import Call, Slot, unobserved
from .function import (
    blank,
    check_differentiable,
    gradient_of_op,
    gradients_of,
    named_after,
    shape_only,
)

_TENSORS = frozenset({Tensor, torch.nn.Parameter})
_FLAT = _TENSORS | {IndexPlan, type(None), bool, int, float, str, torch.dtype}


class _Form(NamedTuple):
    """A *place* counts the positional arguments, and then those with keywords."""

    op: Op
    positional: int
    keywords: tuple[str, ...]
    tensors: tuple[int, ...]  # their places
    saved: tuple[bool, ...]  # for each, whether the gradients need its values
    data: tuple[int | None, ...]  # the place of each gradient in turn, if it is wanted
    forward: Function
    backward: Function
    apply: Function  # what `Function.apply` ends in, after checks that `differentiate` makes

    def split(self, values: list[ArrayLike] | Args) -> tuple[Args, Kwargs]:
        named = zip(self.keywords, values[self.positional :], strict=True)
        return tuple(values[: self.positional]), dict(named)


_forms = lasting_cache()


def differentiate(op: Op, args: Args, kwargs: Kwargs) -> Tensor | None:
    """The result, recorded for autograd; or None unless it is such a call."""
    values = *args, *kwargs.values()
    kinds = tuple(map(type, values))
    if not _FLAT.issuperset(kinds) or not torch.is_grad_enabled() or may_have_tangents(torch):
        return None
    tensors = [value for value in values if type(value) in _TENSORS]
    wanted = [tensor.requires_grad for tensor in tensors]
    if True not in wanted or is_dispatched(tensors) or torch._C._are_functorch_transforms_active():
        return None
    key = op, kinds, kwargs.get("reduce"), kwargs.get("skipna"), *kwargs, *wanted
    form = _forms.get(key) or _forms.keep(key, _form_of(Call(op, args, kwargs)))
    return form.apply(form, *values) if form.data else None


def _form_of(whole: Call) -> _Form:
    """It has no `data` if the call needs the general route."""
    (call, tensors), op = whole.apart(), whole.op
    values = *call.args, *call.kwargs.values()
    places, data = [at for at, x in enumerate(values) if type(x) is Slot], []
    names = [*op.roles.positional[: len(call.args)], *call.kwargs]
    is_usual = op.gradient and not (op.is_variadic or call.target() or "copy" in call.kwargs)
    unneeded: set[str] = set()
    if is_usual and len(names) == len(values) and type(call.named().get(op.data[0])) is Slot:
        check_differentiable(call, tensors, call.data())
        unneeded = shape_only(call, tensors)
        data = [
            places[x] if type(x) is Slot and tensors[x].requires_grad else None for x in call.data()
        ]
    return _Form(
        op=op,
        positional=len(call.args),
        keywords=tuple(call.kwargs),
        tensors=tuple(places),
        saved=tuple(names[at] not in unneeded for at in places) if data else (),
        data=tuple(data),
        forward=unobserved(op),
        apply=super(torch.autograd.Function, named_after(op, _Repeated)).apply,
        backward=gradient_of_op(op, None if any(x is not None for x in data[1:]) else 1)
        if data
        else unobserved(op),
    )


class _Repeated(torch.autograd.Function):
    @staticmethod
    def forward(context: FunctionCtx, form: _Form, *values: ArrayLike) -> Tensor:
        args, kwargs = form.split(values)
        result, kept, saved = form.forward(*args, **kwargs), list(values), []
        for place, is_saved in zip(form.tensors, form.saved, strict=True):
            tensor, kept[place] = values[place], None
            saved.append(tensor if is_saved else blank(tensor.shape, tensor.dtype, tensor.device))
        context.kept = form, kept
        context.save_for_backward(*saved)
        return result

    @staticmethod
    def backward(context: FunctionCtx, dy: Tensor) -> tuple[Tensor | None, ...]:
        form, kept = context.kept
        values, results = list(kept), [None] * len(kept)
        for place, tensor in zip(form.tensors, context.saved_tensors, strict=True):
            values[place] = tensor
        args, kwargs = form.split(values)
        if torch.is_grad_enabled() or dy.is_complex() or is_transformed(dy):
            (call, tensors), wanted = Call(form.op, args, kwargs).apart(), context.needs_input_grad
            found = gradients_of(call, dy, tensors, [wanted[1 + at] for at in form.tensors])
            places = form.tensors
        else:  # autograd itself gives each gradient its tensor's dtype
            found, places = form.backward(dy, *args, **kwargs), form.data
        for place, gradient in zip(
            places, found if isinstance(found, list | tuple) else [found], strict=False
        ):
            if place is not None:
                results[place] = gradient
        return None, *results
