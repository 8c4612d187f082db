"""The floating-point mode for the arithmetic and casts that are left to NumPy."""

import ctypes
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_SUBNORMAL = math.ulp(0.0)
_DEFAULT_ENVIRONMENT = ctypes.c_void_p(-1)  # Linux's FE_DFL_ENV


@contextmanager
def plain_floats() -> Iterator[None]:
    """No warnings, and subnormals kept even if the calling thread flushes them to zero."""
    with np.errstate(all="ignore"):
        if _SUBNORMAL + _SUBNORMAL or sys.platform != "linux":
            yield
            return
        c, saved = ctypes.CDLL(None), ctypes.create_string_buffer(256)
        c.fegetenv(saved)
        try:
            c.fesetenv(_DEFAULT_ENVIRONMENT)
            yield
        finally:
            c.fesetenv(saved)
