"""Hooks that record a program's calls for `warmup --from`. They vanish unless it is asked for."""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

Op = TypeVar("Op", bound=Callable[..., Any])

VARIABLE = "NUMBA_TFOPS_RECORD"
_setting = os.environ.get(VARIABLE)
# Absolute, since the program may change its working folder.
PATH = os.path.abspath(os.path.expanduser(_setting)) if _setting else None


def recorded(op: Op) -> Op:
    """Mark a public op."""
    if PATH is None:
        return op

    @wraps(op)
    def recording(*args: Any, **kwargs: Any) -> Any:
        from numba_tfops._warmup.recorder import call_op  # it imports modules that import this one

        return call_op(PATH, op, args, kwargs)

    return recording  # type: ignore[return-value]


def record_methods(device: type) -> None:
    """Record what TensorArray and the gradients ask of a device class without calling an op."""
    if PATH is None:
        return
    from numba_tfops._warmup.equivalents import EQUIVALENTS

    for name, equivalent in EQUIVALENTS.items():
        setattr(device, name, _recorded_method(PATH, getattr(device, name), equivalent))


def _recorded_method(path: str, method: Any, equivalent: Any) -> Any:
    @wraps(method)
    def recording(*args: Any, **kwargs: Any) -> Any:
        from numba_tfops._warmup.recorder import call_method

        return call_method(path, method, equivalent, args, kwargs)

    return recording
