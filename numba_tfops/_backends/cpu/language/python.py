"""Python's objects, for the kernels that Python calls. They hold the GIL."""

from typing import NamedTuple

from ..runtime.compiler import helper
from .intrinsics import WORD, external, peek, record

HEAD = object.__basicsize__  # the bytes that every object starts with; the last word is its type

to_int, from_int = external("PyLong_AsLongLong"), external("PyLong_FromLongLong")
list_item, list_size = external("PyList_GetItem"), external("PyList_Size")
tuple_item, tuple_size = external("PyTuple_GetItem"), external("PyTuple_Size")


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


@helper
def type_of(value: int) -> int:
    return peek(value + HEAD - WORD)


@helper
def data_of(array: int) -> int:
    return peek(array + HEAD)
