"""Applying indexed updates to an array: in place, or onto a copy. Seven ops share each form."""

from typing import Any, Protocol

from numba_tfops._backends.device import Device
from numba_tfops._backends.dispatch import select
from numba_tfops._backends.requests import Scatter
from numba_tfops._core.combiners import COMBINERS, Combiner
from numba_tfops._core.indexing import (
    Policy,
    PolicyName,
    ambiguous_indices,
    check_scatter,
    policy_of,
)
from numba_tfops._core.types import A, ArrayLike, Shape, T

from .indices import read_indices, refuse_if_numpy_differs
from .table import op
from .values import locks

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


class InPlaceScatter(Protocol):
    def __call__(
        self,
        ref: A,
        indices: ArrayLike,
        updates: ArrayLike,
        *,
        use_locking: bool = False,
        bad_indices_policy: PolicyName = "error",
        wrap_negative: bool = False,
        deterministic: bool = True,
        name: str | None = None,
    ) -> A: ...


class CopyingScatter(Protocol):
    def __call__(
        self,
        tensor: A,
        indices: ArrayLike,
        updates: ArrayLike,
        *,
        out: A | None = None,
        bad_indices_policy: PolicyName = "error",
        wrap_negative: bool = False,
        deterministic: bool = True,
        name: str | None = None,
    ) -> A: ...


def read_scatter(
    device: Device[T],
    combiner: Combiner,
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
    return Scatter(combiner, shape, tuples, updates, deterministic=deterministic)


def read_scatter_onto(
    device: Device[T],
    combiner: Combiner,
    base: T,
    name: str,
    indices: ArrayLike,
    updates: ArrayLike,
    policy: Policy,
    deterministic: bool,
) -> Scatter[T]:
    """A scatter onto `base`, the argument `name`."""
    combiner.check_defined(base.dtype, name)
    values = device.read_as(updates, base.dtype, "updates")
    request = read_scatter(
        device, combiner, base.shape, name, indices, values, policy, deterministic
    )
    request.base = base
    return request


def _in_place(combiner: Combiner) -> InPlaceScatter:
    def scatter(
        ref: A,
        indices: ArrayLike,
        updates: ArrayLike,
        *,
        use_locking: bool = False,
        bad_indices_policy: PolicyName = "error",
        wrap_negative: bool = False,
        deterministic: bool = True,
        name: str | None = None,
    ) -> A:
        device, policy = select(ref, updates, indices), policy_of(bad_indices_policy, wrap_negative)
        target = device.writable(ref, "ref")
        # Reading is under the lock too, since the updates may be a view of a locked array.
        lock, turn = locks(device, use_locking)
        with lock, turn:
            given = indices, updates, policy, deterministic
            device.run(read_scatter_onto(device, combiner, target, "ref", *given), target)
        return device.deliver(target, ref)

    return _published(scatter, "", combiner, "`ref`", "Works in place and returns `ref`.")


def _copying(combiner: Combiner) -> CopyingScatter:
    def scatter(
        tensor: A,
        indices: ArrayLike,
        updates: ArrayLike,
        *,
        out: A | None = None,
        bad_indices_policy: PolicyName = "error",
        wrap_negative: bool = False,
        deterministic: bool = True,
        name: str | None = None,
    ) -> A:
        device = select(tensor, updates, indices, out)
        base, policy = device.read(tensor, "tensor"), policy_of(bad_indices_policy, wrap_negative)
        given = indices, updates, policy, deterministic
        return device.result(read_scatter_onto(device, combiner, base, "tensor", *given), out)

    return _published(scatter, "tensor_", combiner, "`tensor`", "Returns a changed copy.")


def _published(function: Any, prefix: str, combiner: Combiner, target: str, returns: str) -> Any:
    name = function.__name__ = function.__qualname__ = f"{prefix}scatter_nd_{combiner.name}"
    summary, result = _DESCRIPTIONS[combiner.name]
    function.__doc__ = _DOCSTRING.format(
        summary=summary.format(target), returns=returns, name=name, result=result
    )
    return op(Scatter, combiner)(function)


scatter_nd_update = _in_place(COMBINERS["update"])
scatter_nd_add = _in_place(COMBINERS["add"])
scatter_nd_sub = _in_place(COMBINERS["sub"])
scatter_nd_mul = _in_place(COMBINERS["mul"])
scatter_nd_div = _in_place(COMBINERS["div"])
scatter_nd_min = _in_place(COMBINERS["min"])
scatter_nd_max = _in_place(COMBINERS["max"])

tensor_scatter_nd_update = _copying(COMBINERS["update"])
tensor_scatter_nd_add = _copying(COMBINERS["add"])
tensor_scatter_nd_sub = _copying(COMBINERS["sub"])
tensor_scatter_nd_mul = _copying(COMBINERS["mul"])
tensor_scatter_nd_div = _copying(COMBINERS["div"])
tensor_scatter_nd_min = _copying(COMBINERS["min"])
tensor_scatter_nd_max = _copying(COMBINERS["max"])
