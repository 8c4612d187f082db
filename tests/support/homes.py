"""The kinds of array that gradients and TensorArray serve, behind the fixture `home`."""

import shutil
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

from numba_tfops._backends import dispatch
from tests.support.checks import map_arrays
from tests.support.opaque import OpaqueArray, OpaqueDevice

HOMES = ["numpy", "opaque", "torch-cpu", *(["torch-cuda"] if shutil.which("nvidia-smi") else [])]


class Home(NamedTuple):
    kind: type
    send: Callable
    to_numpy: Callable

    def put(self, value):
        """`value`, with its NumPy arrays moved here."""
        return map_arrays(self.send, value)

    def get(self, result):
        """A result, or a tuple of them, as NumPy's, once it is seen to be of this kind."""
        if isinstance(result, tuple):
            return tuple(map(self.get, result))
        assert isinstance(result, self.kind), f"got a {type(result).__name__}"
        return self.to_numpy(result)


OPAQUE = Home(OpaqueArray, OpaqueArray, lambda array: array.hidden)


@pytest.fixture
def opaque_device(monkeypatch):
    device = OpaqueDevice()
    monkeypatch.setattr(dispatch, "gpu_selector", lambda: lambda arrays: device)
    return device


@pytest.fixture(params=HOMES)
def home(request):
    if request.param == "numpy":
        return Home(np.ndarray, np.asarray, np.asarray)
    if request.param == "opaque":
        request.getfixturevalue("opaque_device")
        return OPAQUE
    torch = pytest.importorskip("torch")
    where = request.param.removeprefix("torch-")
    if where == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a build of PyTorch that can use the GPU")

    def to_numpy(tensor):
        assert tensor.device.type == where
        return tensor.cpu().numpy()

    return Home(torch.Tensor, lambda array: torch.from_numpy(array.copy()).to(where), to_numpy)
