"""Check the options of a warm-up."""

import importlib.util
import operator
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple, SupportsIndex, TypeVar

import numba

from numba_tfops._backends.cpu.runtime.threads import cpu_quota
from numba_tfops._core.arguments import show
from numba_tfops._core.dtypes import ELEMENTS, NUMBERS, dtype_of
from numba_tfops._core.types import DTypeLike
from numba_tfops._ops import table

from . import records

Choice = TypeVar("Choice")

PUBLIC_OPS = tuple(sorted(name for name, op in table.OPS.items() if op.is_public))
OPS = (*PUBLIC_OPS, "at", "TensorArray")
DTYPES = tuple(NUMBERS)
INDEX_DTYPES = tuple(name for name in DTYPES if ELEMENTS[name].kind in "iu")
# Both ranges go past the last value that has a specialised kernel, to include the general kernel.
DEPTHS, RANKS = tuple(range(9)), tuple(range(11))

DEFAULT_DTYPES = ("float32", "float64", "int32", "int64")
DEFAULT_INDEX_DTYPES = ("int32", "int64")
DEFAULT_DEPTHS = DEFAULT_RANKS = (1, 2, 3, 4, 5)
# Kernels that only move data depend on the item size alone, so one dtype of each size is enough.
# Rows of uint8 cover the sizes in between.
_SIZED = ("uint8", "int16", "float32", "float64", "complex128")
_MOVED = {"cpu": (*_SIZED, "V48"), "cuda": _SIZED}


class Filters(NamedTuple):
    """A part of the built-in set of calls."""

    ops: tuple[str, ...]
    dtypes: tuple[str, ...]  # for ops that do arithmetic
    moved: tuple[str, ...]  # the dtypes for ops that only move data
    index_dtypes: tuple[str, ...]
    depths: tuple[int, ...]
    ranks: tuple[int, ...]
    device: str
    any_machine: bool  # whether to prepare for more threads than this machine has


class Recording(NamedTuple):
    """A file of recorded calls, and the ops and device to pick from it."""

    name: str
    text: bytes
    ops: tuple[str, ...]
    device: str | None  # None for every device that this machine has


def select(
    ops: object,
    dtypes: object,
    depths: object,
    ranks: object,
    device: str | None,
    everything: bool,
    from_file: object,
) -> Filters | Recording:
    if device is not None:
        (device,) = _chosen("device", [device], records.DEVICES, str)
    if from_file is not None:
        given = {"dtypes": dtypes, "depths": depths, "ranks": ranks, "all": everything or None}
        if extra := [name for name, value in given.items() if value is not None]:
            raise ValueError(f"a recording cannot be combined with {' or '.join(extra)}")
        ops = _chosen("ops", ops, PUBLIC_OPS, str) or PUBLIC_OPS
        return Recording(str(from_file), _read(from_file), ops, device)
    device = device or "cpu"
    named = _chosen("dtypes", dtypes, DTYPES, _dtype_name)
    if "bfloat16" in named and not _has_bfloat16():
        raise ValueError("dtypes holds bfloat16, which needs ml_dtypes: pip install ml_dtypes")
    usual_depths, usual_ranks = (DEPTHS, RANKS) if everything else (DEFAULT_DEPTHS, DEFAULT_RANKS)
    return Filters(
        ops=_chosen("ops", ops, OPS, str) or OPS,
        dtypes=named or (_installed_dtypes() if everything else DEFAULT_DTYPES),
        moved=named or _MOVED[device],
        index_dtypes=INDEX_DTYPES if everything else DEFAULT_INDEX_DTYPES,
        depths=_chosen("depths", depths, DEPTHS, _whole) or usual_depths,
        ranks=_chosen("ranks", ranks, RANKS, _whole) or usual_ranks,
        device=device,
        any_machine=bool(everything),
    )


def job_count(jobs: int | None) -> int:
    if jobs is None:
        return min(numba.config.NUMBA_DEFAULT_NUM_THREADS, cpu_quota())
    if not hasattr(jobs, "__index__") or jobs < 1:
        raise ValueError(f"jobs must be a whole number from 1 up, got {show(jobs)}")
    return operator.index(jobs)


def _chosen(
    name: str, given: object, choices: tuple[Choice, ...], convert: Callable[..., object]
) -> tuple[Choice, ...]:
    """One value or several, each of which must be among `choices`. None gives nothing."""
    if given is None:
        return ()
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    chosen = []
    for value in values or [values]:
        try:
            chosen.append(choices[choices.index(convert(value))])
        except (TypeError, ValueError):
            listed = ", ".join(map(str, choices))
            raise ValueError(f"{name} got {show(value)}; choose from {listed}") from None
    return tuple(dict.fromkeys(chosen))


def _dtype_name(value: DTypeLike) -> str:
    return value if isinstance(value, str) and value in NUMBERS else dtype_of(value).name


def _whole(value: str | SupportsIndex) -> int:
    return int(value) if isinstance(value, str) else operator.index(value)


def _has_bfloat16() -> bool:
    return importlib.util.find_spec("ml_dtypes") is not None


def _installed_dtypes() -> tuple[str, ...]:
    return tuple(name for name in DTYPES if name != "bfloat16" or _has_bfloat16())


def _read(path: object) -> bytes:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"from_file must be a path, got {show(path)}")
    return Path(path).read_bytes()
