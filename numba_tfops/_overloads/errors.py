"""Errors whose text is written in Python, by the same checks that the plain ops run.

Compiled code only notes a function and some integers. Numba instantiates the exception when it
reaches Python, so no string is built and the GIL is not needed until then.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

from llvmlite import ir
from numba.core import callconv, cgutils

from .words import INT64, Word

_POINTER = cgutils.voidptr_t
_WORD_BYTES = 8


class _Blank(NamedTuple):
    """Stands for an integer that is only known at run time."""

    signed: bool


class _Deferred(Exception):
    """Never instantiated: trying to do so raises the real error."""

    def __new__(cls, explain: Callable[..., Any], form: tuple[Any, ...], data: bytes) -> NoReturn:
        words = (data[at : at + _WORD_BYTES] for at in range(0, len(data), _WORD_BYTES))
        try:
            raise explain(*_filled(form, words))
        except Exception as error:
            if sys._getframe().f_back is None:  # one of Numba's workers, which will discard it
                sys.excepthook(type(error), error, error.__traceback__)
            raise


def _blanked(value: Any, words: list[ir.Value]) -> Any:
    if isinstance(value, Word):
        words.append(value.value)
        return _Blank(not value.unsigned)
    if isinstance(value, tuple | list):
        return tuple(_blanked(item, words) for item in value)
    return value


def _filled(form: Any, words: Iterator[bytes]) -> Any:
    if isinstance(form, _Blank):
        return int.from_bytes(next(words), sys.byteorder, signed=form.signed)
    return tuple(_filled(item, words) for item in form) if isinstance(form, tuple) else form


def out_of_memory(context: Any, builder: ir.IRBuilder) -> ir.Value:
    error = (MemoryError, ("there is not enough memory for the array",), None)
    return context.get_python_api(builder).serialize_object(error)


def deferred(
    context: Any, nrt: Any, builder: ir.IRBuilder, explain: Callable[..., Any], arguments: Any
) -> ir.Value:
    """Numba's record of an exception with run-time arguments. Sequences arrive as tuples."""
    words: list[ir.Value] = []
    # Numba replaces each LLVM value among the arguments with one from `_unpacker`.
    error = (_Deferred, (explain, _blanked(arguments, words), INT64(0)), None)
    static = builder.load(context.get_python_api(builder).serialize_object(error))
    data = cgutils.pack_array(builder, [INT64(len(words) * _WORD_BYTES), *words])
    # The record comes first, so that Numba frees the data with it.
    layout = ir.LiteralStructType([callconv.excinfo_t, data.type])
    memory = nrt.allocate_unchecked(builder, INT64(context.get_abi_sizeof(layout)))
    fallback = out_of_memory(context, builder)
    usable = cgutils.is_not_null(builder, memory)
    with builder.if_then(usable):
        block = builder.bitcast(memory, layout.as_pointer())
        payload = cgutils.gep_inbounds(builder, block, 0, 1)
        builder.store(data, payload)
        for field, value in (
            (callconv.HASH_BUF_IDX, builder.bitcast(payload, _POINTER)),
            (callconv.UNWRAP_FUNC_IDX, builder.bitcast(_unpacker(context, builder), _POINTER)),
            (callconv.ALLOC_FLAG_IDX, cgutils.int32_t(1)),
        ):
            static = builder.insert_value(static, value, field)
        builder.store(static, cgutils.gep_inbounds(builder, block, 0, 0))
    return builder.select(usable, builder.bitcast(memory, fallback.type), fallback)


def _unpacker(context: Any, caller: ir.IRBuilder) -> ir.Function:
    """A function from a length and that many bytes to the Python tuple `(bytes,)`."""
    prototype = ir.FunctionType(_POINTER, [_POINTER])
    function = cgutils.get_or_insert_function(caller.module, prototype, "numba_tfops_unpack")
    if function.is_declaration:
        function.linkage = "internal"
        builder = ir.IRBuilder(function.append_basic_block())
        python = context.get_python_api(builder)
        (payload,) = function.args
        size = builder.load(builder.bitcast(payload, INT64.as_pointer()))
        data = python.bytes_from_string_and_size(builder.gep(payload, [INT64(_WORD_BYTES)]), size)
        packed = python.tuple_pack([data])
        python.decref(data)
        builder.ret(packed)
    return function


def propagate(context: Any, builder: ir.IRBuilder, error: ir.Value) -> None:
    """Raise `error` in the function that Numba is lowering, unless it is null."""
    with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, error)):
        block, convention = builder.block, context.call_conv
        status = convention._get_return_status(builder, callconv.RETCODE_USEREXC, error)
        convention.return_status_propagate(builder, status)
        # Marked as a `raise` is, this exit does not stop Numba from pruning reference counts.
        mark = builder.module.add_metadata([cgutils.true_bit])
        for instruction in block.instructions:
            if instruction.opname == "store" and instruction.operands[0] is status.excinfoptr:
                instruction.set_metadata("numba_exception_output", mark)
