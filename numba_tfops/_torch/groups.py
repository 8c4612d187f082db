"""torch_scatter's `index` in each of its forms, as calls of the ops."""

from collections.abc import Callable

import torch
from torch import Tensor

from numba_tfops._api import gather, reduce_along_axis, segment_reduce, segment_softmax
from numba_tfops._backends.torch import is_dispatched
from numba_tfops._core.indexing import PolicyName
from numba_tfops._core.types import Scalar
from numba_tfops._ops.indices import IndexPlan

# An `out` that is this many times as long as `src` repays a sort to find the cells that change.
SPARSE = 8


def is_traced(*tensors: Tensor) -> bool:
    """Whether Python must not branch on the values of these."""
    return torch.compiler.is_compiling() or is_dispatched(tensors)


class Groups:
    """The cell of each element of `src`, along one dimension.

    `index` is a plan or 1-D if it serves all the other dimensions alike, and else of `src`'s shape.
    """

    def __init__(
        self, src: Tensor, index: Tensor | IndexPlan, dim: int, out: Tensor | None, size: int | None
    ) -> None:
        if not -src.ndim <= dim < src.ndim:
            raise IndexError(f"dim {dim} is out of range for src of shape {tuple(src.shape)}")
        self.dim, self.shape, self.device = dim % src.ndim, src.shape, src.device
        self.size = size if out is None else out.shape[dim]
        self.policy: PolicyName = "error"
        self.index: Tensor = index
        self.is_shared = True
        if isinstance(index, IndexPlan) or (index.ndim == 1 and index.shape[0] == src.shape[dim]):
            return
        leading = (1,) * self.dim if index.ndim == 1 else ()
        trailing = (1,) * (src.ndim - index.ndim - len(leading))
        self.index = index.reshape(*leading, *index.shape, *trailing).expand(src.shape)
        others = [axis for axis in range(src.ndim) if axis != self.dim]
        self.is_shared = not others or self._repeats_along(others)
        if self.is_shared:
            self.index = self.index.movedim(self.dim, -1)[(0,) * len(others)]

    def reduce(self, values: Tensor, reduce: str, **options: Scalar) -> Tensor:
        """Each cell's reduction. "argmin" and "argmax" give positions along the dimension."""
        if not values.is_floating_point():  # torch_scatter never widens integers
            options.setdefault("dtype", values.dtype)
        return self._reduce(values, options | {"reduce": reduce})

    def _reduce(self, values: Tensor, options: dict[str, Scalar]) -> Tensor:
        dim, index = self.dim, self.index
        options["bad_indices_policy"] = self.policy
        if self.is_shared:
            result = segment_reduce(values, index, self.size, axis=dim, **options)
            self.size = (result[0] if isinstance(result, tuple) else result).shape[dim]
            return result
        if self.size is None:
            self.size = int(index.max()) + 1 if index.numel() else 0
        index = self._varying()
        result = reduce_along_axis(values, index, self.size, dim, **options)
        if not options["reduce"].startswith("arg") or not values.numel():
            return result
        last = max(axis for axis, size in enumerate(index.shape) if size != 1 or axis == dim)
        along = result // self.shape[dim + 1 : last + 1].numel() % self.shape[dim]
        return along.where(result >= 0, -1)

    def softmax(self, values: Tensor, log: bool) -> Tensor | None:
        """In one kernel; or None, for an index that is not shared."""
        if not self.is_shared:
            return None
        return segment_softmax(
            values, self.index, self.size, axis=self.dim, log=log, bad_indices_policy=self.policy
        )

    def best(self, values: Tensor, op: str) -> tuple[Tensor, Tensor] | None:
        """Each cell's extreme and its position, or 0 and -1, in one pass that has no gradient."""
        if (
            not self.is_shared
            or is_traced(values)
            or (values.requires_grad and torch.is_grad_enabled())
        ):
            return None
        return self._reduce(values, {"reduce": (op, f"arg{op}"), "skipna": True})

    def counts(self) -> Tensor:
        """The number of elements in each cell, in a shape that broadcasts over the cells."""
        if not self.is_shared:
            return self.reduce(self.index, "count")
        anything = torch.zeros(self.shape[self.dim], dtype=torch.uint8, device=self.device)
        counts = segment_reduce(
            anything, self.index, self.size, reduce="count", bad_indices_policy=self.policy
        )
        return self._along(counts, self.dim)

    def spread(self, cells: Tensor) -> Tensor:
        """For each element, its cell's value. `Tensor.gather` would sum its gradient inexactly."""
        dim, index, last, policy = self.dim, self.index, cells.ndim - 1, self.policy
        if isinstance(index, IndexPlan):  # which indexes the first axis
            return gather(cells.movedim(dim, 0), index).movedim(0, dim)
        if self.is_shared:
            return gather(cells, index, axis=dim, bad_indices_policy=policy)
        if self._repeats_along(list(range(dim + 1, cells.ndim))):
            rows = index[(..., *(0,) * (last - dim))]
            return gather(cells, rows, batch_dims=dim, bad_indices_policy=policy)
        moved = cells.movedim(dim, last), index.movedim(dim, last)
        return gather(*moved, batch_dims=last, bad_indices_policy=policy).movedim(last, dim)

    def onto(
        self, src: Tensor, out: Tensor, change: Callable[["Groups", Tensor, Tensor], object]
    ) -> Tensor:
        """`change(groups, src, out)`, which works in place on the cells that `src` reaches.

        If those are few, it is given them alone, so that the work does not grow with `out`.
        """
        dim, index = self.dim, self.index
        fits = out.shape == (*self.shape[:dim], self.size, *self.shape[dim + 1 :])
        if (
            isinstance(index, IndexPlan)
            or is_traced(src, index, out)
            or not (fits and src.numel() and out.shape[dim] > SPARSE * self.shape[dim])
            or index.is_floating_point()
            or not 0 <= int(index.min()) <= int(index.max()) < out.shape[dim]  # the op will say so
        ):
            change(self, src, out)
            return out
        if self.is_shared:
            reached, labels = index.unique(return_inverse=True)
            where: tuple[slice | Tensor, ...] = (*(slice(None),) * dim, reached.long())
        else:
            numbers = sum(
                x.long() * out.shape[at + 1 :].numel() for at, x in enumerate(self._cells())
            )
            reached, labels = torch.flatten(numbers).unique(return_inverse=True)
            where, src, dim = torch.unravel_index(reached, out.shape), src.flatten(), 0
        cells = out[where]
        change(Groups(src, labels, dim, cells, None), src, cells)
        out[where] = cells
        return out

    def _repeats_along(self, axes: list[int]) -> bool:
        is_constant = all(self.shape[axis] == 1 or not self.index.stride(axis) for axis in axes)
        return is_constant and self.shape.numel() > 0

    def _varying(self) -> Tensor:
        """The index, with a size of 1 along each other axis that it repeats along."""
        repeats = [
            axis != self.dim and self._repeats_along([axis]) for axis in range(len(self.shape))
        ]
        return self.index[tuple(slice(1 if repeat else None) for repeat in repeats)]

    def _cells(self) -> tuple[Tensor, ...]:
        """An index for each axis."""
        return tuple(
            self.index if axis == self.dim else self._along(self._places(size), axis)
            for axis, size in enumerate(self.shape)
        )

    def _places(self, size: int) -> Tensor:
        return torch.arange(size, device=self.index.device)

    def _along(self, vector: Tensor, axis: int) -> Tensor:
        return vector.reshape(vector.shape[0], *(1,) * (len(self.shape) - axis - 1))
