"""Run a folder's tests on the GPU, until a deadline."""

import signal
import subprocess
import sys
import threading
import time

from bench.harness.measuring import ROOT, core_count

# Compiling takes most of the time, so each core helps. But each process holds memory on the GPU.
MAX_WORKERS = 16
GRACE_SECONDS = 10  # for pytest to report once it is interrupted


def run_tests(folder, keyword, deadline, say):
    """Whether they all ran and passed. `say` gets each line of pytest's output as it comes."""
    command = [sys.executable, "-u", "-m", "pytest", "-q", "-rfEs", "--tb=short", "--maxfail=20"]
    command += ["-p", "no:cacheprovider", "-p", "no:benchmark", "--backend=cuda-gpu"]
    command += ["-k", keyword, folder]
    if (workers := min(core_count(), MAX_WORKERS)) > 2:
        command += ["-n", str(workers)]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=ROOT, **output) as process:
        left = max(deadline - time.monotonic(), 0)
        timers = (
            threading.Timer(left, process.send_signal, [signal.SIGINT]),
            threading.Timer(left + GRACE_SECONDS, process.kill),
        )
        for timer in timers:
            timer.start()
        try:
            for line in process.stdout:
                say(f"    {line.rstrip()}")
        finally:
            for timer in timers:
                timer.cancel()
    if process.returncode and time.monotonic() > deadline:
        say("\nStopped at the time limit")
    return process.returncode == 0
