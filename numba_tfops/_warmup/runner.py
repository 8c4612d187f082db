"""Run a warm-up in another process, and show the progress that it reports."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import time
from contextlib import closing

from . import worker
from .selection import Filters, Recording


class Progress:
    """Shows nothing."""

    def note(self, message: str) -> None:
        """Show a message that is not an error."""

    def step(self, done: int, total: int, name: str) -> None:
        """Show that the kernel `name` is compiled, which makes `done` out of `total`."""

    def close(self) -> None:
        """Leave the output ready for other text."""


class Lines(Progress):
    """A line for each kernel, for logs."""

    def note(self, message: str) -> None:
        print(message, flush=True)

    def step(self, done: int, total: int, name: str) -> None:
        print(f"[{done}/{total}] {name}", flush=True)


class Bar(Lines):
    """One line that is redrawn, for terminals."""

    CELLS = 30

    def __init__(self) -> None:
        self.began = time.monotonic()
        self.drawn = False

    def step(self, done: int, total: int, name: str) -> None:
        bar = ("#" * (self.CELLS * done // total)).ljust(self.CELLS, ".")
        line = f"[{bar}] {done}/{total} {time.monotonic() - self.began:.0f} s {name}"
        width = shutil.get_terminal_size().columns - 1
        print("\r" + line[:width].ljust(width), end="", flush=True)
        self.drawn = True

    def close(self) -> None:
        if self.drawn:
            print(flush=True)


def visible_progress() -> Progress:
    return Bar() if sys.stdout is not None and sys.stdout.isatty() else Lines()


_ERRORS = {"ValueError": ValueError, "RuntimeError": RuntimeError}


def run(
    chosen: Filters | Recording, jobs: int, dry_run: bool, progress: Progress
) -> tuple[int, int]:
    """Run a warm-up. Returns how many kernels are needed, and how many of those were missing.

    The worker is a plain subprocess, since `multiprocessing` would import the caller's `__main__`
    again. In a session of its own, it does not get the caller's Ctrl-C.
    """
    environment = {name: x for name, x in os.environ.items() if name != "NUMBA_TFOPS_RECORD"}
    environment["PYTHONPATH"] = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    # If the worker is killed, Python's tracker frees its pool's semaphores, and need not say so.
    command = [sys.executable, "-P", "-W", "ignore:resource_tracker"]
    command += ["-c", f"from {worker.__name__} import main; main()"]
    pipe = subprocess.PIPE
    with (
        closing(progress),
        subprocess.Popen(
            command, stdin=pipe, stdout=pipe, env=environment, start_new_session=True
        ) as process,
    ):
        assert process.stdin and process.stdout
        try:
            with process.stdin:
                pickle.dump((chosen, jobs, dry_run), process.stdin)
            for line in process.stdout:
                match json.loads(line.partition(worker.MARKER.encode())[2] or "null"):
                    case ["note", message]:
                        progress.note(message)
                    case ["step", done, total, name]:
                        progress.step(done, total, name)
                    case ["error", kind, message]:
                        raise _ERRORS[kind](message)
                    case ["result", needed, missing]:
                        return needed, missing
        except BaseException:
            process.kill()  # safe, since cache entries are written atomically
            raise
    raise RuntimeError(f"the warm-up's process ended early, with status {process.returncode}")
