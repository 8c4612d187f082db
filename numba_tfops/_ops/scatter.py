"""Scatters: in place, onto a copy, or into a new array. Seven ops share each of the first two."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from numba_tfops._backends.cpu.device import HOST
from numba_tfops._backends.device import Device
from numba_tfops._backends.dispatch import in_memory
from numba_tfops._backends.requests import Copy, Scatter
from numba_tfops._core.arguments import check_allocatable, shape_of
from numba_tfops._core.dtypes import STRING_KINDS, dtype_of, native
from numba_tfops._core.indexing import (
    Policy,
    PolicyName,
    ambiguous_indices,
    check_scatter,
    policy_of,
)
from numba_tfops._core.types import A, ArrayLike, DTypeLike, Scalar, Shape, ShapeLike, Strided, T
from numba_tfops._gradients.cells import differentiate
from numba_tfops._reductions import ADD, ReductionName
from numba_tfops._reductions.record import REDUCTIONS, Reduction, reduction_of

from .indices import read_indices, refuse_if_numpy_differs
from .reducing import (
    Reducing,
    chosen_dtype,
    quantile_dtype,
    read_q,
    read_reduced,
    reduction_gradients,
    run_reduction,
    with_options,
)
from .table import InPlace, Outline, Sketch, op, sizes_of
from .values import NEEDS_MEMORY

# For the docstrings: what each op does, and what it makes of the example.
_DESCRIPTIONS = {
    "update": ("Replace the rows of {} at `indices` with `updates`; the last wins", "[3, 6, 9]"),
    "add": ("Add `updates` to the rows of {} at `indices`", "[11,  6, 15]"),
    "sub": ("Subtract `updates` from the rows of {} at `indices`", "[ 1,  6, -3]"),
    "mul": ("Multiply the rows of {} at `indices` by `updates`", "[36,  6, 54]"),
    "div": ("Divide the rows of {} at `indices` by `updates`; integers truncate", "[1, 6, 0]"),
    "min": ("Lower the rows of {} at `indices` to `updates`; NaN propagates", "[2, 6, 6]"),
    "max": ("Raise the rows of {} at `indices` to `updates`; NaN propagates", "[6, 6, 9]"),
}
_DOCSTRING = """{summary}.

    {returns} Updates that share an index are applied in order.

    >>> import numpy as np
    >>> {name}(np.array([6, 6, 6]), [[0], [2], [0]], [2, 9, 3])
    array({result})
    """


class _InPlaceReader(Protocol):
    def __call__(
        self,
        device: Device[A],
        /,
        ref: A,
        indices: ArrayLike,
        updates: ArrayLike,
        *,
        use_locking: bool = False,
        bad_indices_policy: PolicyName = "error",
        wrap_negative: bool = False,
        deterministic: bool = True,
        name: str | None = None,
    ) -> InPlace[A]: ...


class _CopyingReader(Protocol):
    def __call__(
        self,
        device: Device[A],
        /,
        tensor: A,
        indices: ArrayLike,
        updates: ArrayLike,
        *,
        out: A | None = None,
        bad_indices_policy: PolicyName = "error",
        wrap_negative: bool = False,
        deterministic: bool = True,
        name: str | None = None,
    ) -> Scatter[A]: ...


def read_scatter(
    device: Device[T],
    reduction: Reduction,
    shape: Shape,
    name: str,
    indices: ArrayLike,
    updates: T,
    policy: Policy,
    deterministic: bool,
) -> Scatter[T]:
    """A scatter of `updates` into a target of `shape`, which the argument `name` gave."""
    tuples = read_indices(device, indices, policy, shape, name, "scatter")
    positions = tuples.form == "positions"
    if positions and not updates.ndim and len(shape) > 1 and tuples.count:
        raise ambiguous_indices(tuples.count, shape)
    check_scatter(shape, tuples.shape, updates.shape, name, positions)
    refuse_if_numpy_differs(indices, shape, updates.shape)
    return Scatter(reduction, shape, tuples, updates, deterministic=deterministic)


def _read_onto(
    device: Device[T],
    reduction: Reduction,
    base: T,
    name: str,
    indices: ArrayLike,
    updates: ArrayLike,
    policy: Policy,
    deterministic: bool,
) -> Scatter[T]:
    """A scatter onto `base`, the argument `name`."""
    reduction.check_defined(base.dtype, name)
    values = device.read_as(updates, base.dtype, "updates")
    request = read_scatter(
        device, reduction, base.shape, name, indices, values, policy, deterministic
    )
    request.base = base
    return request


def _in_place(name: str) -> _InPlaceReader:
    """Declare `scatter_nd_<name>`."""
    reduction = REDUCTIONS[name]

    def scatter(
        device: Device[A],
        /,
        ref: A,
        indices: ArrayLike,
        updates: ArrayLike,
        *,
        use_locking: bool = False,
        bad_indices_policy: PolicyName = "error",
        wrap_negative: bool = False,
        deterministic: bool = True,
        name: str | None = None,
    ) -> InPlace[A]:
        policy, target = policy_of(bad_indices_policy, wrap_negative), device.writable(ref, "ref")
        given = indices, updates, policy, deterministic
        return InPlace(_read_onto(device, reduction, target, "ref", *given), target)

    _name(scatter, f"scatter_nd_{name}", "`ref`", "Works in place and returns `ref`.")
    roles = {"data": ("ref", "updates"), "indices": ("indices",), "target": "ref"}
    return op(Scatter, **roles, reduction=reduction)(scatter)


def _onto_gradients(
    device: Device[Strided], dy: Strided, request: Scatter[Strided]
) -> Iterator[Strided]:
    """What is overwritten or beaten gets zero, and values that tie share equally. A factor gets the
    product of the others, even if it is zero. Integers count as reals, with no truncation.

    >>> tensor_scatter_nd_mul_vjp([8.0, 8.0], [2.0, 2.0], [0, 0], [2.0, 4.0])
    (array([64.,  8.]), array([64., 32.]))
    """
    return differentiate(in_memory(device, NEEDS_MEMORY), request, dy)


def _copying(name: str) -> _CopyingReader:
    """Declare `tensor_scatter_nd_<name>`."""
    reduction = REDUCTIONS[name]

    def scatter(
        device: Device[A],
        /,
        tensor: A,
        indices: ArrayLike,
        updates: ArrayLike,
        *,
        out: A | None = None,
        bad_indices_policy: PolicyName = "error",
        wrap_negative: bool = False,
        deterministic: bool = True,
        name: str | None = None,
    ) -> Scatter[A]:
        base, policy = device.read(tensor, "tensor"), policy_of(bad_indices_policy, wrap_negative)
        return _read_onto(
            device, reduction, base, "tensor", indices, updates, policy, deterministic
        )

    _name(scatter, f"tensor_scatter_nd_{name}", "`tensor`", "Returns a changed copy.")
    roles = {"data": ("tensor", "updates"), "indices": ("indices",)}
    return op(Scatter, **roles, reduction=reduction, gradient=_onto_gradients)(scatter)


def _name(reader: Callable[..., object], name: str, target: str, returns: str) -> None:
    summary, result = _DESCRIPTIONS[name.rpartition("_")[2]]
    reader.__name__ = reader.__qualname__ = name
    reader.__doc__ = _DOCSTRING.format(
        summary=summary.format(target), returns=returns, name=name, result=result
    )


scatter_nd_update, tensor_scatter_nd_update = _in_place("update"), _copying("update")
scatter_nd_add, tensor_scatter_nd_add = _in_place("add"), _copying("add")
scatter_nd_sub, tensor_scatter_nd_sub = _in_place("sub"), _copying("sub")
scatter_nd_mul, tensor_scatter_nd_mul = _in_place("mul"), _copying("mul")
scatter_nd_div, tensor_scatter_nd_div = _in_place("div"), _copying("div")
scatter_nd_min, tensor_scatter_nd_min = _in_place("min"), _copying("min")
scatter_nd_max, tensor_scatter_nd_max = _in_place("max"), _copying("max")


@dataclass(slots=True)
class _Joining(Reducing[T]):
    """A sum of strings, which is as wide as it needs to be unless the caller fixes its dtype."""

    fill_value: Scalar = None
    fixes_dtype: bool = False


def _run_scatter_nd(device: Device[T], work: Reducing[T], out: ArrayLike | None) -> ArrayLike:
    if not isinstance(work, _Joining):
        return run_reduction(device, work, out)
    joined = device.join_strings(work.requests[0], work.fill_value)
    if work.fixes_dtype:
        joined = device.read_as(joined, work.dtype, "the result")
    return device.deliver(joined) if out is None else device.result(Copy.of(joined), out)


def _scatter_nd_shape(call: Sketch) -> Outline:
    nothing = np.empty(0, call.updates.dtype)
    work = scatter_nd(HOST, [], nothing, 0, reduce=call.reduce, q=call.q, dtype=call.dtype)
    return Outline((*work.shape[:-1], *sizes_of(call.shape)), work.dtype)


@op(
    Scatter,
    data=("updates",),
    indices=("indices",),
    run=_run_scatter_nd,
    shape=_scatter_nd_shape,
    gradient=reduction_gradients,
)
def scatter_nd(
    device: Device[A],
    /,
    indices: ArrayLike,
    updates: A,
    shape: ShapeLike,
    *,
    reduce: ReductionName = "add",
    q: ArrayLike | None = None,
    skipna: bool = False,
    ddof: int = 0,
    fill_value: Scalar | None = None,
    dtype: DTypeLike | None = None,
    out: A | None = None,
    bad_indices_policy: PolicyName = "error",
    wrap_negative: bool = False,
    deterministic: bool = True,
    name: str | None = None,
) -> Reducing[A]:
    """Make an array of `shape` from `updates`, reducing those that share an index, in order.

    `reduce`, `q`, `skipna` and `ddof` are as in `segment_reduce`, but integers are not widened.
    A cell that no update reaches holds `fill_value`: by default zero, but -1 for the arg forms,
    and NaT for dates. Under `skipna`, it holds what it would in `segment_reduce`.

    >>> scatter_nd([[0], [2], [0]], [1, 10, 100], [4])
    array([101,   0,  10,   0])
    >>> scatter_nd([0, 0], [-3.0, -5.0], [2], reduce="max", fill_value=9)
    array([-3.,  9.])
    """
    policy = policy_of(bad_indices_policy, wrap_negative)
    reduction, sizes = reduction_of(reduce), shape_of(shape)
    fractions, chosen = read_q(q, [reduction]), chosen_dtype(device, reduction, dtype, out)
    if chosen is None and reduction.takes_q:
        updates = device.read(updates, "updates")
        chosen = quantile_dtype(reduction, native(updates.dtype), q)
    values, widened = read_reduced(device, reduction, updates, chosen, "updates")
    request = read_scatter(
        device, reduction, sizes, "shape", indices, values, policy, deterministic
    )
    request.widened = widened
    # TensorFlow's and pandas' strings come as arrays of objects.
    if reduction is ADD and request.dtype.kind in f"{STRING_KINDS}O":
        check_allocatable(sizes, request.dtype.itemsize)
        fixes_dtype = out is not None or bool(dtype is not None and dtype_of(dtype).itemsize)
        return _Joining([request], fill_value=fill_value, fixes_dtype=fixes_dtype)
    return with_options(
        device,
        request,
        fill_value=fill_value,
        skipna=skipna,
        ddof=ddof,
        segments=False,
        q=fractions,
    )
