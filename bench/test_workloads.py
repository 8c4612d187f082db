"""Check, then time, each idiom on each workload. `pytest bench` runs us beside NumPy."""

from functools import lru_cache

from bench.harness.checking import check, expected
from bench.harness.data import generate


# A workload's cases are adjacent, so one entry serves them all and bounds the memory.
@lru_cache(maxsize=1)
def data_of(work):
    return generate(work)


@lru_cache(maxsize=1)
def expected_of(work):
    return expected(work, data_of(work))


def test_speed(benchmark, pytestconfig, work, idioms, idiom):
    call = idioms.prepare(idiom, work, data_of(work))
    result = call()  # this also compiles
    if idioms.to_numpy and not pytestconfig.getoption("no_check"):
        check(work, idioms.to_numpy(result), expected_of(work), ordered_sums=idioms.ordered_sums)
    del result  # so that its buffer can be reused, as in a user's loop
    benchmark.group = work.name
    benchmark.extra_info.update(idiom=idiom.__name__, version=idioms.version)
    benchmark(call)
