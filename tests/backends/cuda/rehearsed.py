"""Which kernels a call launches, found without running it."""

import numpy as np

from numba_tfops._backends import cuda
from numba_tfops._backends.dispatch import FALLBACK
from tests.support.checks import map_arrays


class _Foreign(np.ndarray):
    """Not a plain array, so a call on it goes to the fallback device."""


def blank(shape, dtype="f4"):
    """A contiguous array of any size, whose memory is never touched."""
    return np.empty(shape, dtype)


def kernels_of(function, *args, capability=(9, 0), **kwargs):
    specs = []
    with cuda.rehearsal(specs.append, capability) as device:
        token = FALLBACK.set(device)
        try:
            function(*map_arrays(lambda array: array.view(_Foreign), args), **kwargs)
        finally:
            FALLBACK.reset(token)
    return specs


def names(specs):
    return [spec.factory.partition(".")[2] for spec in specs]
