"""The names that users' `@njit(cache=True)` files hold. Nothing here may be renamed.

A file written now names only this module: as the home of each compiled function, and for
`Deferred`. It also holds the name and arguments of a function in `_overloads.explaining`.
A file written by 0.1.0 names the modules in `_RELEASED`, for which this one stands in.
"""

import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any, NoReturn


class Deferred(Exception):
    """What compiled code raises. Numba instantiates it in Python, and that raises the real error.

    So compiled code builds no text, and does not need the GIL.
    """

    def __new__(cls, explanation: str, *facts: Any) -> NoReturn:
        _raise(_explanation(explanation), *facts)


def _raise(explain: Callable[..., Any], *facts: Any) -> NoReturn:
    try:
        raise explain(*facts)
    except Exception as error:
        if sys._getframe(1).f_back is None:  # one of Numba's workers, which will discard it
            sys.excepthook(type(error), error, error.__traceback__)
        raise


def _explanation(name: str) -> Callable[..., Any]:
    return getattr(import_module("numba_tfops._overloads.explaining"), name)


# What follows serves 0.1.0's files: each module that they name, and the explanations in it.
_RELEASED = {
    "_casting": ("check_range",),
    "_ops.scatter_arguments": ("ambiguous_indices",),
    "_overloads.arguments": ("_bad_out", "_bad_shape"),
    "_overloads.errors": (),  # `_Blank` and `_Deferred`
    "_overloads.gather": ("_mismatch",),
    "_overloads.indices": ("_bad_index", "_index_misfit", "_not_broadcastable"),
    "_overloads.views": ("_overlapping",),
    "_plan.arguments": ("check_allocatable",),
    "_plan.indexing": ("check_scatter",),
    "_strided": ("zero_divisor",),
}
for _path in _RELEASED:
    sys.modules.setdefault(f"numba_tfops.{_path}", sys.modules[__name__])


def __getattr__(name: str) -> Callable[..., Any]:
    if not any(name in names for names in _RELEASED.values()):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _explanation(name.removeprefix("_"))


class _Blank:
    """Stands for one of the 8-byte integers that `_Deferred` is given."""

    signed: bool

    def __new__(cls, signed: bool) -> "_Blank":
        blank = super().__new__(cls)
        blank.signed = signed
        return blank


class _Deferred(Exception):
    def __new__(cls, explain: Callable[..., Any], form: tuple[Any, ...], data: bytes) -> NoReturn:
        words = (data[at : at + 8] for at in range(0, len(data), 8))
        _raise(explain, *_filled(form, words))


def _filled(form: Any, words: Iterator[bytes]) -> Any:
    if isinstance(form, _Blank):
        return int.from_bytes(next(words), sys.byteorder, signed=form.signed)
    return tuple(_filled(item, words) for item in form) if isinstance(form, tuple) else form
