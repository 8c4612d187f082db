"""Check the arguments that all scatters share."""

from numba_tfops._backends.device import Device, Scatter
from numba_tfops._core.indexing import Policy, ambiguous_indices, check_scatter
from numba_tfops._core.types import Array, ArrayLike, Shape

from .index_plan import IndexPlan
from .indices import is_per_axis, read_integers, stack_per_axis


def read_scatter(
    device: Device,
    op: str,
    shape: Shape,
    name: str,
    indices: ArrayLike,
    updates: Array,
    policy: Policy,
    deterministic: bool,
) -> Scatter:
    """A scatter of `updates` into a target of `shape`, which the argument `name` gave."""
    memo = None
    if type(indices) is IndexPlan:
        per_axis, memo = indices._per_axis, indices._memo
        indices, policy = indices._resolve(device, shape, policy)
    elif per_axis := is_per_axis(indices):
        indices = stack_per_axis(device, indices)
    else:
        indices = read_integers(device, indices)
    positions = indices.ndim == 1 and not per_axis
    if positions:
        if not updates.ndim and len(shape) > 1 and indices.size:
            raise ambiguous_indices(indices.size, shape)
        indices = indices[:, None]
    check_scatter(shape, indices.shape, updates.shape, name, positions)
    return Scatter(op, indices, updates, policy, positions, deterministic, memo)
