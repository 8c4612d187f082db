"""The ways of running the ops. The `tfo` fixture gives a test each entry that suits it.

To add one, write a context manager that yields the package, or a stand-in whose functions take
and return NumPy arrays, and list it in `BACKENDS`. It may call `pytest.skip`.
"""

import ctypes
import importlib
from collections.abc import Callable
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace

import pytest

from tests.support import cpu_paths
from tests.support.checks import map_arrays

FAMILIES = ("scatter", "gather", "copy", "add_n")


@dataclass(frozen=True)
class Backend:
    activate: Callable[[], AbstractContextManager]
    families: tuple[str, ...] = FAMILIES  # tests marked for other families are left out
    examples: float = 1.0  # a factor on the number of Hypothesis examples
    large: bool = False  # runs tests marked `large`: inputs of several megabytes
    arguments: bool = False  # runs tests marked `arguments`: checks made before any kernel
    host: bool = True  # runs tests marked `host`, and gets dtypes other than numbers

    def suits(self, test):
        family = test.get_closest_marker("family")
        if family and not set(family.args) & set(self.families):
            return False
        needs = [need for need in ("large", "arguments", "host") if test.get_closest_marker(need)]
        return all(getattr(self, need) for need in needs)


@contextmanager
def cpu(threads, settings=None):
    import numba

    if threads > numba.config.NUMBA_NUM_THREADS:
        pytest.skip(f"NUMBA_NUM_THREADS is below {threads}")
    before = numba.get_num_threads()
    numba.set_num_threads(threads)
    try:
        with cpu_paths.tuned(settings or {}):
            yield importlib.import_module("numba_tfops")
    finally:
        numba.set_num_threads(before)


@contextmanager
def repeated(threads, settings=None):
    """Each call is made, undone, and made again, which takes the route of a repeat."""
    with cpu(threads, settings) as package:
        from numba_tfops._api import PUBLIC

        ops = {name: partial(_twice, function) for name, function in PUBLIC.items()}
        yield SimpleNamespace(**vars(package) | ops)


def _twice(op, *args, **kwargs):
    arrays = []
    map_arrays(arrays.append, [*args, *kwargs.values()])
    saved = [(array, array.copy()) for array in arrays if array.flags.writeable]
    op(*args, **kwargs)
    for array, before in saved:
        array[...] = before
    return op(*args, **kwargs)


def cuda(real):
    return importlib.import_module("tests.backends.cuda.mirror").mirrored(real)


# Small inputs run serially at any thread count, so more threads mostly matter to `large` tests.
BACKENDS = {
    "cpu-1": Backend(partial(cpu, 1), large=True, arguments=True),
    "cpu-2": Backend(partial(cpu, 2), large=True, examples=0.25),
    "cpu-7": Backend(partial(cpu, 7), large=True, examples=0.25),
    "cpu-blocks": Backend(partial(cpu, 1, cpu_paths.DENSE), examples=0.5),
    "cpu-owners": Backend(partial(cpu, 3, cpu_paths.PARALLEL), examples=0.5),
    "cpu-near": Backend(partial(cpu, 3, cpu_paths.NEAR), ("gather",)),
    "cpu-partition": Backend(partial(cpu, 7, cpu_paths.PARALLEL), ("scatter",), examples=0.5),
    "cpu-folded": Backend(partial(cpu, 2, cpu_paths.FOLDED), ("scatter",), examples=0.25),
    "cpu-streamed": Backend(partial(cpu, 7, cpu_paths.STREAMED), ("copy", "gather", "add_n")),
    "cpu-transposed": Backend(partial(cpu, 2, cpu_paths.TRANSPOSED), ("copy",)),
    "cpu-slabs": Backend(partial(cpu, 2, cpu_paths.SLABBED), ("scatter", "gather", "add_n")),
    "cpu-repeated": Backend(partial(repeated, 2, cpu_paths.NEAR), examples=0.5),
    "cuda-ir": Backend(partial(cuda, False), examples=0.1, arguments=True, host=False),
}
with suppress(OSError):  # where there is no NVIDIA driver, do not even list its tests
    ctypes.CDLL("libcuda.so.1")
    BACKENDS["cuda-gpu"] = replace(BACKENDS["cuda-ir"], activate=partial(cuda, True), large=True)
