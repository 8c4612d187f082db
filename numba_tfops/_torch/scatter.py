"""torch_scatter's functions for indices in any order."""

from functools import partial

import torch
from torch import Tensor

from .groups import Groups

_NEGLIGIBLE = 1e-12  # an `eps` that is only there to guard a logarithm, of a sum that is at least 1


def _widened(tensor: Tensor) -> Tensor:
    """For intermediate values, which would overflow or lose digits in a half."""
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


def _summed(groups: Groups, src: Tensor) -> Tensor:
    """Each cell's sum, in a dtype that holds it even if `src`'s does not."""
    is_integer = not (src.is_floating_point() or src.is_complex())
    return groups.reduce(src.long() if is_integer else _widened(src), "sum")


def _add_onto(groups: Groups, src: Tensor, out: Tensor) -> None:
    out.add_(groups.reduce(_widened(src), "sum"))


def _multiply_onto(groups: Groups, src: Tensor, out: Tensor) -> None:
    out.mul_(groups.reduce(_widened(src), "mul", fill_value=1))


def _average_onto(rounding: str, groups: Groups, src: Tensor, out: Tensor) -> None:
    sums, counts = out + _summed(groups, src), groups.counts().clamp(min=1)
    divides = sums.is_floating_point() or sums.is_complex()
    out.copy_(sums.div(counts, rounding_mode=None if divides else rounding))


def total(groups: Groups, src: Tensor, out: Tensor | None) -> Tensor:
    return groups.reduce(src, "sum") if out is None else groups.onto(src, out, _add_onto)


def mean(groups: Groups, src: Tensor, out: Tensor | None, rounding: str = "floor") -> Tensor:
    if out is not None:
        return groups.onto(src, out, partial(_average_onto, rounding))
    if src.is_floating_point() or src.is_complex():
        return groups.reduce(src, "mean")
    sums = _summed(groups, src)
    return sums.div_(groups.counts().clamp(min=1), rounding_mode=rounding).to(src.dtype)


def _gathered(src: Tensor, dim: int, winners: Tensor) -> Tensor:
    if src.shape[dim]:
        return src.gather(dim, winners.clamp(min=0))
    return src.sum(dim, keepdim=True, dtype=src.dtype).expand(winners.shape)


def extreme(groups: Groups, src: Tensor, out: Tensor | None, op: str) -> tuple[Tensor, Tensor]:
    """The winner alone has the gradient, so its value is gathered."""
    length = src.shape[groups.dim]
    if both := groups.best(src, op):
        values, winners = both
        if out is None:  # both are new, so may change in place
            lost = winners < 0
            return (
                (values.masked_fill_(lost, 0), winners.masked_fill_(lost, length))
                if lost.any()
                else both
            )
    else:
        winners = groups.reduce(src.detach(), f"arg{op}", skipna=True)
        values = _gathered(src, groups.dim, winners)
    lost = winners < 0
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
    groups = Groups(src, index, dim, out, dim_size)
    if out is None:
        return groups.reduce(src, "mul", fill_value=1)
    return groups.onto(src, out, _multiply_onto)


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
    if out is not None:
        return groups.onto(src, out, partial(extreme, op=reduce))
    if src.requires_grad and torch.is_grad_enabled():
        return extreme(groups, src, None, reduce)[0]
    return groups.reduce(src, reduce, skipna=True, fill_value=0)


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
    values = _widened(src) if src.is_floating_point() else src.double()
    means = groups.reduce(values, "mean", dtype=torch.float64)  # any error would add to the spread
    distances = values - groups.spread(means.to(values.dtype))
    squares = groups.reduce(distances * distances, "sum")
    if out is not None:
        squares = out + squares
        out.copy_(squares)
    freedom = (groups.counts() - int(unbiased)).clamp(min=1).to(squares.dtype) + 1e-6
    flat = squares == 0  # where the root has no derivative
    result = (squares.masked_fill(flat, 1) / freedom).sqrt().masked_fill(flat, 0)
    return result.to(src.dtype) if src.is_floating_point() else result


def _check_floats(src: Tensor, function: str) -> None:
    if not src.is_floating_point():
        raise ValueError(f"{function} needs src of a floating-point dtype, got {src.dtype}")


def _centred(groups: Groups, scores: Tensor) -> Tensor:
    """`scores` less each cell's greatest. The shift changes no gradient."""
    return scores - groups.spread(groups.reduce(scores.detach(), "max"))


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """The softmax among the elements that share a cell."""
    groups = Groups(src, index, dim, None, dim_size)
    _check_floats(src, "scatter_softmax")
    if (result := groups.softmax(src, log=False)) is not None:
        return result
    powers = _centred(groups, _widened(src)).exp()
    return (powers / groups.spread(groups.reduce(powers, "sum"))).to(src.dtype)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """The logarithm of `scatter_softmax`, with `eps` added to each cell's sum."""
    groups = Groups(src, index, dim, None, dim_size)
    _check_floats(src, "scatter_log_softmax")
    if abs(eps) <= _NEGLIGIBLE and (result := groups.softmax(src, log=True)) is not None:
        return result
    scores = _centred(groups, _widened(src))
    return (scores - groups.spread((groups.reduce(scores.exp(), "sum") + eps).log())).to(src.dtype)


def _logsumexp(groups: Groups, src: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """Each cell's result, and a mask of the empty cells, whose result is 0."""
    _check_floats(src, "scatter_logsumexp")
    scores = _widened(src)
    if abs(eps) <= _NEGLIGIBLE:
        return groups.reduce(scores, "logsumexp", fill_value=0), groups.counts() == 0
    peaks = groups.reduce(scores.detach(), "max")
    finite = peaks.isfinite()  # elsewhere the peak is the result: an infinity, or NaN
    sums = groups.reduce((scores - groups.spread(peaks.where(finite, 0))).exp(), "sum")
    usual = finite & (sums > 0)
    logs = (sums.where(usual, 1) + eps).log()
    return peaks + logs.where(usual, 0), finite & ~usual


def _logsumexp_onto(eps: float, groups: Groups, src: Tensor, out: Tensor) -> None:
    result, empty = _logsumexp(groups, src, eps)
    before = out.to(torch.promote_types(out.dtype, result.dtype), copy=True)
    out.copy_(before.where(empty, torch.logaddexp(before, result)))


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
    if out is None:
        return _logsumexp(groups, src, eps)[0].to(src.dtype)
    return groups.onto(src, out, partial(_logsumexp_onto, eps))
