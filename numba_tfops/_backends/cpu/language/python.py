"""Python's objects, for the kernels that Python calls. They hold the GIL."""

from typing import NamedTuple

from numba import types

from .intrinsics import I64, WORD, Builder, Value, emit_call, emit_load, emits, external, record

HEAD = object.__basicsize__  # the bytes that every object starts with; the last word is its type

to_int, from_int = external("PyLong_AsLongLong"), external("PyLong_FromLongLong")
list_item, list_size = external("PyList_GetItem"), external("PyList_Size")
tuple_item, tuple_size = external("PyTuple_GetItem"), external("PyTuple_Size")
new_list, set_list_item = external("PyList_New"), external("PyList_SetItem")
new_tuple, set_tuple_item = external("PyTuple_New"), external("PyTuple_SetItem")
vector_call = external("PyObject_Vectorcall")


class ArrayObject(NamedTuple):
    """An ndarray after its head, as NumPy's C API fixes it. Two fields fill half their word."""

    data: int
    rank: int
    shape: int
    strides: int
    base: int
    dtype: int
    flags: int


WRITABLE = 0x400  # among an array's flags
ITEMSIZE = HEAD + 3 * WORD  # in a dtype
read_array = record(ArrayObject)


@emits(types.int64)
def type_of(b: Builder, value: Value) -> Value:
    return emit_load(b, b.add(value, I64(HEAD - WORD)), I64)


@emits(types.int64)
def data_of(b: Builder, array: Value) -> Value:
    return emit_load(b, b.add(array, I64(HEAD)), I64)


@emits(types.int64)
def keep(b: Builder, value: Value) -> Value:
    """A new reference."""
    emit_call(b, "Py_IncRef", I64, value)
    return value


@emits(types.void)
def drop(b: Builder, value: Value) -> None:
    """Give up a reference, unless it is 0."""
    emit_call(b, "Py_DecRef", I64, value)
