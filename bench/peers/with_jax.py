"""JAX: each job under `jit`, with the target donated for in-place work."""

import functools

import jax
import jax.numpy as jnp

from bench.harness.workloads import IN_PLACE_SCATTERS
from bench.peers import Idioms

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_enable_x64", True)  # or float64 data would silently be halved

idioms = Idioms(jax.__version__, jnp.array)

# JAX's cheapest mode. The other contenders check their indices.
UNCHECKED = "promise_in_bounds"


def _jitted(function, *arguments):
    compiled = jax.jit(function)
    return lambda: compiled(*arguments).block_until_ready()


def _donating(function, target, *arguments):
    compiled = jax.jit(function, donate_argnums=0)

    def call():
        nonlocal target
        target = compiled(target, *arguments).block_until_ready()
        return target

    return call


def _scatter(work, target, indices, values):
    method = {"scatter_nd_max": "max", "scatter_nd_update": "set"}.get(work.op, "add")
    return getattr(target.at[tuple(indices.T)], method)(
        values,
        mode=UNCHECKED,
        unique_indices=work.pattern == "unique",
        indices_are_sorted=work.pattern == "sorted",
    )


@idioms.of("scatter_nd")
def zeros_at_add(work, data):
    def scatter(indices, values):
        return _scatter(work, jnp.zeros(work.shape, values.dtype), indices, values)

    return _jitted(scatter, data.indices, data.values)


@idioms.of(*IN_PLACE_SCATTERS)
def donated_at(work, data):
    return _donating(functools.partial(_scatter, work), data.array, data.indices, data.values)


@idioms.of("segment_max")
def segment_max(work, data):
    reduce = functools.partial(jax.ops.segment_max, num_segments=work.shape[0], mode=UNCHECKED)
    return _jitted(reduce, data.values, data.indices[:, 0])


@idioms.of("segment_mean")
def segment_sum_over_count(work, data):
    total = functools.partial(jax.ops.segment_sum, num_segments=work.shape[0], mode=UNCHECKED)

    def mean(values, rows):
        counts = total(jnp.ones(rows.shape, values.dtype), rows)
        return total(values, rows) / jnp.maximum(counts, 1)[:, None]

    return _jitted(mean, data.values, data.indices[:, 0])


@idioms.of("gather_nd")
def at_get(work, data):
    return _jitted(lambda x, at: x.at[tuple(at.T)].get(mode=UNCHECKED), data.array, data.indices)


@idioms.of("strided_slice")
def subscript(work, data):
    return _jitted(lambda x: x[work.subscript], data.array)


def _padded(work, values):
    """Zeros of the workload's shape, with `values` in its slice, whose steps are positive."""
    padding = [
        (kept[0], n - 1 - kept[-1], kept.step - 1)
        for n, kept in zip(work.shape, work.picked, strict=True)
    ]
    return jax.lax.pad(values, jnp.zeros((), values.dtype), padding)


@idioms.of("strided_slice_grad")
def pad(work, data):
    return _jitted(functools.partial(_padded, work), data.values)


@idioms.of("strided_slice_grad")
def zeros_at_set(work, data):
    return _jitted(lambda v: jnp.zeros(work.shape, v.dtype).at[work.subscript].set(v), data.values)


@idioms.of("strided_slice_assign")
def donated_at_set(work, data):
    return _donating(lambda x, v: x.at[work.subscript].set(v), data.array, data.values)


@idioms.of("copy")
def transpose(work, data):
    return _jitted(lambda x: x.transpose(work.order), data.array)


@idioms.of("reverse")
def flip(work, data):
    return _jitted(lambda x: jnp.flip(x, work.axis), data.array)


@idioms.of("broadcast_to")
def broadcast_to(work, data):
    return _jitted(lambda x: jnp.broadcast_to(x, work.shape), data.array)


@idioms.of("add_n")
def fused_sum(work, data):
    return _jitted(lambda *terms: functools.reduce(jnp.add, terms), *data.terms)
