"""Tell a person who is waiting for the compiler why, once a process."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic

from . import store

SILENT_SECONDS = 2.0  # of compiling, in all


class _Waited:
    seconds = 0.0
    is_told = False


def keep_silent() -> None:
    """For a warm-up, whose caller expects to wait."""
    _Waited.is_told = True


@contextmanager
def compiling() -> Iterator[None]:
    started = monotonic()
    yield
    _Waited.seconds += monotonic() - started
    if _Waited.seconds > SILENT_SECONDS and not _Waited.is_told:
        _Waited.is_told = True
        _tell(
            f"numba_tfops is compiling kernels for their first use, and keeps them in "
            f"{store.root()}. `python -m numba_tfops warmup` compiles the usual ones ahead of time."
        )


def _tell(message: str) -> None:
    logging.getLogger("numba_tfops").info(message)
    with suppress(OSError, ValueError):  # a stream that is closed must not fail the call
        if sys.stderr and (
            sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
        ):
            print(message, file=sys.stderr, flush=True)
