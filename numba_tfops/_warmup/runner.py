"""Share a warm-up between child processes."""

import os
import pickle
import queue
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import Any

from . import worker
from .progress import Progress
from .rehearsal import Need
from .selection import Filters, Recording

# Starting a process and its compiler takes about as long as compiling this many kernels.
KERNELS_PER_PROCESS = 4
_MARKER = b"numba_tfops worker"  # before this line, output comes from the interpreter's start-up


class _Child:
    """A plain subprocess: `multiprocessing` would import the caller's `__main__` again."""

    def __init__(self) -> None:
        environment = {name: x for name, x in os.environ.items() if name != "NUMBA_TFOPS_RECORD"}
        environment["PYTHONPATH"] = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
        program = f"from {worker.__name__} import serve; serve({_MARKER!r})"
        # In a session of its own, Ctrl-C reaches it only as this process's `close`.
        self.process: Any = subprocess.Popen(
            [sys.executable, "-P", "-c", program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            start_new_session=True,
        )
        self.greeted = False

    def ask(self, function: Callable[[Any], Any], argument: Any) -> Any:
        try:
            pickle.dump((function, argument), self.process.stdin)
            self.process.stdin.flush()
            self.greeted = self.greeted or _MARKER + b"\n" in self.process.stdout
            error, result = pickle.load(self.process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self.process.kill()
            status = self.process.wait()
            raise RuntimeError(f"a warm-up process ended early, with status {status}") from None
        if error is not None:
            raise error
        return result

    def close(self) -> None:
        self.process.kill()  # an entry is stored whole or not at all
        self.process.wait()
        for pipe in (self.process.stdin, self.process.stdout):
            with suppress(OSError):
                pipe.close()


def run(
    chosen: Filters | Recording, jobs: int, dry_run: bool, progress: Progress
) -> tuple[int, int]:
    """The numbers of kernels that are needed, and that were missing."""
    with ExitStack() as stack:
        stack.enter_context(closing(progress))
        children = [stack.enter_context(closing(_Child()))]
        needed, missing, notes = children[0].ask(worker.plan, chosen)
        for note in notes:
            progress.note(note)
        if dry_run:
            for need in missing:
                progress.note(name_of(need))
        else:
            while len(children) < min(jobs, len(missing) / KERNELS_PER_PROCESS):
                children.append(stack.enter_context(closing(_Child())))
            _compile(children, missing, progress)
    return needed, len(missing)


def name_of(need: Need) -> str:
    device, kernel = need
    return "-".join(map(str, (device, kernel.factory, *kernel.constants)))


def _compile(children: list[_Child], needs: list[Need], progress: Progress) -> None:
    """Each child takes a run of neighbours, which share helpers, and then helps the slowest."""
    cuts = [len(needs) * at // len(children) for at in range(len(children) + 1)]
    shares = [deque(needs[cuts[at] : cuts[at + 1]]) for at in range(len(children))]
    taking = threading.Lock()
    finished: queue.SimpleQueue[Need | Exception] = queue.SimpleQueue()

    def feed(child: _Child, own: deque[Need]) -> None:
        try:
            while True:
                with taking:
                    if not any(shares):
                        return
                    need = own.popleft() if own else max(shares, key=len).pop()
                child.ask(worker.compile_kernel, need)
                finished.put(need)
        except Exception as error:
            finished.put(error)

    for pair in zip(children, shares, strict=True):
        threading.Thread(target=feed, args=pair, daemon=True).start()
    for done in range(1, len(needs) + 1):
        outcome = finished.get()
        if isinstance(outcome, Exception):
            raise outcome
        progress.step(done, len(needs), name_of(outcome))
