"""Run pytest-benchmark for each contender in turn, in a process of its own.

Idle thread pools spin, so libraries that shared a process would take each other's cores.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.harness.measuring import HOPELESS, ROOT, SAMPLE_SECONDS
from bench.peers import CONTENDERS

TEST_FILE = "bench/test_workloads.py"
# Enough for a median, where one call takes the whole budget.
MIN_SAMPLES = 3


def _run_pytest(contender, arguments, results):
    """Run one process, and add its timings and failures to `results`."""
    environment = os.environ | CONTENDERS[contender].environment
    for inherited in ("PYTEST_XDIST_WORKER", "PYTEST_ADDOPTS"):  # either can turn the timer off
        environment.pop(inherited, None)
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # other plugins only slow the start
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--color=no", *arguments]
        command += ["-p", "pytest_benchmark.plugin", "-p", "no:cacheprovider"]
        command += [f"--contenders={contender}", f"--benchmark-json={report}"]
        command += [f"--benchmark-storage={folder}", "--benchmark-quiet"]
        run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        text = report.read_text("utf-8") if report.exists() else ""
    for entry in json.loads(text)["benchmarks"] if text else []:
        extra = entry["extra_info"]
        results.record(entry["group"], contender, extra["idiom"], entry["stats"]["median"])
        results.versions[contender] = extra["version"]
    if run.returncode:
        print(run.stdout, run.stderr, file=sys.stderr)
        results.failed += re.findall(r"^FAILED \S+\[(\S+)\]", run.stdout, re.M) or [contender]


def _contending_cases(results, names, contender):
    return [
        f"{TEST_FILE}::test_speed[{name}-{contender}-{idiom}]"
        for name in names
        for idiom, seconds in results.times.get(name, {}).get(contender, {}).items()
        if seconds < HOPELESS * results.best(name, contender)
    ]


def run_round(results, names, contenders, budget, *, first):
    """Give each contender one turn. The first round tries every idiom and checks its result."""
    options = [
        f"--workloads={','.join(names)}",
        f"--scale={results.scale}",
        f"--benchmark-max-time={budget}",
        f"--benchmark-min-time={SAMPLE_SECONDS}",
        f"--benchmark-min-rounds={MIN_SAMPLES}",
    ]
    for contender in contenders:
        started = time.perf_counter()
        if first and not CONTENDERS[contender].installed():
            results.missing.append(contender)
        elif first:
            _run_pytest(contender, [TEST_FILE, *options], results)
        elif cases := _contending_cases(results, names, contender):
            _run_pytest(contender, [*cases, *options, "--no-check"], results)
        print(f"  {contender}: {time.perf_counter() - started:.0f} s", file=sys.stderr)
