"""Applying indexed updates to an array: in place, or onto a copy. Seven ops share each form."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Protocol

import numpy as np

from numba_tfops._backends.cpu import shortcuts
from numba_tfops._backends.dispatch import select
from numba_tfops._core.combiners import COMBINERS
from numba_tfops._core.indexing import policy_of
from numba_tfops._core.types import ArrayLike

from .recording import recorded
from .scatter_arguments import read_scatter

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
        ref: ArrayLike,
        indices: ArrayLike,
        updates: ArrayLike,
        *,
        use_locking: bool = False,
        bad_indices_policy: str = "error",
        wrap_negative: bool = False,
        deterministic: bool = True,
    ) -> ArrayLike: ...


class CopyingScatter(Protocol):
    def __call__(
        self,
        tensor: ArrayLike,
        indices: ArrayLike,
        updates: ArrayLike,
        *,
        out: ArrayLike | None = None,
        bad_indices_policy: str = "error",
        wrap_negative: bool = False,
        deterministic: bool = True,
    ) -> ArrayLike: ...


def _in_place(op: str) -> InPlaceScatter:
    def scatter(
        ref: ArrayLike,
        indices: ArrayLike,
        updates: ArrayLike,
        *,
        use_locking: bool = False,
        bad_indices_policy: str = "error",
        wrap_negative: bool = False,
        deterministic: bool = True,
    ) -> ArrayLike:
        policy = policy_of(bad_indices_policy, wrap_negative)
        plain = type(ref) is type(indices) is type(updates) is np.ndarray and not use_locking
        if plain and shortcuts.scatter_in_place(op, ref, indices, updates, policy):
            return ref
        device = select(ref, updates, indices)
        target = device.writable(ref, "ref")
        COMBINERS[op].check_defined(target.dtype, "ref")
        # Reading is under the lock too, since the updates may be a view of a locked array.
        with device.locked() if use_locking else _UNLOCKED:
            values = device.read_as(updates, target.dtype, "updates")
            shape = target.shape
            work = read_scatter(device, op, shape, "ref", indices, values, policy, deterministic)
            device.scatter_in_place(target, work)
        return device.deliver(target, ref)

    return _published(scatter, f"scatter_nd_{op}", op, "`ref`", "Works in place and returns `ref`.")


def _copying(op: str) -> CopyingScatter:
    def scatter(
        tensor: ArrayLike,
        indices: ArrayLike,
        updates: ArrayLike,
        *,
        out: ArrayLike | None = None,
        bad_indices_policy: str = "error",
        wrap_negative: bool = False,
        deterministic: bool = True,
    ) -> ArrayLike:
        device = select(tensor, updates, indices, out)
        source = device.read(tensor, "tensor")
        COMBINERS[op].check_defined(source.dtype, "tensor")
        policy = policy_of(bad_indices_policy, wrap_negative)
        values = device.read_as(updates, source.dtype, "updates")
        shape = source.shape
        work = read_scatter(device, op, shape, "tensor", indices, values, policy, deterministic)
        target = device.output(out, shape, source.dtype)
        return device.deliver(device.scatter_onto(source, work, target), out)

    return _published(scatter, f"tensor_scatter_nd_{op}", op, "`tensor`", "Returns a changed copy.")


def _published(function: Callable[..., Any], name: str, op: str, target: str, returns: str) -> Any:
    summary, result = _DESCRIPTIONS[op]
    function.__name__ = function.__qualname__ = name
    function.__doc__ = _DOCSTRING.format(
        summary=summary.format(target), returns=returns, name=name, result=result
    )
    return recorded(function)


_UNLOCKED = nullcontext()

scatter_nd_update = _in_place("update")
scatter_nd_add = _in_place("add")
scatter_nd_sub = _in_place("sub")
scatter_nd_mul = _in_place("mul")
scatter_nd_div = _in_place("div")
scatter_nd_min = _in_place("min")
scatter_nd_max = _in_place("max")

tensor_scatter_nd_update = _copying("update")
tensor_scatter_nd_add = _copying("add")
tensor_scatter_nd_sub = _copying("sub")
tensor_scatter_nd_mul = _copying("mul")
tensor_scatter_nd_div = _copying("div")
tensor_scatter_nd_min = _copying("min")
tensor_scatter_nd_max = _copying("max")
