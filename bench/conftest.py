"""Options of `pytest bench`, and the cases that they select."""

import platform

import pytest

from bench.harness.workloads import DEFAULT_NAMES, WORKLOADS
from bench.peers import CONTENDERS


def pytest_addoption(parser):
    option = parser.getgroup("bench").addoption
    option("--workloads", default=",".join(DEFAULT_NAMES), help="comma-separated names")
    option("--contenders", default="tfo,numpy", help="comma-separated; they share this process")
    option("--scale", type=float, default=1.0, help="multiplies the size of every workload")
    option("--no-check", action="store_true", help="do not compare results with NumPy's")


def pytest_ignore_collect(collection_path):
    # The project collects doctests, which here would import every peer into one process.
    if collection_path.suffix == ".py" and not collection_path.name.startswith("test_"):
        return True
    return None


def pytest_generate_tests(metafunc):
    if "idiom" not in metafunc.fixturenames:
        return
    option = metafunc.config.getoption
    cases = []
    for name in option("workloads").split(","):
        work = WORKLOADS[name].scaled(option("scale"))
        for contender in option("contenders").split(","):
            idioms = CONTENDERS[contender].load()
            cases += [
                pytest.param(work, idioms, idiom, id=f"{name}-{contender}-{idiom.__name__}")
                for idiom in idioms.suiting(work)
            ]
    metafunc.parametrize(("work", "idioms", "idiom"), cases)


def pytest_benchmark_generate_machine_info():
    # The plugin's own probe of the CPU costs a second in every process.
    return {"machine": platform.machine(), "python_version": platform.python_version()}
