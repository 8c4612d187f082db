"""Indices that are checked and grouped once, for many calls."""

from typing import Any

import numpy as np

from numba_tfops._backends.device import Device
from numba_tfops._backends.dispatch import select
from numba_tfops._backends.strided import NO_FAULT, StridedDevice
from numba_tfops._core.arguments import check_allocatable, shape_of
from numba_tfops._core.dtypes import native
from numba_tfops._core.indexing import STRICT, Policy, check_depth, policy_of
from numba_tfops._core.types import Array, ArrayLike, Shape, ShapeLike

from .indices import is_per_axis, read_integers, stack_per_axis
from .recording import recorded


class IndexPlan:
    """What `plan_indices` returns. Pass it wherever `indices` goes."""

    # Pickles name the class by its public path, and hold only the constructor's arguments.
    __module__ = "numba_tfops"

    def __init__(
        self,
        indices: ArrayLike,
        shape: ShapeLike,
        bad_indices_policy: str = "error",
        wrap_negative: bool = False,
    ) -> None:
        self._policy = policy_of(bad_indices_policy, wrap_negative)
        self._shape = shape_of(shape)
        check_allocatable(self._shape, 1)
        self._per_axis = is_per_axis(indices)
        self._indices = _own_copy(indices, self._per_axis)
        self._memo: dict[Any, Any] = {}

        positions = self._indices.ndim == 1 and not self._per_axis
        tuples = self._indices[:, None] if positions else self._indices
        check_depth(tuples.shape, self._shape, "shape")
        dims = self._shape[: tuples.shape[-1]]
        host: Any = select(self._indices)
        fault = host.find_bad_index(tuples, dims, self._policy)
        if fault != NO_FAULT:
            raise host.index_error(self._indices, not positions, fault, self._shape)
        host.prepare_plan(tuples, dims, self._policy, self._memo)

    @property
    def shape(self) -> Shape:
        """The shape of the target that the indices were checked against."""
        return self._shape

    def __repr__(self) -> str:
        return f"<IndexPlan: indices of shape {self._indices.shape} into shape {self._shape}>"

    def __reduce__(self) -> tuple[Any, ...]:
        indices: Any = self._indices
        if self._per_axis:
            indices = tuple(indices[..., axis] for axis in range(indices.shape[-1]))
        return IndexPlan, (indices, self._shape, *self._policy)

    def _resolve(self, device: Device, shape: Shape, policy: Policy) -> tuple[Array, Policy]:
        """The indices on `device`, and the policy to apply, for a call on a target of `shape`."""
        if shape != self._shape:
            raise ValueError(f"indices were planned for shape {self._shape}, not {shape}")
        if STRICT not in (policy, self._policy) and policy != self._policy:
            raise ValueError(
                f"indices were planned with bad_indices_policy={self._policy.mode!r} and "
                f"wrap_negative={self._policy.wrap_negative}, but the call gives "
                f"{policy.mode!r} and {policy.wrap_negative}"
            )
        return device.read_planned(self._indices, self._memo), self._policy


@recorded
def plan_indices(
    indices: ArrayLike,
    shape: ShapeLike,
    *,
    bad_indices_policy: str = "error",
    wrap_negative: bool = False,
) -> IndexPlan:
    """Check `indices` against `shape` and group them by destination, once.

    The plan stands for its indices in any scatter or gather whose target has that shape, with the
    same results. It keeps its own copy of them, carries its policy, and can be pickled.

    >>> from numba_tfops import scatter_nd
    >>> plan = plan_indices([2, 0, 2], [3])
    >>> scatter_nd(plan, [1, 10, 100], [3])
    array([ 10,   0, 101])
    """
    if isinstance(indices, IndexPlan):
        raise TypeError(f"indices is already a plan: {indices!r}")
    return IndexPlan(indices, shape, bad_indices_policy, wrap_negative)


def _own_copy(indices: ArrayLike, per_axis: bool) -> np.ndarray:
    device = select(indices)
    if not isinstance(device, StridedDevice):
        raise TypeError(f"indices must be in memory to be planned, got {type(indices).__name__}")
    array = stack_per_axis(device, indices) if per_axis else read_integers(device, indices)
    own = device.to_host(array).astype(native(array.dtype), order="C")
    own.flags.writeable = False
    return own
