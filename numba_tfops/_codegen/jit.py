"""Kernels cannot run as Python, so they compile under NUMBA_DISABLE_JIT too."""

from collections.abc import Iterator
from contextlib import contextmanager

import numba
from numba.core.compiler_lock import global_compiler_lock


@contextmanager
def jit_enabled() -> Iterator[None]:
    with global_compiler_lock:
        disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, False
        try:
            yield
        finally:
            numba.config.DISABLE_JIT = disabled
