import shutil

import pytest

from tests.support.processes import NARROW, command


@pytest.fixture(scope="session")
def first_warmup(tmp_path_factory):
    """A cache that the command has filled for sums of float32, and what it printed."""
    cache = tmp_path_factory.mktemp("first") / "cache"
    return cache, command(cache, "warmup", *NARROW, "--jobs", 2).stdout


@pytest.fixture
def warm_cache(first_warmup, tmp_path):
    """A copy of that cache."""
    return shutil.copytree(first_warmup[0], tmp_path / "warm")
