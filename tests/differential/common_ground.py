"""Narrow a generated call to what both libraries define alike, and perhaps break it.

Each restriction here matches a row of docs/differences.md. `None` means that none is left.
"""

import math

import numpy as np

from tests.support import calls, reference, values
from tests.support.dtypes import HALVES, INTEGERS, NUMERIC, supports
from tests.support.values import chance

MAX_DEPTH, MAX_RANK, MAX_BROADCAST_RANK = 7, 8, 5  # TensorFlow has no kernels beyond these
# TensorFlow sums up to this many inputs of add_n left to right, and regroups more.
ORDERED_ADD_N = 9
# Few enough that TensorFlow applies them in order, no product underflows, and a sum of ones is
# exact in bfloat16.
MAX_UPDATES = 200


def _dtypes(*names):
    return [np.dtype(name) for name in names]


def _tame(rnd, shape, dtype, exact=False):
    """No NaN, -0, subnormal or zero divisor; `exact` values sum alike in any order or precision."""
    if exact:
        return values.generator(rnd).integers(-1, 2, shape).astype(dtype)
    array = values.array(rnd, shape, dtype, styles=["plain"])
    if dtype in INTEGERS:
        array[array == 0] = 1
    return array


def _plain_indices(rnd, indices):
    indices = np.stack(indices, axis=-1) if isinstance(indices, tuple) else indices
    return indices.astype(rnd.choice(["i4", "i8"]))


def _policy(options):
    return {"bad_indices_policy": "ignore"} if options.get("bad_indices_policy") == "ignore" else {}


def _scatter_dtypes(op):
    if op in ("mul", "div"):  # TensorFlow rounds halves at each step, and divides complex its way
        return _dtypes("f4", "f8", "i4", "i8", "i1", "u1")
    return [
        dtype for dtype in NUMERIC if supports(op, dtype) and (dtype.kind != "b" or op == "update")
    ]


def scatter(rnd, name):
    op = "add" if name == "scatter_nd" else name.rpartition("_")[2]
    dtype = rnd.choice(_scatter_dtypes(op))
    shape, indices, _, options = calls.scatter_arguments(rnd, dtype)
    indices = _plain_indices(rnd, indices)
    indices = indices[:, None] if indices.ndim == 1 else indices
    *outer, depth = indices.shape
    if not (1 <= depth <= MAX_DEPTH and all(shape) and 0 < math.prod(outer) <= MAX_UPDATES):
        return None
    exact = dtype in HALVES and op in ("add", "sub")
    target, updates = (_tame(rnd, s, dtype, exact) for s in (shape, (*outer, *shape[depth:])))
    if op in ("mul", "div"):  # their stand-ins take no policy, and do not check the row width
        return calls.call(name, target, indices, updates)
    updates, policy = _perhaps_stretched(rnd, updates), _policy(options)
    if name == "scatter_nd":
        return calls.call(name, indices, updates, shape, **policy)
    return calls.call(name, target, indices, updates, **policy)


def _perhaps_stretched(rnd, array):
    if not array.ndim or not chance(rnd, 10):
        return array
    shape = list(array.shape)
    shape[rnd.randrange(array.ndim)] += 2
    return np.resize(array, shape)


def gather(rnd, name):
    _, (params, indices), options = getattr(calls, name)(rnd, rnd.choice(NUMERIC))
    indices = _perhaps_stretched(rnd, _plain_indices(rnd, indices))
    kept = {key: options[key] for key in ("axis", "batch_dims") if key in options}
    if not params.size:
        return None
    if name == "gather_nd":
        depth = kept["batch_dims"] + indices.shape[-1]
        if depth > MAX_DEPTH or (kept["batch_dims"] and not indices.size):
            return None
        kept |= _policy(options)
    elif chance(rnd, 5):
        kept["axis"] = params.ndim
    return calls.call(name, params, indices, **kept)


def _break_spec(rnd, begin, end, strides, masks):
    entry = rnd.randrange(len(begin))
    fault = rnd.choice(["stride", "length", "surplus", *calls.MASKS[2:]])
    if fault == "stride":
        strides[entry] = 0
    elif fault == "length":
        end.pop()
    elif fault == "surplus":
        for entries in (begin, end, strides):
            entries.append(1)
    else:
        masks[fault] ^= 1 << entry


def slicing(rnd, name):
    _, (first, *spec), masks = getattr(calls, name)(rnd, rnd.choice(NUMERIC))
    spec, value = spec[:3], [_perhaps_stretched(rnd, array) for array in spec[3:]]
    shape = first if name == "strided_slice_grad" else first.shape
    if spec[0] and chance(rnd, 15):
        _break_spec(rnd, *spec, masks)
    try:
        window = np.empty(shape, bool)[reference.subscript(*spec, **masks)]
    except (IndexError, ValueError):
        window = None
    if len(shape) > MAX_RANK or (value and window is not None and not window.size):
        return None
    return calls.call(name, first, *spec, *value, **masks)


def reverse(rnd, name):
    tensor = calls.reverse(rnd, rnd.choice(NUMERIC)).args[0]
    axes = [axis - tensor.ndim * chance(rnd, 30) for axis in range(tensor.ndim) if chance(rnd, 50)]
    if chance(rnd, 15):
        axes.append(rnd.randint(-tensor.ndim - 1, tensor.ndim))
    return calls.call(name, tensor, axes) if tensor.ndim <= MAX_RANK else None


def broadcast_to(rnd, name):
    array, shape = calls.broadcast_to(rnd, rnd.choice(NUMERIC)).args
    array = _perhaps_stretched(rnd, array)
    return calls.call(name, array, shape) if len(shape) <= MAX_BROADCAST_RANK else None


def joining(rnd, name):
    arrays, axis = getattr(calls, name)(rnd, rnd.choice(NUMERIC)).args
    if not all(array.size for array in arrays):  # TensorFlow does not check the shapes of those
        return None
    return calls.call(name, [*arrays[:-1], _perhaps_stretched(rnd, arrays[-1])], axis)


def pad(rnd, name):
    _, (tensor, paddings, *mode), options = calls.pad(rnd, rnd.choice(_dtypes("f4", "i8", "c8")))
    if not tensor.ndim:
        return None
    paddings, mode = np.broadcast_to(paddings, (tensor.ndim, 2)), [*mode, "constant"][0].upper()
    room = {"CONSTANT": np.inf, "SYMMETRIC": 0, "REFLECT": -1}.get(mode, -np.inf)
    if (np.array(tensor.shape) + room < paddings.T).any():
        return None
    fill = _tame(rnd, (), tensor.dtype)[()] if options else 0
    return calls.call(name, tensor, paddings.tolist(), mode, fill)


def tile(rnd, name):
    tensor, multiples = calls.tile(rnd, rnd.choice(_dtypes("f4", "i8", "c8", "u1"))).args
    return calls.call(name, tensor, multiples) if 0 < len(multiples) == tensor.ndim else None


def roll(rnd, name):
    tensor, shifts, axes = calls.roll(rnd, rnd.choice(_dtypes("f4", "i8", "c8", "u1"))).args
    return calls.call(name, tensor, shifts, axes) if axes and np.ndim(shifts) else None


def add_n(rnd, name):
    dtype = rnd.choice([dtype for dtype in NUMERIC if dtype.kind != "b"])
    (inputs,) = calls.add_n(rnd, dtype).args
    exact = dtype not in INTEGERS and (dtype in HALVES or len(inputs) > ORDERED_ADD_N)
    inputs = [_tame(rnd, array.shape, dtype, exact) for array in inputs]
    return calls.call(name, [*inputs[:-1], _perhaps_stretched(rnd, inputs[-1])])
