"""One look-up and one launch for the commonest small calls, whose time is otherwise all checks.

They take plain ndarrays, and run the same jobs as the general route. Each declines whatever is
unusual or wrong, having written nothing, and leaves that route to do it or to explain it.
"""

from math import prod

import numpy as np

from numba_tfops._backends.strided import NO_FAULT
from numba_tfops._core.dtypes import ELEMENTS, HALVES, element_of
from numba_tfops._core.indexing import Policy, gather_layout, gather_nd_layout
from numba_tfops._core.types import Shape, Strides
from numba_tfops._core.views import dense_strides, is_dense

from . import tuning
from .plans.gather import plan_gather
from .plans.scatter import ScatterPlan, plan_scatter
from .runtime.jobs import Job, run


def scatter_new(
    shape: Shape, indices: np.ndarray, updates: np.ndarray, policy: Policy
) -> np.ndarray | None:
    dtype = updates.dtype
    layouts = updates.shape, updates.strides, indices.shape, indices.strides, indices.dtype
    plan = _plan_scatter("add", shape, None, dtype, layouts, policy)
    if plan is None:
        return None
    result = np.zeros(shape, dtype)
    job = plan.scan if plan.tuples <= tuning.BLOCK else plan.serial
    fault = run(job, result, updates, indices, plan.whole, thread_count=1)
    return result if fault == NO_FAULT else None


def scatter_in_place(
    op: str, ref: np.ndarray, indices: np.ndarray, updates: np.ndarray, policy: Policy
) -> bool:
    dtype = ref.dtype
    layouts = updates.shape, updates.strides, indices.shape, indices.strides, indices.dtype
    plan = _plan_scatter(op, ref.shape, ref.strides, dtype, layouts, policy)
    return (
        plan is not None
        and updates.dtype == dtype
        and ref.flags.writeable
        and not (np.may_share_memory(ref, updates) or np.may_share_memory(ref, indices))
        and run(plan.scan, ref, updates, indices, plan.whole) == NO_FAULT
    )


def gather(
    params: np.ndarray, indices: np.ndarray, tuples: bool, policy: Policy
) -> np.ndarray | None:
    """`gather_nd` if `tuples`, else `gather`; both on the leading axes."""
    dtype = params.dtype
    layouts = params.shape, params.strides, indices.shape, indices.strides, indices.dtype
    plan = _plan_gather(dtype, layouts, tuples, policy)
    if plan is None:
        return None
    result = np.empty(plan[1], dtype)
    return result if run(plan[0], result, params, indices, params) == NO_FAULT else None


Layouts = tuple[Shape, Strides, Shape, Strides, np.dtype]  # of the data, then of the indices


def _are_plain(indices: Shape, strides: Strides, dtype: np.dtype) -> bool:
    packed = is_dense(indices, strides, dtype.itemsize)
    return packed and bool(indices) and 0 not in indices and dtype.kind in "iu" and dtype.isnative


@tuning.cached_plan
def _plan_scatter(
    op: str,
    shape: Shape,
    strides: Strides | None,
    dtype: np.dtype,
    layouts: Layouts,
    policy: Policy,
) -> ScatterPlan | None:
    """`strides` is None for a new target."""
    updates, update_strides, indices, index_strides, index_dtype = layouts
    element, itemsize = element_of(dtype), dtype.itemsize
    kinds = "f" if op == "div" else "iuf"  # for which the op is defined and cannot fail
    if (
        element is None
        or element in HALVES
        or ELEMENTS[element].kind not in kinds
        or not dtype.isnative
    ):
        return None
    if not _are_plain(indices, index_strides, index_dtype) or 0 in shape:
        return None
    indices = (*indices, 1) if len(indices) == 1 else indices
    count, row = prod(indices[:-1]), shape[indices[-1] :]
    if indices[-1] > len(shape) or updates != indices[:-1] + row:
        return None
    if not is_dense(updates, update_strides, itemsize):
        return None
    if strides is None:
        if prod(shape) * itemsize >= tuning.POOLED_BYTES:
            return None
    elif count > tuning.BLOCK or not is_dense(shape, strides, itemsize):
        return None  # only a single block is checked whole before any of it is applied
    strides, step = dense_strides(shape, itemsize), prod(row) * itemsize
    plan = plan_scatter(op, shape, strides, dtype, dtype, step, indices, index_dtype, policy)
    return None if plan.min_threads else plan


@tuning.cached_plan
def _plan_gather(
    dtype: np.dtype, layouts: Layouts, tuples: bool, policy: Policy
) -> tuple[Job, Shape] | None:
    shape, strides, indices, index_strides, index_dtype = layouts
    if dtype.hasobject or policy.mode == "ignore":
        return None
    if not _are_plain(indices, index_strides, index_dtype):
        return None
    layout = gather_nd_layout(shape, indices, 0) if tuples else gather_layout(shape, indices, 0, 0)
    if not 0 < prod(layout.shape) * dtype.itemsize < tuning.POOLED_BYTES:
        return None
    return plan_gather(shape, strides, dtype.itemsize, layout, index_dtype, policy)[0], layout.shape
