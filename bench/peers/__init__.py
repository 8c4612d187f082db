"""Who is compared. Each module here defines `idioms`, its library's ways to do each op."""

import importlib
import importlib.util
from dataclasses import dataclass, field

import numpy as np

from bench.harness.data import Data
from bench.harness.workloads import IN_PLACE


class Idioms:
    """One library's idioms. All that suit a workload are timed, and the fastest counts.

    An idiom takes a workload and its data, already in the library's array type, and returns
    the function to time. That is a Python function even where a library call could be timed
    directly, so that no contender is spared its cost.
    """

    def __init__(self, version, to_native=np.asarray, to_numpy=np.asarray, ordered_sums=False):
        self.version = version
        self.to_native = to_native
        self.to_numpy = to_numpy  # None where the result is not the workload's
        self.ordered_sums = ordered_sums
        self._registered = []

    def of(self, *ops, when=lambda work: True):
        """Register an idiom for those workloads of `ops` that `when` accepts."""

        def register(idiom):
            self._registered.append((idiom, ops, when))
            return idiom

        return register

    def suiting(self, work):
        return [idiom for idiom, ops, when in self._registered if work.op in ops and when(work)]

    def prepare(self, idiom, work, data):
        """The function to time, which never changes `data`."""
        if work.op in IN_PLACE:
            data = data._replace(array=data.array.copy())
        arrays = [None if array is None else self.to_native(array) for array in data[:-1]]
        return idiom(work, Data(*arrays, terms=tuple(map(self.to_native, data.terms))))


@dataclass(frozen=True)
class Contender:
    title: str
    module: str
    requires: str
    environment: dict[str, str] = field(default_factory=dict)
    least_seconds: float = 0  # a time below this does not count

    def installed(self):
        return importlib.util.find_spec(self.requires) is not None

    def load(self):
        return importlib.import_module(f"{__name__}.{self.module}").idioms


CONTENDERS = {
    "tfo": Contender("numba_tfops", "with_tfo", "numba_tfops"),
    "tfo_nopool": Contender("pool off", "with_tfo", "numba_tfops", {"NUMBA_TFOPS_POOL_MB": "0"}),
    "numpy": Contender("NumPy", "with_numpy", "numpy"),
    "tensorflow": Contender("TensorFlow", "with_tensorflow", "tensorflow"),
    "torch": Contender("PyTorch", "with_torch", "torch"),
    "jax": Contender("JAX", "with_jax", "jax"),
    "opencv": Contender("OpenCV", "with_opencv", "cv2"),
    # Nobody writes one for a call that is over in microseconds.
    "loop": Contender("the loop", "with_loop", "numba", least_seconds=20e-6),
    "limit": Contender("the limit", "limit", "numba"),
}
PEERS = ("numpy", "tensorflow", "torch", "jax", "opencv", "loop")


def prepared_calls(contender, work, data):
    """The function to time for each of a contender's idioms."""
    idioms = CONTENDERS[contender].load()
    return [idioms.prepare(idiom, work, data) for idiom in idioms.suiting(work)]
