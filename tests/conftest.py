"""The test environment, and the fixtures that run a test on each back end."""

import fnmatch
import importlib.util
import os
import zlib
from pathlib import Path

import hypothesis
import pytest

from tests.support import dtypes, subsets
from tests.support.backends import BACKENDS

ROOT = Path(__file__).parent.parent

# Numba reads these when it is imported. Seven threads split work unevenly on any machine, and
# must not spin while they share a few cores.
os.environ.setdefault("NUMBA_NUM_THREADS", "7")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("NUMBA_TFOPS_CACHE_DIR", str(ROOT / ".pytest_cache" / "kernels"))

for profile, examples in {"quick": 100, "long": 3000}.items():
    hypothesis.settings.register_profile(
        profile,
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
hypothesis.settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

MARKERS = [
    "family(*names): concerns only these kernel families (scatter, gather, copy, add_n)",
    "large: has inputs of several megabytes, which take the parallel paths",
    "arguments: checks what happens before any kernel runs, so one entry per device is enough",
    "host: needs what only host arrays have, such as strings, objects or memory maps",
]
FOLDERS = {"dask": "backends/dask", "torch": "pytorch"}
collect_ignore = [folder for name, folder in FOLDERS.items() if not importlib.util.find_spec(name)]
OPTIONAL_MODULES = {
    "_backends/cuda": "numba_cuda",
    "_backends/dask": "dask",
    "numba_tfops/_autograd": "torch",
    "numba_tfops/_torch": "torch",
    "numba_tfops/torch": "torch",
    "numba_tfops/_pyg": "torch_geometric",
    "numba_tfops/pyg": "torch_geometric",
    "numba_tfops/_xarray": "xarray",
    "numba_tfops/xarray": "xarray",
}


class Doctests:
    """A plugin, because hooks in this file do not see paths outside this folder."""

    def pytest_runtest_setup(self, item):
        """An op's examples are on its reader, but call the public function of that name."""
        if isinstance(item, pytest.DoctestItem) and "_ops" in item.path.parts:
            package = importlib.import_module("numba_tfops")
            item.dtest.globs.update(vars(package.gradients) | vars(package))

    def pytest_ignore_collect(self, collection_path):
        needed = OPTIONAL_MODULES.get(f"{collection_path.parent.name}/{collection_path.stem}")
        return (needed and importlib.util.find_spec(needed) is None) or None


def pytest_addoption(parser):
    parser.addoption("--subset", choices=subsets.NAMES, help="run only the tests marked for it")
    parser.addoption(
        "--backend",
        default="*",
        metavar="NAMES",
        help=f"comma-separated names or patterns, from: {', '.join(BACKENDS)}",
    )


def selected_backends(config):
    names = []
    for pattern in config.getoption("backend").split(","):
        matches = fnmatch.filter(BACKENDS, pattern)
        if not matches:
            raise pytest.UsageError(f"--backend {pattern} matches none of {', '.join(BACKENDS)}")
        names += matches
    return list(dict.fromkeys(names))


def pytest_configure(config):
    selected_backends(config)
    if config.getoption("subset") == "sample":
        del dtypes.INDEX_DTYPES[2:]
    config.pluginmanager.register(Doctests())
    # So that no test's route depends on how many calls came before it.
    importlib.import_module("numba_tfops._backends.cpu.runtime.compiler").PATIENCE = 0
    # Not in pyproject.toml, where it would import Numba before the environment is set.
    config.addinivalue_line("filterwarnings", "error::numba.core.errors.NumbaWarning")
    for marker in MARKERS + subsets.MARKERS:
        config.addinivalue_line("markers", marker)


def pytest_generate_tests(metafunc):
    if "tfo_backend" in metafunc.fixturenames:
        metafunc.parametrize("tfo_backend", selected_backends(metafunc.config), indirect=True)


def pytest_collection_modifyitems(config, items):
    def suited(item):
        name = item.callspec.params.get("tfo_backend") if hasattr(item, "callspec") else None
        return name is None or BACKENDS[name].suits(item)

    def wanted(item):
        if subset:
            return subsets.includes(subset, item)
        return subsets.is_its_turn(item, [name for name in cpus if BACKENDS[name].suits(item)])

    subset, items[:] = config.getoption("subset"), filter(suited, items)
    cpus = fnmatch.filter(selected_backends(config), "cpu-*")
    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)


@pytest.fixture
def tfo_backend(request):
    return BACKENDS[request.param]


@pytest.fixture
def tfo(tfo_backend):
    """The package's functions on one entry of `BACKENDS`, taking and returning NumPy arrays."""
    with tfo_backend.activate() as namespace:
        yield namespace


@pytest.fixture
def for_all(request, tfo_backend):
    """`for_all(strategy, check, share)` runs a share of the profile's examples through `check`."""

    def run(strategy, check, share=1.0):
        share *= subsets.SAMPLE_EXAMPLES if request.config.getoption("subset") == "sample" else 1
        count = max(2, round(hypothesis.settings().max_examples * share * tfo_backend.examples))

        # Seeded by name, so that each dtype and back end explores other cases.
        @hypothesis.seed(zlib.crc32(request.node.name.encode()))
        @hypothesis.settings(max_examples=count)
        @hypothesis.given(strategy)
        def holds(example):
            check(example)

        holds()

    return run
