"""A driver that runs nothing, and CPU arrays that pass for CuPy's and PyTorch's GPU arrays."""

import ctypes
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from numba_tfops._backends.cuda.runtime import compiler


def load_driver() -> ctypes.CDLL:
    """For the rest of the process, `cuda.bindings` calls this one. It needs Linux and `cc`."""
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("null_driver.c"), Path(folder, "libcuda.so.1")
        options = "-shared", "-fPIC", f"-Wl,-soname,{library.name}"
        subprocess.run(["cc", *options, source, "-o", library], check=True)
        compiler.cubin = lambda spec, capability: b"image"
        return ctypes.CDLL(str(library))


def cupy_sender():
    """Puts a stand-in in CuPy's place, and gives its `asarray`."""
    place, stream = SimpleNamespace(id=0), SimpleNamespace(ptr=0)

    class ndarray:
        __slots__ = ("data", "device", "dtype", "ndim", "shape", "strides")

        def __init__(self, shape, dtype):
            memory = np.empty(shape, dtype)
            self.shape, self.strides, self.dtype = memory.shape, memory.strides, memory.dtype
            self.data, self.device = SimpleNamespace(ptr=id(self) << 12), place
            self.ndim = memory.ndim

    cuda = SimpleNamespace(
        runtime=SimpleNamespace(getDevice=int), get_current_stream=lambda ordinal: stream
    )
    sys.modules["cupy"] = SimpleNamespace(ndarray=ndarray, empty=ndarray, cuda=cuda)
    return lambda host: ndarray(host.shape, host.dtype)


def torch_sender():
    """Makes every tensor claim to be on the first GPU, and gives `torch.tensor`."""
    import torch

    empty = torch.empty
    torch.Tensor.is_cuda, torch.Tensor.is_cpu = torch.Tensor.is_cpu, torch.Tensor.is_cuda
    torch.Tensor.get_device = torch.Tensor.is_complex  # False, and as quick
    torch.empty = lambda shape, dtype, device: empty(shape, dtype=dtype)
    torch._C._cuda_getCurrentRawStream = int
    return torch.tensor
