"""torch_scatter's functions for indices in any order."""

from typing import Any

import torch
from torch import Tensor

from numba_tfops._ops.gather import gather
from numba_tfops._ops.scatter_nd import scatter_nd
from numba_tfops._ops.segments import segment_reduce


class Groups:
    """The cell of each element of `src`, along one dimension."""

    def __init__(
        self, src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None
    ) -> None:
        if not -src.ndim <= dim < src.ndim:
            raise IndexError(f"dim {dim} is out of range for src of shape {tuple(src.shape)}")
        self.dim, self.shape = dim % src.ndim, src.shape
        self.size = size if out is None else out.shape[dim]
        self.policy: Any = "error"
        if index.ndim == 1 and index.shape[0] == src.shape[dim]:
            self.index = index
            return
        leading = (1,) * self.dim if index.ndim == 1 else ()
        trailing = (1,) * (src.ndim - index.ndim - len(leading))
        self.index = index.reshape(*leading, *index.shape, *trailing).expand(src.shape)
        others = [axis for axis in range(src.ndim) if axis != self.dim]
        if src.numel() and all(src.shape[x] == 1 or not self.index.stride(x) for x in others):
            self.index = self.index.movedim(self.dim, -1)[(0,) * len(others)]

    def reduce(self, values: Tensor, reduce: Any, **options: Any) -> Tensor:
        """An arg form gives positions along the dimension."""
        dim, index = self.dim, self.index
        options.update(reduce=reduce, bad_indices_policy=self.policy)
        if not values.is_floating_point():
            options["dtype"] = values.dtype
        if index.ndim == 1:
            result = segment_reduce(values, index, self.size, axis=dim, **options)
            self.size = result.shape[dim]
            return result
        if self.size is None:
            self.size = int(index.max()) + 1 if index.numel() else 0
        places = [
            self._along(torch.arange(n, device=index.device), x) for x, n in enumerate(self.shape)
        ]
        cells = (*places[:dim], index, *places[dim + 1 :])
        shape = (*self.shape[:dim], self.size, *self.shape[dim + 1 :])
        result = scatter_nd(cells, values, shape, **options)
        if not reduce.startswith("arg") or not values.numel():
            return result
        along = result // self.shape[dim + 1 :].numel() % self.shape[dim]
        return along.where(result >= 0, -1)

    def counts(self) -> Tensor:
        """Ready to be broadcast over the cells."""
        if self.index.ndim > 1:
            return self.reduce(self.index, "count")
        options: Any = {"reduce": "count", "bad_indices_policy": self.policy}
        return self._along(segment_reduce(self.index, self.index, self.size, **options), self.dim)

    def spread(self, cells: Tensor) -> Tensor:
        """For each element, its cell's value."""
        if self.index.ndim == 1:
            return gather(cells, self.index, axis=self.dim, bad_indices_policy=self.policy)
        if self.policy == "error":
            return cells.gather(self.dim, self.index.long())
        inside = (self.index >= 0) & (self.index < cells.shape[self.dim])
        return cells.gather(self.dim, self.index.long() * inside).where(inside, 0)

    def _along(self, vector: Tensor, axis: int) -> Tensor:
        return vector.reshape(vector.shape[0], *(1,) * (len(self.shape) - axis - 1))


def total(groups: Groups, src: Tensor, out: Tensor | None) -> Tensor:
    result = groups.reduce(src, "sum")
    return result if out is None else out.add_(result)


def mean(groups: Groups, src: Tensor, out: Tensor | None, rounding: str = "floor") -> Tensor:
    divides = src.is_floating_point() or src.is_complex()
    if out is None and divides:
        return groups.reduce(src, "mean")
    result = total(groups, src, out)
    return result.div_(groups.counts().clamp(min=1), rounding_mode=None if divides else rounding)


def extreme(groups: Groups, src: Tensor, out: Tensor | None, op: str) -> tuple[Tensor, Tensor]:
    """The winner alone has the gradient, so its value is gathered."""
    winners = groups.reduce(src.detach(), f"arg{op}", skipna=True)
    length, lost = src.shape[groups.dim], winners < 0
    if length:
        values = src.gather(groups.dim, winners.clamp(min=0))
    else:
        values = src.sum(groups.dim, keepdim=True, dtype=src.dtype).expand(winners.shape)
    if out is None:
        return values.masked_fill(lost, 0), winners.masked_fill(lost, length)
    lost = lost | ~(values < out if op == "min" else values > out)
    return out.copy_(out.where(lost, values)), winners.masked_fill(lost, length)


def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Sum the elements of `src` that share an `index` along `dim`, onto `out` if it is given."""
    return total(Groups(src, index, dim, out, dim_size), src, out)


scatter_add = scatter_sum


def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Like `scatter_sum`, for the product. An empty cell holds 1."""
    result = Groups(src, index, dim, out, dim_size).reduce(src, "mul", fill_value=1)
    return result if out is None else out.mul_(result)


def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """`scatter_sum`, divided by each cell's count. Integers round down."""
    return mean(Groups(src, index, dim, out, dim_size), src, out)


def scatter_min(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Each cell's least value and its first position; 0 and `src.size(dim)` for an empty one."""
    return extreme(Groups(src, index, dim, out, dim_size), src, out, "min")


def scatter_max(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Like `scatter_min`, for the greatest."""
    return extreme(Groups(src, index, dim, out, dim_size), src, out, "max")


def reduced(groups: Groups, src: Tensor, out: Tensor | None, reduce: str, rounding: str) -> Tensor:
    if reduce in ("sum", "add"):
        return total(groups, src, out)
    if reduce == "mean":
        return mean(groups, src, out, rounding)
    if reduce not in ("min", "max"):
        raise ValueError(f"reduce must be 'sum', 'add', 'mean', 'min' or 'max', got {reduce!r}")
    if out is None and not (src.requires_grad and torch.is_grad_enabled()):
        return groups.reduce(src, reduce, skipna=True)
    return extreme(groups, src, out, reduce)[0]


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """The values of `scatter_<reduce>`."""
    if reduce == "mul":
        return scatter_mul(src, index, dim, out, dim_size)
    return reduced(Groups(src, index, dim, out, dim_size), src, out, reduce, "floor")


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """Each cell's standard deviation. The squared distances are added to `out` on the way."""
    groups = Groups(src, index, dim, out, dim_size)
    distances = src - groups.spread(groups.reduce(src, "mean"))
    squares = total(groups, distances * distances, out)
    freedom = (groups.counts() - int(unbiased)).clamp(min=1).to(squares.dtype) + 1e-6
    flat = squares == 0  # where the root has no derivative
    return (squares.masked_fill(flat, 1) / freedom).sqrt().masked_fill(flat, 0)


def _centred(groups: Groups, src: Tensor, function: str) -> tuple[Tensor, Tensor]:
    """`src` less each cell's greatest value, and those. The shift changes no gradient."""
    if not src.is_floating_point():
        raise ValueError(f"{function} needs src of a floating-point dtype, got {src.dtype}")
    peaks = groups.reduce(src.detach(), "max", skipna=True)
    return src - groups.spread(peaks), peaks


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """The softmax among the elements that share a cell."""
    groups = Groups(src, index, dim, None, dim_size)
    powers = _centred(groups, src, "scatter_softmax")[0].exp()
    return powers / groups.spread(groups.reduce(powers, "sum"))


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """The logarithm of `scatter_softmax`, with `eps` added to each cell's sum."""
    groups = Groups(src, index, dim, None, dim_size)
    scores = _centred(groups, src, "scatter_log_softmax")[0]
    return scores - groups.spread((groups.reduce(scores.exp(), "sum") + eps).log())


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """The logarithm of each cell's sum of exponentials, `out`'s included. An empty cell holds 0."""
    groups = Groups(src, index, dim, out, dim_size)
    scores, peaks = _centred(groups, src, "scatter_logsumexp")
    sums = groups.reduce(scores.masked_fill(scores.isnan(), -torch.inf).exp(), "sum")
    empty = sums == 0
    result = (sums.masked_fill(empty, 1) + eps).log() + peaks
    if out is None:
        return result.masked_fill(empty, 0)
    return out.copy_(out.where(empty, torch.logaddexp(out.clone(), result.masked_fill(empty, 0))))
