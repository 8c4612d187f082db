"""Fixtures for running beside real TensorFlow, which is imported only when a test asks for it."""

import os
import random

import pytest

CASES = int(os.environ.get("NUMBA_TFOPS_DIFFERENTIAL_CASES", 2000))


@pytest.fixture(scope="session")
def tf():
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    tensorflow = pytest.importorskip("tensorflow")
    with tensorflow.device("CPU"):
        yield tensorflow


@pytest.fixture(scope="session")
def tfo():
    """The package itself: the contract tests tie the other back ends to this one."""
    import numba_tfops

    return numba_tfops


@pytest.fixture
def compare_cases(request, record_property):
    """Run a share of the cases. `compare(rnd)` returns "agreed", "refused", or None to redraw."""

    def run(compare, share):
        counts, wanted = {"agreed": 0, "refused": 0}, max(1, round(CASES * share))
        for number in range(50 * wanted):
            seed = f"{request.node.name} {number}"
            try:
                outcome = compare(random.Random(seed))
            except BaseException as error:
                error.add_note(f"seed: {seed!r}")
                raise
            if outcome:
                counts[outcome] += 1
            if sum(counts.values()) == wanted:
                break
        assert sum(counts.values()) == wanted, "too few cases were comparable"
        assert counts["agreed"] > counts["refused"], counts
        record_property("differential", counts)

    return run


def pytest_terminal_summary(terminalreporter):
    properties = (dict(each.user_properties) for each in terminalreporter.stats.get("passed", []))
    counts = [each["differential"] for each in properties if "differential" in each]
    if counts:
        agreed, refused = (sum(each[key] for each in counts) for key in ("agreed", "refused"))
        terminalreporter.write_line(
            f"{agreed + refused} cases beside TensorFlow: {agreed} equal, {refused} refused by both"
        )
