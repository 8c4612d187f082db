"""Race casting copies, and the ops that join and extend arrays."""

from functools import partial

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import torch

import numba_tfops as tfo
from bench.harness import racing

jax.config.update("jax_enable_x64", True)
RNG = np.random.default_rng(0)


def filled(shape, dtype):
    return RNG.integers(0, 128, shape).astype(dtype)


def with_jax(function, *arrays):
    compiled, arrays = jax.jit(function), [jnp.array(array) for array in arrays]
    return lambda: compiled(*arrays).block_until_ready()


def normalising(height, width):
    image, scale = filled((height, width, 3), "u1"), np.float32(1 / 255)
    planes, tensor = image[..., ::-1].transpose(2, 0, 1), torch.from_numpy(image)
    as_planes = {"dtype": torch.float32, "memory_format": torch.contiguous_format}
    return partial(tfo.copy, planes, dtype="float32", scale=scale), {
        "NumPy": partial(np.multiply, planes, scale, order="C"),
        "PyTorch": lambda: tensor.permute(2, 0, 1).to(**as_planes).flip(0).mul_(scale),
        "JAX": with_jax(lambda x: x[..., ::-1].transpose(2, 0, 1) * scale, image),
        "OpenCV": partial(cv2.dnn.blobFromImage, image, float(scale), swapRB=True),
    }


LAYOUTS = {
    "contiguous": lambda make: (make((1000, 1200)), "C"),
    "Fortran order": lambda make: (make((1200, 1000)).T, "F"),
    "transposed": lambda make: (make((1200, 1000)).T, "C"),
    "every other column": lambda make: (make((1000, 1200))[:, ::2], "C"),
    "3 of 4 channels": lambda make: (make((400, 600, 4))[..., :3], "C"),
}


def casting(source, target, layout):
    view, order = LAYOUTS[layout](partial(filled, dtype=source))
    out = np.empty(view.shape, target, order)
    return partial(tfo.copyto, out, view), {"NumPy": lambda: np.copyto(out, view, "unsafe") or out}


def padding(shape, dtype, mode):
    image, widths = filled(shape, dtype), ((16, 16), (16, 16), (0, 0))
    border = cv2.BORDER_CONSTANT if mode == "constant" else cv2.BORDER_REFLECT_101
    peers = {
        "NumPy": partial(np.pad, image, widths, mode),
        "JAX": with_jax(lambda x: jnp.pad(x, widths, mode), image),
        "OpenCV": partial(cv2.copyMakeBorder, image, 16, 16, 16, 16, border),
    }
    if mode == "constant":
        pad = torch.nn.functional.pad
        peers["PyTorch"] = partial(pad, torch.from_numpy(image), (0, 0, 16, 16, 16, 16))
    return partial(tfo.pad, image, widths, mode), peers


def joining(op, shapes, dtype, axis):
    arrays = [filled(shape, dtype) for shape in shapes]
    peers = {"NumPy": partial(getattr(np, op), arrays, axis)}
    if len(arrays) < 1000:
        peers["PyTorch"] = partial(getattr(torch, op), [*map(torch.from_numpy, arrays)], axis)
        peers["JAX"] = with_jax(lambda *xs: getattr(jnp, op)(xs, axis=axis), *arrays)
    if (op, axis) == ("stack", -1):
        peers["OpenCV"] = partial(cv2.merge, arrays)
    return partial(getattr(tfo, op), arrays, axis), peers


def extending(op, shape, *options):
    array = filled(shape, "f4")
    return partial(getattr(tfo, op), array, *options), {
        "NumPy": partial(getattr(np, op), array, *options),
        "PyTorch": partial(getattr(torch, op), torch.from_numpy(array), *options),
        "JAX": with_jax(lambda x: getattr(jnp, op)(x, *options), array),
    }


CASTS = ("u1", "f4"), ("i2", "f8"), ("f8", "f4"), ("f4", "f2"), ("i4", "i8"), ("i8", "i4")
GROUPS = {
    "BGR HWC to scaled RGB CHW": {
        f"{height} x {width}": partial(normalising, height, width)
        for height, width in ((224, 224), (480, 640), (720, 1280), (1080, 1920))
    },
    "Casts": {
        f"{np.dtype(source)} to {np.dtype(target)}, {layout}": partial(
            casting, source, target, layout
        )
        for source, target in CASTS
        for layout in LAYOUTS
    },
    "Joining and extending": {
        **{
            f"pad {np.dtype(dtype)}{list(shape)}, {mode}": partial(padding, shape, dtype, mode)
            for shape, dtype in (((224, 224, 3), "f4"), ((1080, 1920, 3), "u1"))
            for mode in ("constant", "reflect")
        },
        "stack 32 images": partial(joining, "stack", [(224, 224, 3)] * 32, "u1", 0),
        "stack 128 images": partial(joining, "stack", [(3, 224, 224)] * 128, "f4", 0),
        "concat narrow columns": partial(
            joining, "concat", [(500_000, n) for n in (3, 1, 4)], "f4", 1
        ),
        "stack uint8 planes last": partial(joining, "stack", [(1080, 1920)] * 3, "u1", -1),
        "stack 8 columns last": partial(joining, "stack", [(500_000,)] * 8, "f4", -1),
        "roll two axes": partial(extending, "roll", (1000, 1000), (100, -30), (0, 1)),
        "roll short rows": partial(extending, "roll", (200_000, 16), 3, 1),
        "tile": partial(extending, "tile", (300, 200), (4, 5)),
    },
    "Many small arrays": {
        "concat 10,000": partial(
            joining, "concat", [(1 + n % 9, 4) for n in range(10_000)], "f4", 0
        )
    },
}

add_arguments = racing.add_arguments


def run(options):
    racing.race_cases(GROUPS, options, tolerance=1e-6)
