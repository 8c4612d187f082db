"""Run a warm-up in another process, and follow what that reports."""

import json
import os
import pickle
import subprocess
import sys
from contextlib import closing

from . import worker
from .progress import Progress
from .selection import Filters, Recording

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
    command = [sys.executable, "-P", "-c", f"from {worker.__name__} import main; main()"]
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
