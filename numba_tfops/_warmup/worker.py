"""What a warm-up's child processes do: answer pickled requests until their input ends.

They rehearse as well as compile, so that no record, however wrong, can harm the caller's process.
"""

import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

from numba_tfops._codegen import store

from . import records
from .default_calls import default_calls
from .rehearsal import MANY_THREADS, Need, rehearse, thread_counts
from .selection import Filters, Recording

_MAX_BAD_LINES = 10  # that one error lists


class Plan(NamedTuple):
    """The kernels of a warm-up. Related ones are next to each other."""

    needed: int
    missing: list[Need]
    notes: list[str]


def plan(chosen: Filters | Recording) -> Plan:
    notes: list[str] = []
    gpu_problem = _gpu_problem() if chosen.device == "cuda" else None
    if gpu_problem:
        raise RuntimeError(f"cannot warm up for CUDA: {gpu_problem}")
    if isinstance(chosen, Recording):
        needs = _recorded_needs(chosen)
        if any(device == "cuda" for device, _ in needs) and (gpu_problem := _gpu_problem()):
            notes.append(f"Skipping the calls that were made on a GPU: {gpu_problem}")
            needs = {need for need in needs if need[0] != "cuda"}
    else:
        needs = default_needs(chosen)
    return Plan(
        len(needs), sorted((need for need in needs if not _is_cached(need)), key=repr), notes
    )


def default_needs(filters: Filters) -> set[Need]:
    counts = (1, 2, MANY_THREADS) if filters.any_machine else thread_counts()
    return {need for call in default_calls(filters) for need in rehearse(call, counts)}


def _recorded_needs(recording: Recording) -> set[Need]:
    needs: set[Need] = set()
    problems: list[str] = []
    counts = thread_counts()
    for number, line in records.numbered_lines(recording.text):
        try:
            call = records.parse(line)
            if call.op in recording.ops and recording.device in (None, call.device):
                needs |= rehearse(call, counts)
        except Exception as error:  # whatever an op makes of arguments that it never had
            problems.append(f"{recording.name}, line {number}: {error}")
    if len(problems) > _MAX_BAD_LINES:
        problems[_MAX_BAD_LINES:] = [f"and {len(problems) - _MAX_BAD_LINES} more bad lines"]
    if problems:
        raise ValueError("\n".join(problems))
    return needs


def _gpu_problem() -> str | None:
    from numba_tfops._backends.cuda import describe

    facts = describe()
    return facts["error"] or (None if facts["gpus"] else "there is no GPU")


def _is_cached(need: Need) -> bool:
    device, kernel = need
    if device == "cpu":
        return kernel.is_cached()
    from numba_tfops._backends.cuda import is_cached

    return is_cached(kernel)


def compile_kernel(need: Need) -> None:
    device, kernel = need
    if _is_cached(need):  # by another warm-up, meanwhile
        return
    if device == "cpu":
        kernel.compile()
    else:
        from numba_tfops._backends.cuda import compile_spec

        compile_spec(kernel)
    if not _is_cached(need):
        raise RuntimeError(
            f"kernels cannot be kept in {store.root()}; "
            "set NUMBA_TFOPS_CACHE_DIR to a folder that only you can write"
        )


def _requests() -> Iterator[Any]:
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        yield pickle.load(sys.stdin.buffer)


def serve(marker: bytes) -> None:
    channel = os.dup(1)
    os.dup2(2, 1)  # so that nothing that is printed from here on gets into the replies
    with suppress(BrokenPipeError), open(channel, "wb") as replies:  # the parent may be killed
        _answer(replies, marker)


def _answer(replies: BinaryIO, marker: bytes) -> None:
    replies.write(b"\n" + marker + b"\n")
    for function, argument in _requests():
        try:
            reply: tuple[Exception | None, Any] = None, function(argument)
        except Exception as error:
            # Other classes may not survive pickling.
            is_plain = type(error) in (ValueError, RuntimeError)
            reply = error if is_plain else RuntimeError(f"{type(error).__name__}: {error}"), None
        pickle.dump(reply, replies)
        replies.flush()
