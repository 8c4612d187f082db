"""Run programs and the command in new processes, each with a cache folder of the test's choice."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
PRELUDE = "import numpy as np, numba_tfops as tfo\n"
REPORT = "\nimport json; print(json.dumps(tfo.cache_info()._asdict(), default=str))"
# The cheapest call that needs kernels.
SMALL_SUM = "assert tfo.add_n([np.arange(4, dtype='f4')] * 3).tolist() == [0, 3, 6, 9]"
NARROW = ("--ops", "add_n", "--dtypes", "float32")


def start(cache, *arguments, cwd=ROOT, stdout=subprocess.PIPE, **variables):
    environment = os.environ | {"NUMBA_TFOPS_CACHE_DIR": str(cache), "NUMBA_NUM_THREADS": "2"}
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=environment | {name: str(value) for name, value in variables.items()},
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, status=0):
    output, errors = process.communicate()
    assert process.returncode == status, f"{output}\n{errors}"
    return subprocess.CompletedProcess(process.args, status, output, errors)


def start_program(cache, code, **options):
    program = PRELUDE + textwrap.dedent(code) + REPORT
    return start(cache, "-c", program, **options)


def counts_of(process):
    return json.loads(finish(process).stdout.splitlines()[-1])


def counts(cache, code, **options):
    """`cache_info()` at the end of a program, which must succeed."""
    return counts_of(start_program(cache, code, **options))


def command(cache, *arguments, status=0, **options):
    return finish(start(cache, "-m", "numba_tfops", *arguments, **options), status)


def entries(cache):
    return sorted(Path(cache).glob("*/*.kernel"))
