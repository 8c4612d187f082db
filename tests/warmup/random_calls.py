"""Random calls of any size within the documented default set, on arrays without memory."""

import math

import numpy as np

import numba_tfops as tfo
from numba_tfops._core.view import phantom

SCATTERS = ("update", "add", "sub", "mul", "div", "min", "max")
NUMBERS = ("float32", "float64", "int32", "int64")
ANY_ITEMS = (*NUMBERS, "bool", "uint8", "float16", "complex128", "S3", "S5", "U3", "V24", "V100")
MAX_RANK = MAX_DEPTH = 5


def shape(rnd, rank):
    while True:
        scales = [rnd.choice([4, 4, 12, 70, 3000, 1 << 21]) for _ in range(rank)]
        sizes = tuple(rnd.randint(1, scale) for scale in scales)
        if math.prod(sizes) < 1 << 26:
            return sizes


def view(rnd, sizes, dtype, writable=False):
    """Contiguous, or with its axes permuted, padded, stepped, reversed or broadcast."""
    if rnd.random() < 0.4:
        return phantom(sizes, np.dtype(dtype))
    order = list(range(len(sizes)))
    if rnd.random() < 0.3:
        rnd.shuffle(order)
    steps = [rnd.choice([1, 1, 1, 1, -1, 2, -2, 3, rnd.randint(4, 20)]) for _ in sizes]
    strides, stride = [0] * len(sizes), np.dtype(dtype).itemsize
    for axis in reversed(order):
        if stride * sizes[axis] * abs(steps[axis]) > 1 << 34:
            steps[axis] = 1
        if writable or rnd.random() < 0.9:
            strides[axis] = stride * steps[axis]
        stride *= sizes[axis] * abs(steps[axis]) + (rnd.random() < 0.2 and sizes[axis] > 2)
    return phantom(sizes, np.dtype(dtype), tuple(strides))


def maybe_out(rnd, sizes, dtype):
    return view(rnd, sizes, dtype, writable=True) if rnd.random() < 0.3 else None


def indexing(rnd):
    """A target's shape, its indices in some form, the shape of their rows, and a policy."""
    depth = rnd.randint(1, MAX_DEPTH)
    target = shape(rnd, min(depth + rnd.choice([0, 1, 1, 2]), MAX_RANK))
    count = rnd.randint(1, max(min(8 ** rnd.randint(1, 8), 2**28 // math.prod(target[depth:])), 1))
    dtype = rnd.choice(["int32", "int64"])
    policy = {"bad_indices_policy": rnd.choice(["error", "ignore", "wrap"])}
    policy["wrap_negative"] = rnd.random() < 0.3
    indices = view(rnd, (count, depth), dtype)
    if rnd.random() < 0.2:
        indices = tuple(view(rnd, (count,), dtype) for _ in range(depth))
    if rnd.random() < 0.2:
        indices = tfo.plan_indices(indices, target, **policy)
    return target, indices, (count, *target[depth:]), policy


def scatter(rnd):
    target, indices, rows, policy = indexing(rnd)
    form = rnd.choice(["scatter_nd_", "tensor_scatter_nd_", None])
    op = rnd.choice(SCATTERS if form else ["add", "mul", "min", "max", "mean", "update", "argmax"])
    dtype = rnd.choice(ANY_ITEMS if op == "update" else NUMBERS)
    updates = view(rnd, () if rnd.random() < 0.1 else rows, dtype)
    if form == "scatter_nd_":
        getattr(tfo, form + op)(view(rnd, target, dtype, True), indices, updates, **policy)
    elif form:
        tensor, out = view(rnd, target, dtype), maybe_out(rnd, target, dtype)
        getattr(tfo, form + op)(tensor, indices, updates, out=out, **policy)
    else:
        fills = [None, 0, 1, *[np.inf, -np.inf] * (dtype[0] == "f" and op != "argmax")]
        fill = rnd.choice(fills) if dtype in NUMBERS else None
        out = None if op in ("mean", "argmax") else maybe_out(rnd, target, dtype)
        tfo.scatter_nd(indices, updates, target, reduce=op, fill_value=fill, out=out, **policy)


def segments(rnd):
    (rows, *row), dtype = shape(rnd, rnd.randint(1, 3)), rnd.choice(NUMBERS)
    count = rnd.randint(1, max(min(8 ** rnd.randint(1, 8), 2**28 // math.prod(row)), 1))
    ids, options = view(rnd, (count,), rnd.choice(["int32", "int64"])), {}
    options["reduce"] = rnd.choice(["sum", "sum", "max", "mean", "var", "count", "first", "argmin"])
    if rnd.random() < 0.4:
        options["indices"] = view(rnd, (count,), rnd.choice(["int32", "int64"]))
    if options["reduce"] == "sum" and rnd.random() < 0.5:
        options["weights"] = view(rnd, (count,), dtype)
    axis = options["axis"] = rnd.randint(0, len(row))
    data = view(rnd, (*row[:axis], rows if "indices" in options else count, *row[axis:]), dtype)
    if rnd.random() < 0.25:
        ids, options["offsets"] = None, view(rnd, (rows + 1,), ids.dtype)
    tfo.segment_reduce(data, ids, rows, **options)


def gather(rnd):
    target, indices, rows, policy = indexing(rnd)
    dtype = rnd.choice(ANY_ITEMS)
    params = view(rnd, target, dtype)
    if rnd.random() < 0.7:
        tfo.gather_nd(params, indices, out=maybe_out(rnd, rows, dtype), **policy)
    else:
        positions = view(rnd, (rnd.randint(1, 300),), rnd.choice(["int32", "int64"]))
        tfo.gather(params, positions, axis=rnd.randrange(len(target)), **policy)


def copy(rnd):
    sizes, dtype = shape(rnd, rnd.randint(1, MAX_RANK)), rnd.choice(ANY_ITEMS)
    source, out = view(rnd, sizes, dtype), maybe_out(rnd, sizes, dtype)
    begin = [rnd.choice([0, 0, rnd.randrange(size)]) for size in sizes]
    spec = begin, sizes, [rnd.choice([1, 1, 2, 3]) for _ in sizes]
    part = view(rnd, source[tuple(map(slice, *spec))].shape, dtype)
    rnd.choice(
        [
            lambda: tfo.copy(source, out=out),
            lambda: tfo.copyto(view(rnd, sizes, dtype, True), source),
            lambda: tfo.concat([source, view(rnd, sizes, dtype)], rnd.randrange(len(sizes))),
            lambda: tfo.stack([source] * rnd.randint(1, 5), rnd.randint(0, len(sizes) - 1)),
            lambda: tfo.pad(source, 1, rnd.choice(["constant", "edge"][: 1 + (len(sizes) < 5)])),
            lambda: tfo.roll(source, 3, -1, out=out),
            lambda: tfo.copy(view(rnd, sizes, rnd.choice(NUMBERS)), dtype="float32"),
            lambda: tfo.copy(view(rnd, sizes, "uint8"), dtype="float32", scale=0.5),
            lambda: tfo.reverse(source, [rnd.random() < 0.5 for _ in sizes], out=out),
            lambda: tfo.broadcast_to(source[..., :1], sizes, out=out),
            lambda: tfo.strided_slice(source, *spec),
            lambda: tfo.strided_slice_grad(sizes, *spec, part, out=out),
            lambda: tfo.strided_slice_assign(view(rnd, sizes, dtype, True), *spec, part),
            lambda: tfo.tensor_strided_slice_update(source, *spec, part, out=out),
        ]
    )()


def add_n(rnd):
    sizes, dtype = shape(rnd, rnd.randint(1, MAX_RANK)), rnd.choice(NUMBERS)
    inputs = [view(rnd, sizes, dtype) for _ in range(rnd.randint(1, 12))]
    tfo.add_n(inputs, out=maybe_out(rnd, sizes, dtype))
