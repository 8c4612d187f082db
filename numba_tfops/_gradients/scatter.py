"""Gradients of the scatters."""

from typing import Any, Protocol

from numba_tfops._backends.requests import indexed_first
from numba_tfops._core.combiners import COMBINERS, Reduction, reduction_of
from numba_tfops._core.indexing import PolicyName, policy_of
from numba_tfops._core.types import A, ArrayLike, DTypeLike, Scalar, ShapeLike, Strided
from numba_tfops._ops.reducing import with_options
from numba_tfops._ops.scatter import read_scatter_onto
from numba_tfops._ops.scatter_nd import read_reduction
from numba_tfops._ops.segments import read_segments

from .routes import Routes
from .rules import differentiate
from .upstream import lazy, read_dy, select_eager

# For the docstrings: what is worth knowing of each op, and its two gradients in the example.
_DESCRIPTIONS = {
    "update": ("What is overwritten gets zero.", "[0., 8.]", "[0., 8.]"),
    "add": ("Each update gets its cell's gradient.", "[8., 8.]", "[8., 8.]"),
    "sub": ("Each update gets minus its cell's gradient.", "[8., 8.]", "[-8., -8.]"),
    "mul": ("Each factor gets the product of the others, even a zero.", "[64.,  8.]", "[64., 32.]"),
    "div": ("Integers count as reals, with no truncation.", "[1., 8.]", "[-1. , -0.5]"),
    "min": ("Values that tie share equally.", "[4., 8.]", "[4., 0.]"),
    "max": ("Values that tie share equally.", "[0., 8.]", "[0., 8.]"),
}
_DOCSTRING = """The gradients of `tensor_scatter_nd_{op}` by `tensor` and by `updates`.

    {remark}

    >>> tensor_scatter_nd_{op}_vjp([8.0, 8.0], [2.0, 2.0], [0, 0], [2.0, 4.0])
    (array({d_tensor}), array({d_updates}))
    """


def scatter_nd_vjp(
    dy: A,
    indices: ArrayLike,
    updates: ArrayLike,
    shape: ShapeLike,
    *,
    reduce: Reduction = "add",
    skipna: bool = False,
    ddof: int = 0,
    fill_value: Scalar | None = None,
    dtype: DTypeLike | None = None,
    bad_indices_policy: PolicyName = "error",
    wrap_negative: bool = False,
    deterministic: bool = True,
    name: str | None = None,
) -> A:
    """The gradient of `scatter_nd` by `updates`, for any `reduce` but "count" and the arg forms.

    >>> scatter_nd_vjp([6.0, 1.0], [0, 1, 0], [5.0, 7.0, 9.0], [2], reduce="mean")
    array([3., 1., 3.])
    """
    _check_differentiable(reduce)
    device = select_eager(dy, updates, indices)
    policy = policy_of(bad_indices_policy, wrap_negative)
    given = indices, updates, shape, reduce, fill_value, dtype, None, policy, deterministic
    request = read_reduction(device, *given, skipna, ddof)
    request.combiner.check_defined(request.dtype, "updates")  # the op also joins strings
    upstream = read_dy(device, dy, request.shape, request.dtype)
    return device.deliver(next(differentiate(Routes(device, request), upstream)))


@lazy
def segment_reduce_vjp(
    dy: A,
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    *,
    reduce: Reduction = "sum",
    axis: int = 0,
    indices: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    skipna: bool = False,
    ddof: int = 0,
    fill_value: Scalar | None = None,
    dtype: DTypeLike | None = None,
    bad_indices_policy: PolicyName = "error",
    wrap_negative: bool = False,
    deterministic: bool = True,
    name: str | None = None,
) -> Any:
    """The gradient of `segment_reduce` by `data`; or with `weights`, by `(data, weights)`.

    >>> segment_reduce_vjp([1.0, 10.0], [2.0, 3.0], [0, 1, 1], indices=[0, 0, 1], weights=[4, 5, 6])
    (array([54., 60.]), array([ 2., 20., 30.]))
    """
    _check_differentiable(reduce)
    device = select_eager(dy, data, weights, segment_ids, indices)
    policy = policy_of(bad_indices_policy, wrap_negative)
    given = data, segment_ids, num_segments, reduce, axis, indices, weights, dtype, None, policy
    request = read_segments(device, *given, deterministic)
    request = with_options(request, fill_value, skipna, ddof, segments=True)
    upstream = read_dy(device, dy, request.shape, request.dtype)
    for labels, dims in (request.indices, request.dims), (request.sources, request.source_dims):
        if labels and request.sources and labels.memo is None:  # a slab could not quote a bad one
            device.check(labels, dims)
    axis, rank = request.axis, len(request.indices.outer)
    routes: Routes = Routes(device, request.from_first_axis())
    gradients = differentiate(routes, indexed_first(upstream, axis, 1))

    def delivered(moved: Strided) -> Any:
        return device.deliver(device.copy(indexed_first(moved, rank, axis)) if axis else moved)

    yield delivered(next(gradients))
    for d_weights in gradients:
        one_each = device.read(weights, "weights").shape == request.indices.outer
        first = (..., *[0] * len(routes.row))
        yield device.deliver(d_weights[first]) if one_each else delivered(d_weights)


def _check_differentiable(reduce: object) -> None:
    if (combiner := reduction_of(reduce)).gives_integers:
        kind = "counts" if combiner.state == "Count" else "positions"
        raise ValueError(f"reduce={reduce!r} gives {kind}, which have no gradient")


class ScatterGradient(Protocol):
    def __call__(
        self,
        dy: A,
        tensor: ArrayLike,
        indices: ArrayLike,
        updates: ArrayLike,
        *,
        bad_indices_policy: PolicyName = "error",
        wrap_negative: bool = False,
        deterministic: bool = True,
        name: str | None = None,
    ) -> tuple[A, A]: ...


def _gradient_of(op: str) -> ScatterGradient:
    def vjp(
        dy: A,
        tensor: ArrayLike,
        indices: ArrayLike,
        updates: ArrayLike,
        *,
        bad_indices_policy: PolicyName = "error",
        wrap_negative: bool = False,
        deterministic: bool = True,
        name: str | None = None,
    ) -> tuple[A, A]:
        device = select_eager(dy, tensor, updates, indices)
        base, policy = device.read(tensor, "tensor"), policy_of(bad_indices_policy, wrap_negative)
        given = indices, updates, policy, deterministic
        request = read_scatter_onto(device, COMBINERS[op], base, "tensor", *given)
        upstream = read_dy(device, dy, base.shape, base.dtype)
        d_tensor, d_updates = differentiate(Routes(device, request), upstream)
        return device.deliver(d_tensor), device.deliver(d_updates)

    remark, d_tensor, d_updates = _DESCRIPTIONS[op]
    vjp.__name__ = vjp.__qualname__ = f"tensor_scatter_nd_{op}_vjp"
    vjp.__doc__ = _DOCSTRING.format(op=op, remark=remark, d_tensor=d_tensor, d_updates=d_updates)
    return vjp


tensor_scatter_nd_update_vjp = _gradient_of("update")
tensor_scatter_nd_add_vjp = _gradient_of("add")
tensor_scatter_nd_sub_vjp = _gradient_of("sub")
tensor_scatter_nd_mul_vjp = _gradient_of("mul")
tensor_scatter_nd_div_vjp = _gradient_of("div")
tensor_scatter_nd_min_vjp = _gradient_of("min")
tensor_scatter_nd_max_vjp = _gradient_of("max")
