"""An operator for each op in the table, and one for all their backward passes."""

from collections.abc import Callable, Sequence
from functools import partial, wraps

import numpy as np
import torch
from torch._functorch.autograd_function import VmapInfo
from torch._library.autograd import make_autograd_impl
from torch._library.custom_ops import CustomOpDef
from torch.autograd.function import FunctionCtx
from torch.utils._pytree import tree_leaves

from numba_tfops._api import PUBLIC
from numba_tfops._autograd.calls import Call, PlanParts, decode, mapped, without_plan
from numba_tfops._autograd.function import (
    call_op,
    gradients_of,
    shape_only,
    wanted_gradients,
    worth_saving,
    zeros,
)
from numba_tfops._autograd.tracking import subscripted, torch_dtype
from numba_tfops._autograd.transforms import one_by_one, pullback
from numba_tfops._backends.requests import Sort
from numba_tfops._backends.torch import is_dispatched
from numba_tfops._core.dtypes import dtype_of
from numba_tfops._core.tensors import check_no_tangent, is_transformed, may_have_tangents
from numba_tfops._core.types import ArrayLike, Shape, Subscript
from numba_tfops._ops.table import OPS, Outline, Sketch

Tensors = list[torch.Tensor]
_ARGUMENTS = "Tensor[] tensors, SymInt[] integers, str form"  # see `calls.encode`
_LIBRARY = torch.library.Library("numba_tfops", "IMPL")


def register() -> None:
    schema = f"(Tensor dy, {_ARGUMENTS}, bool[] wanted) -> Tensor[]"
    operator = torch.library.custom_op(
        "numba_tfops::backward", _run_backward, mutates_args=(), schema=schema
    )
    operator.register_fake(_fake_backward)
    operator.register_autograd(_second_backward, setup_context=_remember_backward)
    _refuse_tangents(operator)
    for name, function in PUBLIC.items():
        if OPS[name].family is not Sort:
            _define_operator(name)
            _keep_in_graphs(function)


def _define_operator(name: str) -> None:
    schema = f"({_ARGUMENTS}) -> Tensor"
    operator = torch.library.custom_op(f"numba_tfops::{name}", _run, mutates_args=(), schema=schema)
    operator.register_fake(_fake)
    operator.register_autograd(_backward, setup_context=_remember)
    operator.register_vmap(partial(_on_batch, operator))
    _refuse_tangents(operator)


def _refuse_tangents(operator: CustomOpDef) -> None:
    """PyTorch takes the tangent of a custom operator's result for zero, and says nothing.

    The check is in the autograd kernel, which alone sees each level of nested transforms.
    """
    reverse_mode = make_autograd_impl(operator._opoverload, operator)

    def kernel(keys: torch._C.DispatchKeySet, *arguments: object) -> object:
        for argument in tree_leaves(arguments) if may_have_tangents(torch) else ():
            if isinstance(argument, torch.Tensor):
                check_no_tangent(argument, f"an argument of {operator._name}")
        return reverse_mode(keys, *arguments)

    for key in ("AutogradCPU", "AutogradCUDA"):
        _LIBRARY.impl(operator._name, kernel, key, with_keyset=True)


def _keep_in_graphs(public: Callable[..., object]) -> None:
    """Have `torch.compile` trace no more of an op than taking its plans apart."""

    @wraps(public)
    def front(*args: object, **kwargs: object) -> object:
        keywords = {name: without_plan(value) for name, value in kwargs.items()}
        return _in_graph(name, *[without_plan(value) for value in args], **keywords)

    name = public.__name__
    for function in (public, front):
        vars(function).pop("_torchdynamo_disable")
    torch.compiler.substitute_in_graph(public)(front)


@torch.compiler.allow_in_graph
def _in_graph(op: str, /, *args: object, **kwargs: object) -> object:
    return call_op(OPS[op], args, kwargs, dispatched=True)


def _run(tensors: Tensors, integers: list[int], form: str) -> torch.Tensor:
    """Operators write to nothing. The caller copies the result into any target."""
    call = decode(tensors, integers, form).on(tensors)
    if target := call.target():
        call = call.given(target, call.named()[target].clone(memory_format=torch.contiguous_format))
    with torch.no_grad():
        return call.run()


def _fake(tensors: Tensors, integers: list[int], form: str) -> torch.Tensor:
    call = decode(tensors, integers, form, plans=False).on(tensors)
    if target := call.target():
        return torch.empty_like(call.named()[target], memory_format=torch.contiguous_format)
    result = result_of(call)
    place = next((x.device for x in tensors if x.device.type != "cpu"), "cpu")
    return torch.empty(result.shape, dtype=torch_dtype(result.dtype), device=place)


def _remember(
    ctx: FunctionCtx, inputs: tuple[Tensors, list[int], str], output: torch.Tensor
) -> None:
    tensors, ctx.integers, ctx.form = inputs
    call = decode(tensors, ctx.integers, ctx.form, plans=False)
    ctx.save_for_backward(*worth_saving(call, tensors, shape_only(call, tensors), zeros))


def _backward(context: FunctionCtx, dy: torch.Tensor) -> tuple[object, ...]:
    arguments = list(context.saved_tensors), context.integers, context.form
    wanted = list(context.needs_input_grad[0])
    if is_dispatched([dy, *arguments[0]]) and not is_transformed(dy):
        found = iter(torch.ops.numba_tfops.backward(dy, *arguments, wanted))
        results = [next(found) if is_wanted else None for is_wanted in wanted]
    else:
        results = gradients_of(decode(*arguments), dy, arguments[0], wanted)
    return results, None if context.integers else [], None


def _run_backward(
    dy: torch.Tensor, tensors: Tensors, integers: list[int], form: str, wanted: list[bool]
) -> Tensors:
    with torch.no_grad():
        results = gradients_of(decode(tensors, integers, form), dy, tensors, wanted)
    return [result.contiguous() for result in results if result is not None]


def _remember_backward(ctx: FunctionCtx, inputs: tuple[ArrayLike, ...], output: Tensors) -> None:
    dy, tensors, ctx.integers, ctx.form, ctx.wanted = inputs
    ctx.save_for_backward(dy, *tensors)


def _second_backward(
    context: FunctionCtx, upstream: list[torch.Tensor | None]
) -> tuple[object, ...]:
    """For a graph that holds a backward pass, as one that computes forces does."""
    saved = context.saved_tensors
    tensors = saved[1:]
    like = (x for x, is_wanted in zip(tensors, context.wanted, strict=True) if is_wanted)
    given = [
        torch.zeros_like(x) if own is None else own for own, x in zip(upstream, like, strict=True)
    ]
    first = partial(
        wanted_gradients, decode(tensors, context.integers, context.form), context.wanted
    )
    d_dy, *found = pullback(first, len(saved), *saved, *given)
    d_tensors = [
        x if is_wanted else None
        for x, is_wanted in zip(found, context.needs_input_grad[1], strict=True)
    ]
    return d_dy, d_tensors, None if context.integers else [], None, None


def _fake_backward(
    dy: torch.Tensor, tensors: Tensors, integers: list[int], form: str, wanted: list[bool]
) -> Tensors:
    return [x.new_empty(x.shape) for x, is_wanted in zip(tensors, wanted, strict=True) if is_wanted]


def _on_batch(
    operator: CustomOpDef,
    info: VmapInfo,
    axes: Sequence[Sequence[int | None]],
    tensors: Tensors,
    *others: object,
) -> tuple[torch.Tensor, int]:
    def on_member(*member: torch.Tensor) -> tuple[torch.Tensor]:
        return (operator(list(member), *others),)

    return one_by_one(on_member, tensors, axes[0], info.batch_size)[0], 0


class _Traced(Sketch):
    def unknown_size(self) -> int:
        return torch.library.get_ctx().new_dynamic_size()

    def sliced(self, shape: Shape, subscript: Subscript) -> Shape:
        return tuple(subscripted(torch.empty(shape), subscript).shape)


def result_of(call: Call) -> Outline:
    op, bound = call.op, call.op.signature.bind(*call.args, **call.kwargs)
    bound.apply_defaults()
    named = dict(bound.arguments)
    for name in op.arrays:
        if (value := named.get(name)) is not None:
            is_list = op.is_variadic and name in op.data
            named[name] = list(map(_outline, value)) if is_list else _outline(value)
    return op.shape(_Traced(**named)) if op.shape else named[op.data[0]]


def _outline(array: ArrayLike) -> Outline:
    if isinstance(array, PlanParts):
        return _outline(array.indices)._replace(planned_size=array.shape[0])
    if isinstance(array, torch.Tensor):
        return Outline(tuple(array.shape), dtype_of(array.dtype))
    if type(array) is tuple and any(isinstance(x, torch.Tensor) for x in array):
        each = list(map(_outline, array))
        shape = *torch.broadcast_shapes(*(x.shape for x in each)), len(array)
        return Outline(shape, each[0].dtype, is_per_axis=True)
    values = np.asarray(
        mapped(lambda x: 0 if isinstance(x, torch.SymInt | torch.Tensor) else x, array)
    )
    return Outline(values.shape, values.dtype)
