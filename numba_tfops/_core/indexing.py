"""Shape rules and index policies of scatter and gather."""

from collections.abc import Sequence
from math import prod
from typing import Literal, NamedTuple

import numpy as np

from .arguments import axis_of, integer, show
from .caches import cached_plan
from .types import Shape


class Policy(NamedTuple):
    """What to do with an index outside its dimension."""

    mode: str  # "error", "ignore" or "wrap"
    wrap_negative: bool

    def can_refuse(self, dims: Shape) -> bool:
        return (self.mode == "error" and bool(dims)) or (self.mode == "wrap" and 0 in dims)

    def cells(self, component: np.ndarray, size: int) -> np.ndarray:
        """Indices along an axis of `size` as int64, wrapped if need be. Bad ones stay outside."""
        wide = component.astype(np.uint64 if component.dtype.kind == "u" else np.int64)
        if self.mode == "wrap" and size:
            wide %= size
        cells = np.minimum(wide, size).astype(np.int64, copy=False)
        return np.where(cells < 0, cells + size, cells) if self.wrap_negative else cells


STRICT, IGNORE = Policy("error", False), Policy("ignore", False)
NUMPY = Policy("error", wrap_negative=True)
PolicyName = Literal["error", "ignore", "wrap", "ERROR", "IGNORE", "WRAP", "default", "DEFAULT", ""]

_MODES = {"error": "error", "ignore": "ignore", "wrap": "wrap", "default": "error", "": "error"}
_POLICIES: dict[tuple[object, object], Policy] = {
    (spelling, wrap_negative): Policy(mode, wrap_negative)
    for name, mode in _MODES.items()
    for spelling in (name, name.upper())
    for wrap_negative in (False, True)
}


def policy_of(bad_indices_policy: object, wrap_negative: object) -> Policy:
    try:
        return _POLICIES[bad_indices_policy, wrap_negative]
    except (KeyError, TypeError):
        pass
    if isinstance(bad_indices_policy, str) and (bad_indices_policy, False) in _POLICIES:
        raise TypeError(f"wrap_negative must be True or False, got {show(wrap_negative)}")
    raise ValueError(
        f"bad_indices_policy must be 'error', 'ignore' or 'wrap', got {show(bad_indices_policy)}"
    )


def bad_index(
    position: Sequence[int], index: object, shape: Shape, name: str = "indices"
) -> IndexError:
    """The error for `index`, found at `position` among the indices."""
    where = f"[{', '.join(map(str, position))}]" if len(position) else ""
    return IndexError(f"{name}{where} = {index} does not index into shape {shape}")


def bad_offset(position: int, offset: int, length: int) -> IndexError:
    return IndexError(
        f"offsets[{position}] = {offset}, but offsets must never fall, "
        f"and must lie between 0 and {length}"
    )


def zero_divisor(position: Sequence[int]) -> ZeroDivisionError:
    where = ", ".join(map(str, position))
    return ZeroDivisionError(f"updates holds 0 for indices[{where}]: integer division by zero")


def ambiguous_indices(count: int, shape: Shape) -> ValueError:
    return ValueError(
        f"1-D indices of shape ({count},) with a scalar update are ambiguous for a target of "
        f"shape {shape}: write [[i], [j]] (indices[:, None]) for whole rows, "
        "or [[i, j]] (indices[None, :]) for one cell"
    )


def common_shape(shapes: Sequence[Shape]) -> Shape:
    """The shape that one index array for each axis broadcasts to."""
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    axes = [{*sizes} - {1} for sizes in zip(*padded, strict=True)]
    if any(len(sizes) > 1 for sizes in axes):
        listed = ", ".join(map(str, shapes))
        raise ValueError(f"indices of shapes {listed} do not broadcast together")
    return tuple(max(sizes, default=1) for sizes in axes)


# Tuples of depth 0 take no memory, so nothing else bounds how long a scatter of them would run.
MAX_EMPTY_TUPLES = 2**32
_AS_POSITIONS = "; if each entry is a position along axis 0, pass the tuple (indices,)"


def check_depth(indices: Shape, target: Shape, name: str) -> None:
    """Check that index tuples, along the last axis of `indices`, can address `target`."""
    if not target:
        raise ValueError(f"{name} must have rank 1 or more, got shape ()")
    if not indices:
        raise ValueError("indices must have rank 1 or more, got shape ()")
    if indices[-1] > len(target):
        raise ValueError(
            f"indices of shape {indices} hold {indices[-1]} components each, "
            f"but {name} has only {len(target)} dimensions to index: {target}{_AS_POSITIONS}"
        )


def check_stated_depth(indices: Shape, depth: int) -> None:
    if indices[-1] != depth:
        raise ValueError(
            f"depth = {show(depth)}, but indices of shape {indices} hold {indices[-1]} "
            "components each"
        )


@cached_plan
def check_scatter(
    target: Shape, indices: Shape, updates: Shape, name: str, positions: bool = False
) -> None:
    """Check the shapes of a scatter. `name` is the argument that gives the target.

    The last axis of `indices` holds each index tuple. `positions` means that the user's indices
    did not have that axis, so error messages leave it out.
    """
    check_depth(indices, target, name)
    if not indices[-1] and prod(indices[:-1]) > MAX_EMPTY_TUPLES:
        raise ValueError(
            f"indices of shape {indices} hold {prod(indices[:-1])} index tuples of depth 0; "
            f"the limit is {MAX_EMPTY_TUPLES}"
        )
    expected = indices[:-1] + target[indices[-1] :]
    if updates and (
        len(updates) != len(expected)
        or any(size not in (1, wanted) for size, wanted in zip(updates, expected, strict=True))
    ):
        given = indices[:-1] if positions else indices
        hint = _AS_POSITIONS if updates == given + target[1:] else ""
        raise ValueError(
            f"updates must have shape {expected} for indices of shape {given} and a target of "
            f"shape {target}, or that rank with 1s where they repeat, or be a scalar; "
            f"got shape {updates}{hint}"
        )


class GatherLayout(NamedTuple):
    """How a gather reads `params`, whose axes are: batch, repeated, indexed, then the row's."""

    batch_dims: int
    axis: int  # the first indexed axis; the same indices serve all of axes batch_dims to axis
    depth: int  # the number of indexed axes
    shape: Shape  # the result's


@cached_plan
def gather_nd_layout(params: Shape, indices: Shape, batch_dims: int) -> GatherLayout:
    if indices and not 0 <= batch_dims < min(len(indices), max(len(params), 1)):
        raise ValueError(
            f"batch_dims = {show(batch_dims)} must be at least 0 and below the ranks of "
            f"params {params} and indices {indices}"
        )
    check_depth(indices, params[batch_dims:], "params")
    _check_batch(params, indices, batch_dims)
    depth = indices[-1]
    shape = indices[:-1] + params[batch_dims + depth :]
    return GatherLayout(batch_dims=batch_dims, axis=batch_dims, depth=depth, shape=shape)


def read_batch_dims(batch_dims: object) -> int:
    return 0 if batch_dims is None else integer(batch_dims, "batch_dims")


def gather_layout(params: Shape, indices: Shape, axis: object, batch_dims: object) -> GatherLayout:
    axis = None if axis is None else integer(axis, "axis")
    return _gather_layout(params, indices, axis, read_batch_dims(batch_dims))


@cached_plan
def _gather_layout(params: Shape, indices: Shape, axis: int | None, batch: int) -> GatherLayout:
    if not params:
        raise ValueError("params must have rank 1 or more, got shape ()")
    batch_dims = batch + len(indices) if batch < 0 else batch
    if not 0 <= batch_dims <= min(len(indices), len(params) - 1):
        raise ValueError(
            f"batch_dims = {show(batch)} is out of range for params of shape {params} "
            f"and indices of shape {indices}"
        )
    first = batch_dims if axis is None else axis_of(axis, len(params))
    if first < batch_dims:
        raise ValueError(f"axis = {axis} must not be among the batch_dims = {batch} batch axes")
    _check_batch(params, indices, batch_dims)
    shape = params[:first] + indices[batch_dims:] + params[first + 1 :]
    return GatherLayout(batch_dims=batch_dims, axis=first, depth=1, shape=shape)


def _check_batch(params: Shape, indices: Shape, batch_dims: int) -> None:
    if params[:batch_dims] != indices[:batch_dims]:
        raise ValueError(
            f"with batch_dims = {batch_dims}, params of shape {params} and indices of shape "
            f"{indices} must agree in their first {batch_dims} dimensions"
        )
