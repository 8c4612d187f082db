"""Run tests and other commands, until a deadline."""

import shutil
import signal
import subprocess
import sys
import threading
import time

from bench.harness.measuring import ROOT, core_count

# Compiling takes most of the time, so each core helps. But each process holds memory on the GPU.
MAX_WORKERS = 16
GRACE_SECONDS = 10  # for a command to report once it is interrupted


def run_command(command, deadline, say):
    """Whether it ended well. `say` gets each line of its output as it comes."""
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=ROOT, **output) as process:
        left = max(deadline - time.monotonic() - GRACE_SECONDS, 0)
        interrupt = (
            process.terminate
            if sys.platform == "win32"
            else lambda: process.send_signal(signal.SIGINT)
        )
        timers = (
            threading.Timer(left, interrupt),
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
    if process.returncode and time.monotonic() > deadline - GRACE_SECONDS:
        say("\nStopped at the time limit")
    return process.returncode == 0


def _pytest(paths, keyword):
    command = [sys.executable, "-u", "-m", "pytest", "-q", "-rfEs", "--tb=short", "--maxfail=20"]
    command += ["-p", "no:cacheprovider", "-p", "no:benchmark", "--backend=cuda-gpu"]
    return [*command, "-k", keyword, *paths]


def run_tests(paths, keyword, deadline, say):
    """Those whose names match `keyword`."""
    workers = min(core_count(), MAX_WORKERS)
    return run_command(
        _pytest(paths, keyword) + ["-n", str(workers)] * (workers > 2), deadline, say
    )


def sanitize(paths, keyword, deadline, say):
    """Run them under NVIDIA's checks of memory, barriers and races, which share the time."""
    if not (program := shutil.which("compute-sanitizer")):
        say("compute-sanitizer is not on the PATH. It comes with the CUDA toolkit.")
        return False
    tools, passed = ["memcheck", "synccheck", "racecheck"], True
    while tools:
        end = time.monotonic() + (deadline - time.monotonic()) / len(tools)
        say(f"{(tool := tools.pop(0))}:\n")
        options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        passed &= run_command([program, *options, *_pytest(paths, keyword)], end, say)
    return passed
