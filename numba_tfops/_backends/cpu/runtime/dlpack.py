"""A tensor as an ndarray, made from DLPack's C interface in a third of Python's time.

It takes only tensors that their device's `stand_in` takes. An array over a GPU's memory must never
reach Python, so `describe` gives only its address.
"""

from typing import NamedTuple

from ..language.intrinsics import WORD, allocator, call, external, peek, poke, record
from ..language.python import WRITABLE, drop, keep, to_int, vector_call
from .compiler import Function, helper, kernel

MAX_RANK = 32
DTYPE_CODES = {"i": 0, "u": 1, "f": 2, "V": 4, "c": 5, "b": 6}  # DLPack's, by NumPy's kinds
SIZES = 17  # for each code, the table of dtypes has an entry for each number of bytes


class TensorFacts(NamedTuple):
    """Addresses. A table of dtypes follows, with 0 for those that NumPy lacks."""

    reader: int  # the kernel below
    tensor: int  # the two types that it reads
    parameter: int
    export: int  # DLPack's `dltensor_from_py_object_no_sync`
    new_array: int  # NumPy's `PyArray_NewFromDescr`
    ndarray: int
    true: int
    false: int
    is_grad_enabled: int
    gpu: int  # the ordinal of the one that must hold them; or -1 for the CPU
    # The names of attributes.
    is_here: int  # "is_cpu" or "is_cuda"
    requires_grad: int
    is_neg: int
    is_conj: int
    untyped_storage: int
    data_ptr: int
    nbytes: int


class _Exported(NamedTuple):
    """A `DLTensor`."""

    data: int
    device: int  # its type in 32 bits, and then its ordinal
    form: int  # the rank in 32 bits, the dtype's code and bits in 8 each, and its lanes in 16
    shape: int
    strides: int  # in elements
    byte_offset: int


read_tensor_facts, _read_exported = record(TensorFacts), record(_Exported)
_DTYPES = WORD * len(TensorFacts._fields)
_attribute, _method = external("PyObject_GetAttr"), external("PyObject_VectorcallMethod")
_clear_error = external("PyErr_Clear")
_new_word, _new_strides = allocator(WORD), allocator(WORD * MAX_RANK)
_new_exported = allocator(WORD * len(_Exported._fields))


@helper
def _ask(owner: int, name: int) -> int:
    """What a method without arguments gives."""
    arguments = _new_word()
    poke(arguments, owner)
    return _method((name, arguments, 1, 0))


@helper
def _is(answer: int, expected: int) -> bool:
    drop(answer)
    return answer == expected


@helper
def _number(owner: int, name: int) -> int:
    answer = _ask(owner, name) if owner else 0
    number = to_int((answer,)) if answer else 0
    drop(answer)
    return number


@helper
def _as_array(facts: TensorFacts, dtypes: int, tensor: int) -> int:
    space, strides = _new_exported(), _new_strides()
    if not (
        _is(_attribute((tensor, facts.is_here)), facts.true)
        and (
            _is(_attribute((tensor, facts.requires_grad)), facts.false)
            or _is(vector_call((facts.is_grad_enabled, 0, 0, 0)), facts.false)
        )
        and _is(_ask(tensor, facts.is_neg), facts.false)
        and not call(facts.export, (tensor, space)) & 0xFFFFFFFF
    ):
        return 0
    found = _read_exported(space)
    rank, code, bits = found.form & 0xFFFFFFFF, found.form >> 32 & 0xFF, found.form >> 40 & 0xFF
    if rank > MAX_RANK or code > _LAST_CODE or bits % 8 or bits > 128 or found.form >> 48 != 1:
        return 0
    if facts.gpu >= 0 and found.device >> 32 != facts.gpu:
        return 0
    dtype, span = peek(dtypes + WORD * (code * SIZES + bits // 8)), bits // 8
    if not dtype or (code == _COMPLEX and not _is(_ask(tensor, facts.is_conj), facts.false)):
        return 0
    for at in range(0, WORD * rank, WORD):
        poke(strides + at, peek(found.strides + at) * (bits // 8))
        span += (peek(found.shape + at) - 1) * peek(strides + at)
    storage, data = _ask(tensor, facts.untyped_storage), found.data + found.byte_offset
    start = _number(storage, facts.data_ptr)
    fits = start > 0 and start <= data and data + span <= start + _number(storage, facts.nbytes)
    drop(storage)
    if not fits:
        return 0
    layout = rank, found.shape, strides, data
    return call(facts.new_array, (facts.ndarray, keep(dtype), *layout, WRITABLE, 0))


_COMPLEX, _LAST_CODE = DTYPE_CODES["c"], max(DTYPE_CODES.values())


@kernel
def read_tensor() -> Function:
    """A new array over the tensor's memory; or False, with no exception set."""

    def read(facts: int, tensor: int) -> int:
        array = _as_array(read_tensor_facts(facts), facts + _DTYPES, tensor)
        if not array:
            _clear_error(())
        return array or keep(read_tensor_facts(facts).false)

    return read
