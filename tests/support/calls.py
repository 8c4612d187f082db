"""Random well-formed calls of every op. Only their indices and divisors may be bad."""

import math
from typing import NamedTuple

import numpy as np

from tests.support import reference, values
from tests.support.checks import map_arrays
from tests.support.dtypes import INDEX_DTYPES, INTEGERS
from tests.support.values import MAX_ELEMENTS, chance

MASKS = ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"]
INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1


class Call(NamedTuple):
    name: str
    args: tuple
    kwargs: dict

    @property
    def in_place(self):
        return self.name.startswith(("scatter_nd_", "strided_slice_assign", "copyto", "put_"))

    def run(self, tfo, **extra):
        return getattr(tfo, self.name)(*self.args, **self.kwargs, **extra)

    def converted(self, convert):
        """The same call, with `convert` applied to each of its arrays."""
        args, named = map_arrays(convert, (self.args, list(self.kwargs.values())))
        return self._replace(args=args, kwargs=dict(zip(self.kwargs, named, strict=True)))

    def expected(self):
        return reference.evaluate(self.name, *self.args, **self.kwargs)


def call(name, *args, **kwargs):
    return Call(name, args, kwargs)


def _indices_and_policy(rnd, outer, sizes):
    policy = {}
    if chance(rnd, 45):
        policy["bad_indices_policy"] = rnd.choice(["ignore", "wrap"])
    if chance(rnd, 25):
        policy["wrap_negative"] = True
    stray = chance(rnd, 80 if policy else 10)
    return values.indices(rnd, outer, sizes, INDEX_DTYPES, stray), policy


def _outer(rnd, width, low=1):
    return values.shape(rnd, rnd.choice([low, 1, 1, 2, 3]), MAX_ELEMENTS // max(width, 1))


def _depth(rnd, rank):
    return 0 if chance(rnd, 6) or not rank else rnd.randint(1, rank)


def _as_tuple(indices):
    return tuple(indices[..., axis] for axis in range(indices.shape[-1]))


def _repeating(rnd, shape):
    return tuple(1 if chance(rnd, 40) else size for size in shape)


def scatter_arguments(rnd, dtype):
    """(shape, indices, updates, policy), with indices and updates in any of their forms."""
    shape = values.shape(rnd, values.rank(rnd, low=1))
    depth = _depth(rnd, len(shape))
    outer = _outer(rnd, math.prod(shape[depth:]))
    indices, policy = _indices_and_policy(rnd, outer, shape[:depth])
    updates_shape = outer + shape[depth:]
    if chance(rnd, 20):
        updates_shape = rnd.choice([(), _repeating(rnd, updates_shape)])
    if depth and chance(rnd, 10):
        indices = _as_tuple(indices)
    elif indices.shape[1:] == (1,) and (updates_shape or len(shape) == 1) and chance(rnd, 30):
        indices = indices[:, 0]
    return shape, indices, values.array(rnd, updates_shape, dtype), policy


def scatter(rnd, dtype, op):
    shape, indices, updates, options = scatter_arguments(rnd, dtype)
    if op == "div" and dtype in INTEGERS and not chance(rnd, 15):
        updates[updates == 0] = 1
    name = rnd.choice([f"scatter_nd_{op}", f"tensor_scatter_nd_{op}"])
    if name.startswith("scatter") and chance(rnd, 10):
        options["use_locking"] = True
    return call(name, values.array(rnd, shape, dtype), indices, updates, **options)


def _reduction_options(rnd, dtype, reduce):
    options = {"reduce": reduce}
    if chance(rnd, 40):
        fill_dtype = "i8" if reduce in ("argmin", "argmax", "count") else dtype
        options["fill_value"] = values.array(rnd, (), fill_dtype)[()]
    if reduce in ("var", "std"):
        options["ddof"] = rnd.randint(0, 2)
    return options


def scatter_nd(rnd, dtype, reduce="add"):
    shape, indices, updates, policy = scatter_arguments(rnd, dtype)
    options = _reduction_options(rnd, dtype, reduce)
    return call("scatter_nd", indices, updates, shape, **options, **policy)


def segment_reduce(rnd, dtype, reduce="add", skipna=False, weighted=False):
    others = values.shape(rnd, rnd.choice([0, 1, 1, 2, 3]), MAX_ELEMENTS // 30)
    axis, (size, table) = rnd.randint(0, len(others)), values.shape(rnd, 2, 400)
    outer = _outer(rnd, 2 * math.prod(others), low=0)
    gathers = len(outer) == 1 and chance(rnd, 50)
    both, options = _indices_and_policy(rnd, outer, [size, table][: 1 + gathers])
    slices = others[:axis] + outer + others[axis:]
    shape = (*others[:axis], table, *others[axis:]) if gathers else slices
    if axis == len(shape):
        return segment_reduce(rnd, dtype, reduce, skipna, weighted)
    data = values.array(rnd, shape, dtype)
    options |= _reduction_options(rnd, dtype, reduce) | {
        "axis": axis - len(shape) * chance(rnd, 30)
    }
    if skipna:
        options["skipna"] = True
        data[values.generator(rnd).random(shape) < 0.3] = np.nan
    if gathers:
        options["indices"] = both[..., 1]
    if weighted:
        options["weights"] = values.array(rnd, rnd.choice([outer, _repeating(rnd, slices)]), dtype)
    if len(outer) == 1 and chance(rnd, 30):
        offsets = sorted(rnd.randint(0, outer[0]) for _ in range(size + 1))
        return call("segment_reduce", data, offsets=np.array(offsets), **options)
    return call("segment_reduce", data, both[..., 0], size, **options)


def _gather_call(rnd, name, shape, dtype, indices, options):
    if options.get("bad_indices_policy") == "ignore" and chance(rnd, 60):
        options["fill_value"] = values.array(rnd, (), dtype)[()]
    return call(name, values.array(rnd, shape, dtype), indices, **options)


def _batch_dims(rnd, rank):
    return rnd.randrange(rank) if chance(rnd, 40) else 0


def _along(rnd):
    """An array's shape, indices along one of its axes, that axis, and the shape that they pick."""
    picked = values.shape(rnd, values.rank(rnd, low=1))
    axis, (size,) = rnd.randrange(len(picked)), values.shape(rnd, 1, 40)
    shape = [size if at == axis else 1 if chance(rnd, 10) else n for at, n in enumerate(picked)]
    own = [1 if at != axis and chance(rnd, 35) else n for at, n in enumerate(picked)]
    indices = values.indices(rnd, tuple(own), [size], INDEX_DTYPES, chance(rnd, 10))[..., 0]
    if indices.dtype.kind == "i" and chance(rnd, 40):
        indices = np.where(indices % 2, indices, indices - size)
    picked = [own[at] if at == axis or n == 1 else n for at, n in enumerate(shape)]
    return tuple(shape), indices, axis - len(shape) * chance(rnd, 30), tuple(picked)


def take_along_axis(rnd, dtype):
    shape, indices, axis, _ = _along(rnd)
    return call("take_along_axis", values.array(rnd, shape, dtype), indices, axis)


def put_along_axis(rnd, dtype, reduce="update"):
    shape, indices, axis, picked = _along(rnd)
    given = rnd.choice([picked, picked, _repeating(rnd, picked)[rnd.randint(0, len(picked)) :]])
    arrays = values.array(rnd, shape, dtype), indices, values.array(rnd, given, dtype)
    return call("put_along_axis", *arrays, axis, reduce=reduce)


def gather_nd(rnd, dtype):
    shape = values.shape(rnd, values.rank(rnd, low=1))
    batch = _batch_dims(rnd, len(shape))
    end = batch + _depth(rnd, len(shape) - batch)
    outer = shape[:batch] + _outer(rnd, math.prod(shape[:batch] + shape[end:]), low=0)
    indices, options = _indices_and_policy(rnd, outer, shape[batch:end])
    if outer and end > batch and chance(rnd, 10):
        indices = _as_tuple(indices)
    return _gather_call(rnd, "gather_nd", shape, dtype, indices, {"batch_dims": batch, **options})


def gather(rnd, dtype):
    shape = values.shape(rnd, values.rank(rnd, low=1))
    batch = _batch_dims(rnd, len(shape))
    axis = rnd.randint(batch, len(shape) - 1)
    outer = shape[:batch] + _outer(rnd, math.prod(shape[:axis] + shape[axis + 1 :]), low=0)
    indices, options = _indices_and_policy(rnd, outer, [shape[axis]])
    spellings = [axis, axis - len(shape)] + [None] * (axis == batch)
    options |= {"axis": rnd.choice(spellings), "batch_dims": batch}
    return _gather_call(rnd, "gather", shape, dtype, indices[..., 0], options)


def _range_entry(rnd, size):
    """(begin, end, stride) of a range that seldom comes out empty."""
    low, high = rnd.randint(0, size // 3), size - rnd.randint(0, size // 3)
    stride = rnd.choice([1, 1, 1, -1, -1, 2, -2, 3, -5])
    bounds = [low, high] if stride > 0 else [high - 1, low - 1 - size]
    if chance(rnd, 15):
        wild = [INT64_MIN, INT64_MAX, rnd.randint(-size - 2, size + 2)]
        bounds[rnd.randint(0, 1)] = rnd.choice(wild)
    return (*bounds, stride)


def slice_spec(rnd, shape):
    """(begin, end, strides, masks) for an array of `shape`, with noise in every unused field."""
    explicit = len(shape) - (rnd.randint(0, len(shape)) if chance(rnd, 40) else 0)
    split = rnd.randint(0, explicit) if chance(rnd, 30) else None
    sizes = list(shape[:explicit])
    if split is not None:
        sizes[split:] = [..., *shape[len(shape) - explicit + split :]]
    while chance(rnd, 20) and len(sizes) < len(shape) + 3:
        sizes.insert(rnd.randint(0, len(sizes)), None)
    entries, masks = [], dict.fromkeys(MASKS, 0)
    for position, size in enumerate(sizes):
        flags = [name for name in MASKS[:2] if chance(rnd, 25)]
        if size is ... or size is None:
            winner, *beaten = MASKS[2:] if size is ... else MASKS[3:]
            flags += [winner, *(name for name in beaten if chance(rnd, 20))]
            entries.append((rnd.randint(-2, 2), rnd.randint(-2, 2), rnd.randint(0, 1)))
        elif size and chance(rnd, 15):
            flags.append("shrink_axis_mask")
            entries.append((rnd.randint(-size, size - 1), rnd.randint(-2, 2), rnd.randint(1, 2)))
        else:
            entries.append(_range_entry(rnd, size))
        for name in flags:
            masks[name] |= 1 << position
    begin, end, strides = ([entry[field] for entry in entries] for field in range(3))
    return begin, end, strides, masks


def _sliced(rnd):
    shape = values.shape(rnd, values.rank(rnd), 4 * MAX_ELEMENTS)
    *spec, masks = slice_spec(rnd, shape)
    return shape, spec, masks, np.empty(shape, bool)[reference.subscript(*spec, **masks)].shape


def _broadcastable(rnd, shape):
    return _repeating(rnd, shape)[rnd.randint(0, len(shape)) if chance(rnd, 40) else 0 :]


def _assigned(rnd, shape, dtype):
    if chance(rnd, 35):
        shape = _broadcastable(rnd, shape)
    return values.array(rnd, (1, 1) * chance(rnd, 10) + shape, dtype)


def strided_slice(rnd, dtype):
    shape, spec, masks, _ = _sliced(rnd)
    return call("strided_slice", values.array(rnd, shape, dtype), *spec, **masks)


def strided_slice_grad(rnd, dtype):
    shape, spec, masks, window = _sliced(rnd)
    return call("strided_slice_grad", shape, *spec, values.array(rnd, window, dtype), **masks)


def strided_slice_assign(rnd, dtype):
    shape, spec, masks, window = _sliced(rnd)
    ref, value = values.array(rnd, shape, dtype), _assigned(rnd, window, dtype)
    return call("strided_slice_assign", ref, *spec, value, **masks)


def tensor_strided_slice_update(rnd, dtype):
    return strided_slice_assign(rnd, dtype)._replace(name="tensor_strided_slice_update")


def _any_array(rnd, dtype):
    return values.array(rnd, values.shape(rnd, values.rank(rnd), 4 * MAX_ELEMENTS), dtype)


def copy(rnd, dtype):
    return call("copy", _any_array(rnd, dtype))


def cast(rnd, source, target, scales=False):
    """A copy to another dtype, whose integers all fit."""
    view = _any_array(rnd, source)
    if target.kind in "biu":
        view[view != view.astype(target)] = 1
    options = {"dtype": target}
    for name in rnd.choice([["scale"], ["offset"], ["scale", "offset"]]) if scales else ():
        options[name] = values.array(rnd, _broadcastable(rnd, view.shape), "f4")
    if not scales and chance(rnd, 30):
        shape = view.shape if chance(rnd, 70) else (2, *view.shape)
        return call("copyto", values.array(rnd, shape, target), view)
    return call("copy", view, **options)


def _joined(rnd, name, dtype, low):
    count = rnd.choice([1, 2, 2, 3, 3, 4, 7, 20])
    shape = values.shape(rnd, values.rank(rnd, low), 4 * MAX_ELEMENTS // count)
    rank = len(shape) + 1 - low
    axis = rnd.choice([rnd.randrange(rank), rank - 1])
    shapes = [list(shape) for _ in range(count)]
    for each in shapes if name == "concat" and chance(rnd, 70) else ():
        each[axis] = rnd.choice([0, 1, 1, 2, 3, shape[axis]])
    arrays = [values.array(rnd, tuple(each), dtype) for each in shapes]
    return call(name, arrays, axis - rank * chance(rnd, 30))


def concat(rnd, dtype):
    return _joined(rnd, "concat", dtype, 1)


def stack(rnd, dtype):
    return _joined(rnd, "stack", dtype, 0)


def pad(rnd, dtype):
    shape = values.shape(rnd, min(values.rank(rnd), 5), MAX_ELEMENTS // 4)
    widths = [0, 0, 1, 1, 2, 3] + [9, 70] * (len(shape) < 3)
    paddings = [[rnd.choice(widths) for _ in range(2)] for _ in shape]
    paddings = rnd.choice([paddings] * 5 + [1, (2, 1)])
    mode = rnd.choice(["constant", "constant", "reflect", "SYMMETRIC", "edge", "wrap"])
    tensor = values.array(rnd, shape, dtype)
    if mode != "constant" and tensor.size:
        return call("pad", tensor, paddings, mode)
    options = {"constant_values": values.array(rnd, (), dtype)[()]} if chance(rnd, 60) else {}
    return call("pad", tensor, paddings, **options)


def tile(rnd, dtype):
    shape = values.shape(rnd, min(values.rank(rnd), 4), MAX_ELEMENTS // 4)
    count = max(len(shape) + rnd.choice([0, 0, 0, -1, 1]), 0)
    multiples = [rnd.choice([1, 1, 1, 2, 2, 3, 3, 5, 0]) for _ in range(count)]
    return call("tile", values.array(rnd, shape, dtype), multiples)


def roll(rnd, dtype):
    tensor = _any_array(rnd, dtype)
    axes = [rnd.randrange(-tensor.ndim, tensor.ndim) for _ in range(rnd.randint(0, tensor.ndim))]
    shifts = [rnd.randint(-9, 9) for _ in axes]
    return call("roll", tensor, rnd.choice([shifts, *shifts[:1]]), axes)


def copyto(rnd, dtype):
    destination = _any_array(rnd, dtype)
    return call("copyto", destination, _assigned(rnd, destination.shape, dtype))


def broadcast_to(rnd, dtype):
    shape = values.shape(rnd, values.rank(rnd), 4 * MAX_ELEMENTS)
    return call("broadcast_to", values.array(rnd, _broadcastable(rnd, shape), dtype), shape)


def reverse(rnd, dtype):
    tensor = _any_array(rnd, dtype)
    flags = [chance(rnd, 50) for _ in tensor.shape]
    axes = [axis - tensor.ndim * chance(rnd, 30) for axis, flag in enumerate(flags) if flag]
    return call("reverse", tensor, rnd.choice([axes, axes[::-1], flags, *axes[:1]]))


def add_n(rnd, dtype):
    count = rnd.randint(1, 40 if chance(rnd, 20) else 9)
    shape = values.shape(rnd, values.rank(rnd), 4 * MAX_ELEMENTS // count)
    return call("add_n", [values.array(rnd, shape, dtype) for _ in range(count)])
