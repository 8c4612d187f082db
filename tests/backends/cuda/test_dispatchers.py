"""The kernels are `@cuda.jit` functions, and numba-cuda's dispatchers launch the same code."""

import ctypes
import re
from types import SimpleNamespace

import numpy as np

import numba_tfops as tfo
from numba_tfops._backends.cuda.runtime import compiler, libraries
from numba_tfops._backends.cuda.runtime.gpu import Gpu, Launch
from numba_tfops._backends.cuda.tuning import BLOCK
from tests.backends.cuda.mirror import to_gpu, to_host
from tests.support.compare import assert_same


def nested(types, slots):
    """A dispatcher takes tuples where we pass their items."""
    return tuple(nested(of, slots) if hasattr(of, "types") else next(slots) for of in types)


def instructions(ptx):
    (name,) = re.findall(r"\.entry\s+([\w$]+)", ptx)
    return ptx[ptx.index(".entry") :].replace(name, "kernel")


def test_dispatchers_launch_the_same_kernels(emulator, monkeypatch):
    cuda, launch, factories = libraries._numba_cuda(), Gpu.launch, set()

    def dispatch(gpu, stream, prepared, addresses):
        spec, blocks, slots = prepared.spec, prepared.width, list(prepared.slots)
        for at, buffer, offset in prepared.places:
            slots[at] = addresses[buffer] + offset
        kernel, signature = compiler.build(spec)
        assert isinstance(kernel, cuda.dispatcher.CUDADispatcher)

        def to_emulator(stream, config, function, *values):
            flat = [x.value if isinstance(x, ctypes.c_int64) else x for x in values]
            launch(gpu, 0, Launch(spec, config.grid[0], flat), {})

        if emulator:  # in place of numba-cuda's own calls to the driver
            monkeypatch.setattr(cuda.dispatcher, "get_current_device", lambda: here(gpu))
            monkeypatch.setattr(cuda.dispatcher, "launch", to_emulator)
            monkeypatch.setattr(cuda.dispatcher._Kernel, "bind", lambda self: None)
            function = SimpleNamespace(kernel=None)
            monkeypatch.setattr(cuda.codegen.CUDACodeLibrary, "get_cufunc", lambda self: function)
            monkeypatch.setattr(cuda.codegen.devices, "get_context", lambda: here(gpu))
        compiled = kernel.compile(signature)
        ours = compiler.compile_ptx(spec, gpu.capability)
        assert instructions(compiled._codelibrary.get_asm_str()) == instructions(ours)
        compiled.launch(nested(signature.args, iter(slots)), (blocks, 1, 1), (BLOCK, 1, 1), default)
        factories.add(spec.factory)

    def here(gpu):
        device = SimpleNamespace(compute_capability=gpu.capability)
        return SimpleNamespace(device=device, **vars(device))

    default = libraries.Interface().wrap_stream(1)
    updates = np.arange(12, dtype="f4").reshape(3, 4)
    on_gpu = to_gpu(updates)
    monkeypatch.setattr(Gpu, "launch", dispatch)
    result = tfo.reverse(tfo.scatter_nd([1, 1, 0], on_gpu, (2, 4)), 0)
    assert_same(to_host(result), [updates[0] + updates[1], updates[2]])
    assert {"moving.copy", "sorting.distribute", "folding.fold"} <= factories
