import pytest

from numba_tfops._backends.cuda import tuning
from numba_tfops._core.caches import forget_plans
from tests.backends.cuda import fakes
from tests.backends.cuda.mirror import Mirror, gpu
from tests.support.backends import BACKENDS


@pytest.fixture
def machine():
    """The emulated driver, whose log shows what a call asked of it."""
    with gpu(real=False) as emulated:
        yield emulated


@pytest.fixture(params=[name for name in BACKENDS if name.startswith("cuda")])
def emulator(request):
    """Runs a test on the emulator, which it gives, and with None on a GPU if there is one."""
    with gpu(real=request.param == "cuda-gpu") as emulated:
        yield emulated


@pytest.fixture
def mirror(emulator):
    """The ops, as functions of NumPy arrays."""
    return Mirror()


@pytest.fixture(params=["cupy", "torch", "numba"])
def library_name(request):
    return request.param


@pytest.fixture
def library(emulator, library_name):
    with pytest.MonkeyPatch.context() as patch:
        fake = getattr(fakes, library_name)
        yield fakes.Library(*(fake(emulator, patch) if emulator else fakes.real(library_name)))


@pytest.fixture
def tune(monkeypatch):
    """Sets tuning constants, so that small inputs take the paths meant for large ones."""

    def change(**constants):
        for name, value in constants.items():
            monkeypatch.setattr(tuning, name, value)
        forget_plans()

    yield change
    forget_plans()
