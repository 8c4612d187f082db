"""Hostile arguments end in a clear error, within a cap on memory and time."""

import json
import subprocess
import sys

import pytest

from tests.contract.hostile import CASES


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")
def test_hostile_arguments_are_refused_without_a_crash_or_a_hang(pytestconfig):
    child = subprocess.run(
        [sys.executable, "-X", "faulthandler", "-m", "tests.contract.hostile"],
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
        timeout=600,
    )
    outcomes = dict(map(json.loads, child.stdout.splitlines()))
    faults = "\n".join(f"{label}: {fault}" for label, fault in outcomes.items() if fault)
    assert child.returncode == 0, f"{faults}\ndied at{child.stderr.rpartition('starting:')[2]}"
    assert outcomes.keys() == CASES.keys()
    assert not faults, faults
