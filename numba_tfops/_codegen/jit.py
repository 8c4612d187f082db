"""Taking Numba's compiler, in a way that Ctrl-C cannot leave it locked."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import numba
from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock

P = ParamSpec("P")
Result = TypeVar("Result")
# The plain locks inside Numba's and llvmlite's. Those two are taken and released by Python code,
# so an interrupt can come between taking one and the `try` that would release it.
_COMPILER, _LLVM = global_compiler_lock._lock, ffi.lib._lock._lock


def with_compiler(function: Callable[P, Result]) -> Callable[P, Result]:
    """Run `function` under the compiler's lock, which a fork waits for too.

    NUMBA_DISABLE_JIT does not apply meanwhile, since kernels cannot run as Python.
    """

    @wraps(function)
    def locked(*args: P.args, **kwargs: P.kwargs) -> Result:
        not_held = [lock for lock in (_COMPILER, _LLVM) if not lock._is_owned()]
        try:
            with _COMPILER:
                disabled = numba.config.DISABLE_JIT
                try:
                    numba.config.DISABLE_JIT = False
                    return function(*args, **kwargs)
                finally:
                    numba.config.DISABLE_JIT = disabled
        except BaseException:
            for lock in not_held:
                while lock._is_owned():
                    lock.release()
            raise

    return locked
