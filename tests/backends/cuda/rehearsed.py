"""Which kernels a call launches, found without running it."""

import numpy as np

from numba_tfops._backends.cuda.rehearsing import Rehearsal
from numba_tfops._warmup.rehearsal import playing_on


def blank(shape, dtype="f4"):
    """A contiguous array of any size, whose memory is never touched."""
    return np.empty(shape, dtype)


def kernels_of(function, *args, capability=(9, 0), **kwargs):
    specs = []
    with playing_on(Rehearsal(specs.append, capability)):
        function.__wrapped__(*args, **kwargs)  # the op's general route
    return specs


def names(specs):
    return [spec.factory.partition(".")[2] for spec in specs]
