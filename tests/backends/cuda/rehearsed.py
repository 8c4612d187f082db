"""Which kernels a call launches, found without running it."""

import numpy as np

from numba_tfops._backends.cuda.rehearsing import Rehearsal
from numba_tfops._ops.table import OPS


def blank(shape, dtype="f4"):
    """A contiguous array of any size, whose memory is never touched."""
    return np.empty(shape, dtype)


def kernels_of(function, *args, capability=(9, 0), **kwargs):
    specs = []
    OPS[function.__name__].perform(Rehearsal(specs.append, capability), args, kwargs)
    return specs


def names(specs):
    return [spec.factory.partition(".")[2] for spec in specs]
