"""torch_scatter's functions for sorted indices, and for pointers to where each segment starts."""

from functools import partial

import torch
from torch import Tensor

from numba_tfops._api import gather, segment_reduce
from numba_tfops._core.types import Scalar
from numba_tfops._ops.indices import IndexPlan

from .groups import Groups, is_traced
from .scatter import extreme, reduced, scatter_sum


def _coo(src: Tensor, index: Tensor | IndexPlan, out: Tensor | None, size: int | None) -> Groups:
    return Groups(src, index, 0 if isinstance(index, IndexPlan) else index.ndim - 1, out, size)


def _checked(indptr: Tensor, length: int) -> Tensor:
    """`indptr` as int64, if its pointers never fall, and lie within `length` elements."""
    pointers = indptr.to(torch.int64, memory_format=torch.contiguous_format, copy=True)
    bad = (pointers < 0) | (pointers > length)
    bad[..., 1:] |= pointers[..., 1:] < pointers[..., :-1]
    if bad.any():
        where = bad.nonzero()[0].tolist()
        raise IndexError(
            f"indptr{where} = {indptr[tuple(where)].item()}, but pointers must never fall, "
            f"and must lie between 0 and {length}"
        )
    return pointers


def _checked_batch(
    info: object, axes: tuple[int, None], indptr: Tensor, length: int
) -> tuple[Tensor, int]:
    return _checked_in_graph(indptr.movedim(axes[0], 0), length), 0


# A traced graph cannot branch, so it holds the check as an operator.
_checked_in_graph = torch.library.custom_op("numba_tfops::check_indptr", _checked, mutates_args=())
_checked_in_graph.register_fake(lambda indptr, _: indptr.new_empty(indptr.shape, dtype=torch.int64))
_checked_in_graph.register_vmap(_checked_batch)


def _last_dim(src: Tensor, indptr: Tensor) -> int:
    """The dimension of `src` that the pointers cut."""
    if indptr.is_floating_point() or indptr.is_complex() or indptr.dtype == torch.bool:
        raise TypeError(f"indptr must be integers, got dtype {indptr.dtype}")
    if not 1 <= indptr.ndim <= src.ndim:
        raise ValueError(
            f"indptr of shape {tuple(indptr.shape)} must have from 1 to {src.ndim} dimensions, "
            f"for src of shape {tuple(src.shape)}"
        )
    return indptr.ndim - 1


def _csr(src: Tensor, indptr: Tensor) -> Groups:
    """An element's segment is one less than the number of pointers up to it."""
    length = src.shape[_last_dim(src, indptr)]
    indptr = (_checked_in_graph if is_traced(indptr) else _checked)(indptr, length)
    starts = scatter_sum(torch.ones_like(indptr), indptr, dim_size=length + 1)
    groups = _coo(src, starts[..., :length].cumsum(-1) - 1, None, max(indptr.shape[-1] - 1, 0))
    groups.policy = "ignore"  # the elements before the first pointer, and from the last on
    return groups


class _Offsets(Groups):
    """The segments of pointers that serve all the other dimensions alike. It cannot `spread`."""

    def __init__(self, src: Tensor, indptr: Tensor) -> None:
        self.dim, self.shape, self.device = indptr.ndim - 1, src.shape, src.device
        self.indptr, self.is_shared = indptr, True

    def _reduce(self, values: Tensor, options: dict[str, Scalar]) -> Tensor:
        offsets = self.indptr[(0,) * self.dim] if self.dim else self.indptr
        try:
            return segment_reduce(values, offsets=offsets, axis=self.dim, **options)
        except IndexError:
            _checked(self.indptr, self.shape[self.dim])  # which words it for `indptr`
            raise

    def counts(self) -> Tensor:
        return self._along(self.indptr.flatten().long().diff(), self.dim)


def _segments(src: Tensor, indptr: Tensor) -> Groups:
    is_shared = indptr.shape[: _last_dim(src, indptr)].numel() == 1 and indptr.shape[-1] > 0
    return _Offsets(src, indptr) if is_shared and not is_traced(src, indptr) else _csr(src, indptr)


def _written(out: Tensor | None, result: Tensor) -> Tensor:
    return result if out is None else out.copy_(result)


def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """`scatter` along the last dimension of `index`. A mean of integers rounds toward zero."""
    return reduced(_coo(src, index, out, dim_size), src, out, reduce, "trunc")


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduce `src` from each pointer up to the next. `out` is overwritten."""
    return _written(out, reduced(_segments(src, indptr), src, None, reduce, "trunc"))


def _extreme_coo(
    op: str, src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    return extreme(_coo(src, index, out, dim_size), src, out, op)


def _extreme_csr(
    op: str, src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    values, positions = extreme(_segments(src, indptr), src, None, op)
    return _written(out, values), positions


segment_sum_coo = segment_add_coo = partial(segment_coo, reduce="sum")
segment_sum_csr = segment_add_csr = partial(segment_csr, reduce="sum")
segment_mean_coo, segment_mean_csr = (partial(x, reduce="mean") for x in (segment_coo, segment_csr))
segment_min_coo, segment_max_coo = (partial(_extreme_coo, op) for op in ("min", "max"))
segment_min_csr, segment_max_csr = (partial(_extreme_csr, op) for op in ("min", "max"))


def _elements(src: Tensor, dim: int, length: int) -> Tensor:
    """A stand-in for what is gathered from `src`."""
    return src.new_zeros(()).expand(*src.shape[:dim], length, *src.shape[dim + 1 :])


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """For each of `index`, the slice of `src` that it names along its own last dimension."""
    if isinstance(index, IndexPlan):
        return _written(out, gather(src, index))
    elements = _elements(src, index.ndim - 1, index.shape[-1])
    return _written(out, _coo(elements, index, None, None).spread(src))


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Repeat each slice of `src` from its pointer up to the next."""
    dim = _last_dim(src, indptr)
    if indptr.shape[-1] > src.shape[dim] + 1:
        raise ValueError(
            f"indptr of shape {tuple(indptr.shape)} has more segments than src of shape "
            f"{tuple(src.shape)} has slices along dimension {dim}"
        )
    if out is None:
        length = max(int(indptr[..., -1].max()), 0) if indptr.numel() else 0
        return _csr(_elements(src, dim, length), indptr).spread(src)
    groups = _csr(out, indptr)
    covered = groups.spread(torch.ones_like(src, dtype=torch.bool))
    return out.copy_(groups.spread(src).where(covered, out))
