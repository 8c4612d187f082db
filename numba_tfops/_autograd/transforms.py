"""Forward mode, `torch.func` and batched gradients, for any function that autograd can follow.

Each transform of such a function is another such function, so they nest to any depth.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress

import torch
from torch import Tensor
from torch._functorch.autograd_function import VmapInfo
from torch.autograd.function import FunctionCtx

Tensors = tuple[Tensor, ...]
Plain = Callable[..., Tensors]  # of tensors that no transform has wrapped
LEGACY_LEVELS = 64  # how deep PyTorch's older `vmap` can be nested


def _is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _leaves(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The same, as separate nodes that a gradient can be taken by."""
    keeps_graph = torch.is_grad_enabled()
    return [
        x.view_as(x)
        if keeps_graph and x.requires_grad
        else x.detach().requires_grad_(_is_inexact(x))
        for x in tensors
    ]


def _gradients(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], dys: Sequence[Tensor], again: bool
) -> Tensors:
    """Zeros for an input that makes no difference."""
    pairs = [(y, dy) for y, dy in zip(outputs, dys, strict=True) if y.requires_grad]
    wanted = [x for x in inputs if x.requires_grad]
    found: Sequence[Tensor | None] = [None] * len(wanted)
    if pairs and wanted:
        ys, upstream = zip(*pairs, strict=True)
        found = torch.autograd.grad(ys, wanted, upstream, create_graph=again, allow_unused=True)
    each = iter(found)
    listed = [next(each) if x.requires_grad else None for x in inputs]
    return tuple(
        torch.zeros_like(x) if own is None else own for x, own in zip(inputs, listed, strict=True)
    )


def pullback(function: Plain, count: int, *tensors: Tensor) -> Tensors:
    """From `count` inputs and then the outputs' gradients, each input's gradient."""
    inputs, again = _leaves(tensors[:count]), torch.is_grad_enabled()
    with torch.enable_grad():
        return _gradients(function(*inputs), inputs, tensors[count:], again)


def _pushforward(function: Plain, count: int, *tensors: Tensor) -> Tensors:
    """From the inputs and then their tangents, the outputs'. It is the pullback's own pullback."""
    inputs, again = _leaves(tensors[:count]), torch.is_grad_enabled()
    with torch.enable_grad():
        outputs = function(*inputs)
        dys = [torch.zeros_like(y, requires_grad=_is_inexact(y)) for y in outputs]
        return _gradients(_gradients(outputs, inputs, dys, True), dys, tensors[count:], again)


class Transformable(torch.autograd.Function):
    """`apply(function, *tensors)` is `function(*tensors)`, under any transforms."""

    @staticmethod
    def forward(function: Plain, *tensors: Tensor) -> Tensors:
        return tuple(
            x.clone() if any(x is y for y in tensors) or x._is_view() else x
            for x in function(*tensors)
        )

    @staticmethod
    def setup_context(
        context: FunctionCtx, inputs: tuple[Plain, *Tensors], outputs: Tensors
    ) -> None:
        context.function, *tensors = inputs
        context.save_for_backward(*tensors)
        context.save_for_forward(*tensors)
        context.inexact = list(map(_is_inexact, outputs))
        context.mark_non_differentiable(*(y for y in outputs if not _is_inexact(y)))

    @staticmethod
    def backward(context: FunctionCtx, *dys: Tensor) -> tuple[Tensor | None, ...]:
        inputs = context.saved_tensors
        found = transformed(partial(pullback, context.function, len(inputs)), *inputs, *dys)
        return None, *(
            x if wanted else None
            for x, wanted in zip(found, context.needs_input_grad[1:], strict=True)
        )

    @staticmethod
    def jvp(context: FunctionCtx, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        inputs = context.saved_tensors
        given = [
            torch.zeros_like(x) if t is None else t for x, t in zip(inputs, tangents, strict=True)
        ]
        found = transformed(partial(_pushforward, context.function, len(inputs)), *inputs, *given)
        return tuple(
            t if is_inexact else None for t, is_inexact in zip(found, context.inexact, strict=True)
        )

    @staticmethod
    def vmap(
        info: VmapInfo, axes: tuple[int | None, ...], function: Plain, *tensors: Tensor
    ) -> tuple[Tensors, int]:
        return one_by_one(partial(transformed, function), tensors, axes[1:], info.batch_size), 0


def one_by_one(
    function: Plain, tensors: Sequence[Tensor], axes: Sequence[int | None], size: int
) -> Tensors:
    """Call `function` on each of a batch's `size` members, and stack the results.

    `axes` gives each tensor's batch axis, or None if all members share the tensor. An empty batch
    gets its results' shapes from one member of zeros: the sum over its empty axis.
    """

    def members(x: Tensor, axis: int | None) -> Tensors:
        if axis is None:
            return (x,) * max(size, 1)
        return x.unbind(axis) if size else (x.sum(axis, dtype=x.dtype),)

    each = map(function, *map(members, tensors, axes))
    return tuple(torch.stack(results)[:size] for results in zip(*each, strict=True))


def _innermost_level(x: Tensor) -> int:
    """The deepest of the older `vmap`s that batch `x`.

    PyTorch counts their nesting for each thread, and runs a GPU's backward pass on another one, so
    only the tensor can tell. A level that it lacks comes out as a new axis of the given length, 0.
    """
    levels = range(LEGACY_LEVELS - 1, 0, -1)
    return next(level for level in levels if len(torch._remove_batch_dim(x, level, 0, 0)))


def transformed(function: Plain, *tensors: Tensor) -> Tensors:
    is_batched = list(map(torch._C._functorch.is_legacy_batchedtensor, tensors))
    if not any(is_batched):
        return Transformable.apply(function, *tensors)
    # `is_grads_batched` uses an older `vmap`, which asks no function for a rule.
    level = max(map(_innermost_level, compress(tensors, is_batched)))
    pairs = zip(tensors, is_batched, strict=True)
    opened = [torch._remove_batch_dim(x, level, 1, 0) if batched else x for x, batched in pairs]
    axes = [0 if batched else None for batched in is_batched]
    size = len(opened[is_batched.index(True)])
    results = one_by_one(partial(transformed, function), opened, axes, size)
    return tuple(torch._add_batch_dim(result, 0, level) for result in results)
