"""Gradients of the scatters."""

from typing import Protocol

from numba_tfops._core.arguments import shape_of
from numba_tfops._core.combiners import COMBINERS, reduction_of
from numba_tfops._core.dtypes import dtype_of
from numba_tfops._core.indexing import policy_of
from numba_tfops._core.types import ArrayLike, DTypeLike, ShapeLike
from numba_tfops._ops.scatter_arguments import read_scatter

from .routes import Routes
from .rules import differentiate
from .upstream import read_dy, select_in_memory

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
    dy: ArrayLike,
    indices: ArrayLike,
    updates: ArrayLike,
    shape: ShapeLike,
    *,
    reduce: str = "add",
    fill_value: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
    bad_indices_policy: str = "error",
    wrap_negative: bool = False,
    deterministic: bool = True,
) -> ArrayLike:
    """The gradient of `scatter_nd` by `updates`, for any `reduce` but the arg forms.

    >>> scatter_nd_vjp([6.0, 1.0], [0, 1, 0], [5.0, 7.0, 9.0], [2], reduce="mean")
    array([3., 1., 3.])
    """
    combiner = reduction_of(reduce)
    if combiner.finish == "position":
        raise ValueError(f"reduce={reduce!r} gives positions, which have no gradient")
    op = combiner.name
    device = select_in_memory(dy, updates, indices)
    policy = policy_of(bad_indices_policy, wrap_negative)
    shape = shape_of(shape)
    if dtype is None:
        values = device.read(updates, "updates")
    else:
        values = device.read_as(updates, dtype_of(dtype), "updates")
    COMBINERS[op].check_defined(values.dtype, "updates")
    scatter = read_scatter(device, op, shape, "shape", indices, values, policy, deterministic)
    upstream = read_dy(device, dy, shape, values.dtype)
    _, d_updates = differentiate(Routes(device, shape, scatter), upstream, None)
    return device.deliver(d_updates, None)


class ScatterGradient(Protocol):
    def __call__(
        self,
        dy: ArrayLike,
        tensor: ArrayLike,
        indices: ArrayLike,
        updates: ArrayLike,
        *,
        bad_indices_policy: str = "error",
        wrap_negative: bool = False,
        deterministic: bool = True,
    ) -> tuple[ArrayLike, ArrayLike]: ...


def _gradient_of(op: str) -> ScatterGradient:
    def vjp(
        dy: ArrayLike,
        tensor: ArrayLike,
        indices: ArrayLike,
        updates: ArrayLike,
        *,
        bad_indices_policy: str = "error",
        wrap_negative: bool = False,
        deterministic: bool = True,
    ) -> tuple[ArrayLike, ArrayLike]:
        device = select_in_memory(dy, tensor, updates, indices)
        base = device.read(tensor, "tensor")
        shape, dtype = base.shape, base.dtype
        COMBINERS[op].check_defined(dtype, "tensor")
        upstream = read_dy(device, dy, shape, dtype)
        policy = policy_of(bad_indices_policy, wrap_negative)
        values = device.read_as(updates, dtype, "updates")
        scatter = read_scatter(device, op, shape, "tensor", indices, values, policy, deterministic)
        d_tensor, d_updates = differentiate(Routes(device, shape, scatter), upstream, base)
        return device.deliver(d_tensor, None), device.deliver(d_updates, None)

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
