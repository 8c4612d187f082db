"""CPU PyTorch tensors: the host's kernels, on the tensors' own memory."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from numba_tfops._core.arrays import is_instance, is_python_value
from numba_tfops._core.dtypes import NUMBERS, dtype_of, element_of, native
from numba_tfops._core.tensors import (
    Export,
    has_own_dispatch,
    has_tangent,
    is_as_stored,
    is_profiled,
    is_recorded,
    is_tracing,
    is_transformed,
    may_have_tangents,
    memory_of,
)
from numba_tfops._core.types import ArrayLike

from .cpu.device import Host, HostCall
from .cpu.runtime import dlpack, threads
from .cpu.runtime.describe import MAX_LEAVES
from .cpu.runtime.entry import MAX_THREADS
from .cpu.runtime.threads import CAP
from .indices import Memo

Function = Callable[..., ArrayLike]
NO_REVERSED_VIEW = "copy=False cannot reverse a PyTorch tensor: it has no negative strides"

# NumPy makes an array over a buffer several times as fast as over a bare address.
_LOWEST_ADDRESS = 1
_Memory: Any = type("_Memory", (ctypes.c_char * (1 << 62),), {})
_ALL_MEMORY = memoryview(_Memory.from_address(_LOWEST_ADDRESS))


class TensorWriter(Host):
    """Gives NumPy results, and tells autograd when it has written to a tensor."""

    def execute(
        self, prepared: HostCall, count: int, memo: Memo | None, buffers: list[np.ndarray]
    ) -> np.ndarray:
        try:
            threads.pool[CAP] = sys.modules["torch"].get_num_threads()
            return super().execute(prepared, count, memo, buffers)
        finally:
            threads.pool[CAP] = MAX_THREADS

    def deliver(self, result: np.ndarray, written: ArrayLike | None = None) -> ArrayLike:
        if isinstance(written, (torch := sys.modules["torch"]).Tensor):
            torch.autograd.graph.increment_version(written)
        return result if written is None else written


class TensorMaker(TensorWriter):
    """Gives tensors for results."""

    def read_all(self, values: list[ArrayLike], name: str) -> list[np.ndarray]:
        """Plain tensors give arrays that own nothing, and last only as long as they do."""
        torch = sys.modules["torch"]
        are_plain = {*map(type, values)} <= {torch.Tensor, torch.nn.Parameter}
        if are_plain and _readable_natively()(None) and (read := _native_reader()):
            arrays = list(map(read, values))
            if bool not in map(type, arrays):  # or else the slower way reads it, or says why not
                return arrays
        return super().read_all(values, name)

    def concat_unchecked(self, values: list[ArrayLike], axis: object) -> np.ndarray | None:
        arrays = self.read_all(values, "values") if len(values) > MAX_LEAVES else values
        return super().concat_unchecked(arrays, axis)

    def stand_in(self, value: ArrayLike, is_written: bool) -> np.ndarray:
        """An array that owns nothing, and lasts only for the call."""
        torch = sys.modules["torch"]
        if (
            (type(value) is not torch.Tensor and type(value) is not torch.nn.Parameter)
            or not value.is_cpu
            or not is_as_stored(value)
            or (is_written and value.is_inference() and not torch.is_inference_mode_enabled())
        ):
            raise TypeError
        address, shape, strides, dtype = memory_of(value, "")
        return np.ndarray(shape, dtype, _ALL_MEMORY, address - _LOWEST_ADDRESS, strides)

    def share(self, view: np.ndarray, only_dense: bool) -> np.ndarray | None:
        if only_dense or min(view.strides, default=0) >= 0:
            return super().share(view, only_dense)
        raise ValueError(NO_REVERSED_VIEW)

    def deliver(self, result: np.ndarray, written: ArrayLike | None = None) -> ArrayLike:
        if written is None and result.dtype in _SHARED and type(result.base) is not np.ndarray:
            return sys.modules["torch"].from_numpy(result)  # the usual case: a new array
        if written is not None or not (element := element_of(result.dtype)):  # as for dates
            return super().deliver(result, written)
        torch = sys.modules["torch"]
        if element == "bfloat16":
            return _as_tensor(result.view(np.int16)).view(torch.bfloat16)
        return _as_tensor(result if result.dtype.isnative else result.astype(native(result.dtype)))


def _as_tensor(array: np.ndarray) -> ArrayLike:
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if not array.size or not isinstance(owner, Export):
        return sys.modules["torch"].from_numpy(array)
    # A view of a tensor must share its version counter, or autograd would miss writes through it.
    whole = owner.tensor.view(getattr(sys.modules["torch"], array.dtype.name))
    start = whole.storage_offset() + (array.ctypes.data - whole.data_ptr()) // array.itemsize
    return whole.as_strided(array.shape, [step // array.itemsize for step in array.strides], start)


_SHARED = {np.dtype(name) for name in NUMBERS if name != "bfloat16"}  # with NumPy, as they are
_UNOBSERVED = frozenset({np.ndarray, int, float, list, tuple, type(None)})
_READER = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object)
_FIELDS = dlpack.TensorFacts._fields
_ATTRIBUTES = [sys.intern(name) for name in _FIELDS[_FIELDS.index("is_here") + 1 :]]
_WRITER, MAKER = TensorWriter(), TensorMaker()


@cache
def _readable_natively() -> Callable[[ArrayLike], bool]:
    """`is_readable(written)` tells whether no mode of PyTorch needs to see a call."""
    torch = sys.modules["torch"]
    tensor, core = torch.Tensor, torch._C
    has_dispatch_mode, is_jit_tracing = core._len_torch_dispatch_stack, core._is_tracing
    has_function_mode = core._is_torch_function_mode_enabled

    def is_readable(written: ArrayLike) -> bool:
        if has_dispatch_mode() or has_function_mode() or is_jit_tracing():
            return False
        if written is not None and (type(written) is not tensor or written.is_inference()):
            return False
        return not (may_have_tangents(torch) or is_profiled(torch))

    return is_readable


def native_route(describe: Function, repeats: object) -> Function | None:
    """`take(facts, args, kwargs, written)` takes a repeat's shortcut on tensors, as `describe` does
    on ndarrays. None if tensors cannot be read natively, or not yet."""
    torch, facts_of_tensors = sys.modules["torch"], _tensor_facts()
    tensor, deliver, is_readable = torch.Tensor, MAKER.deliver, _readable_natively()
    thread_count, pool = torch.get_num_threads, threads.pool.data

    def take(facts: np.ndarray, args: tuple, kwargs: dict, written: ArrayLike) -> ArrayLike:
        if not is_readable(written):
            return None
        try:
            pool[CAP] = thread_count()
            result = describe(facts, args, kwargs, repeats, facts_of_tensors)
        finally:
            pool[CAP] = MAX_THREADS
        if result is None:  # the slower route would only find that autograd must see the call
            return (
                False if args and type(args[0]) is tensor and is_recorded(torch, args[0]) else None
            )
        return result is not False and deliver(result, written)

    return None if facts_of_tensors is None else take


def native_gpu_route(describe: Function, ordinal: int) -> Function | None:
    """Likewise, `find(facts, args, kwargs, written)` describes a call on one GPU's tensors."""
    if (facts_of_tensors := _tensor_facts(ordinal)) is None:
        return None
    is_readable = _readable_natively()

    def find(facts: np.ndarray, args: tuple, kwargs: dict, written: ArrayLike) -> ArrayLike:
        return is_readable(written) and describe(facts, args, kwargs, None, facts_of_tensors)

    return find


def _native_reader() -> Function | None:
    """`read(tensor)`, which gives False where `stand_in` would refuse."""
    if (facts := _tensor_facts()) is None:
        return None
    return partial(_READER(dlpack.read_tensor().address()), facts.ctypes.data)


def _tensor_facts(gpu: int = -1) -> np.ndarray | None:
    """None until the kernel is worth loading, and for a PyTorch without DLPack's C interface."""
    torch = sys.modules["torch"]
    capsule = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    if type(capsule).__name__ != "PyCapsule" or not dlpack.read_tensor().is_worth_loading():
        return None
    return _facts_from(capsule, gpu, "ml_dtypes" in sys.modules)


@cache
def _facts_from(capsule: object, gpu: int, has_bfloat16: bool) -> np.ndarray | None:
    torch, dlpack_api = sys.modules["torch"], _table_in(capsule, b"dlpack_exchange_api")
    if dlpack_api[0] & 0xFFFFFFFF != 1:  # its major version
        return None
    dtypes = np.zeros((max(dlpack.DTYPE_CODES.values()) + 1, dlpack.SIZES), np.int64)
    for name in NUMBERS:
        if name != "bfloat16" or has_bfloat16:
            dtype = dtype_of(getattr(torch, name))
            dtypes[dlpack.DTYPE_CODES[dtype.kind], dtype.itemsize] = id(dtype)
    facts = dlpack.TensorFacts(
        reader=dlpack.read_tensor().address(),
        tensor=id(torch.Tensor),
        parameter=id(torch.nn.Parameter),
        export=dlpack_api[5],
        new_array=_table_in(sys.modules["numpy._core._multiarray_umath"]._ARRAY_API, None)[94],
        ndarray=id(np.ndarray),
        true=id(True),
        false=id(False),
        is_grad_enabled=id(torch._C.is_grad_enabled),
        gpu=gpu,
        is_here=id(sys.intern("is_cpu" if gpu < 0 else "is_cuda")),
        **{name: id(name) for name in _ATTRIBUTES},
    )
    return np.array([*facts, *dtypes.flat], np.int64)


def _table_in(capsule: object, name: bytes | None) -> Sequence[int]:
    prototype = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_int64), ctypes.py_object, ctypes.c_char_p)
    return prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)


def select_torch(values: Sequence[ArrayLike]) -> Host:
    """The device for arguments that include a tensor. The first array decides the result's kind."""
    first = next(x for x in values if not is_python_value(x) and not isinstance(x, np.generic))
    return MAKER if is_instance(first, "torch", "Tensor") else _WRITER


def is_observed(values: Sequence[ArrayLike]) -> bool:
    """Whether autograd, the dispatcher or a symbolic trace must see a call with these arguments."""
    torch, items = sys.modules["torch"], list(values)
    if (
        values and type(values[0]) is torch.Tensor and is_recorded(torch, values[0])
    ):  # the usual case
        return True
    for value in values:
        if type(value) in (list, tuple) and not _UNOBSERVED.issuperset(map(type, value)):
            items += value
    kinds = {*map(type, items)} - _UNOBSERVED
    if any(issubclass(kind, torch.fx.Proxy) for kind in kinds):
        return True
    if not (kinds := {kind for kind in kinds if issubclass(kind, torch.Tensor)}):
        return False
    tensors = [item for item in items if type(item) in kinds]
    if any(map(partial(is_recorded, torch), tensors)) or is_dispatched(tensors):
        return True
    return may_have_tangents(torch) and any(has_tangent(torch, x) for x in tensors)


def is_dispatched(tensors: Sequence[ArrayLike]) -> bool:
    """Whether the tensors are traced, or stand for others."""
    torch = sys.modules["torch"]
    return bool(tensors) and (
        is_tracing(torch)
        or any(map(has_own_dispatch, {*map(type, tensors)}))
        or any(x.is_meta or is_transformed(x) or torch._is_functional_tensor(x) for x in tensors)
    )
