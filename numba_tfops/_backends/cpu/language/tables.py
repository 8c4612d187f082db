"""Typed memory. A kernel's annotations say what each address points to.

| Annotation | In a kernel |
|---|---|
| `Raw` | The address of bytes that only intrinsics touch |
| `Table[T]` | `table[at]`, `table[at] = item`, and `table[at:]` for the rest of it |
| A NamedTuple | A record that no kernel writes, such as a job's: `plan.rows` |
| A `Mutable` | A record that kernels write: `entry.row = row` |
| `Sequence[T]` | In a job, a table that no kernel writes, and that has a `len` |

Each is one int64 in registers, so neither dtype nor layout makes a new signature.
"""

import operator
from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import TYPE_CHECKING, Annotated, Any, Generic, TypeVar, get_args, get_origin, overload

from llvmlite import ir
from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    type_callable,
)

from numba_tfops._codegen.conventions import NO_MEMORY

from ..runtime import compiler
from ..runtime.compiler import Function, Kernel, helper, inlined
from ..runtime.machine import LINE
from .checked import admit, emit_admit, emit_permit
from .intrinsics import (
    I8,
    I64,
    WORD,
    Builder,
    Value,
    allocator,
    emit_invoke,
    emit_load,
    emit_store,
    emits,
    external,
    operand,
)

T = TypeVar("T")
_malloc, _free = external("malloc"), external("free")


class Table(Generic[T]):
    """Items side by side. The methods exist only in kernels."""

    if TYPE_CHECKING:

        @overload
        def __getitem__(self, at: int) -> T: ...
        @overload
        def __getitem__(self, at: slice) -> "Table[T]": ...
        def __getitem__(self, at: Any) -> Any: ...
        def __setitem__(self, at: int, item: int | T) -> None: ...


class Mutable:
    """A record of words, one for each annotation of a subclass."""


class Byte(int):
    """As a table's item: an unsigned integer of 8 bits, where `int` is a word."""


class Operands(Table[int]):
    """The addresses of a job's operands from this one on, for a kernel that takes any number."""


Raw = int
Words = Table[int]
Bytes = Table[Byte]
Nested = tuple  # in a job: a record that only the kernel which it is passed to can read


class _Pointer(types.Type):
    def __init__(self, hint: Any) -> None:
        self.hint = hint
        super().__init__(f"{type(self).__name__}({hint})")


class _TableType(_Pointer):
    @property
    def item(self) -> types.Type:
        return _numba_type(*get_args(self.hint) or (int,))

    @property
    def item_size(self) -> int:
        return self.item.size if isinstance(self.item, _RecordType) else self.integer.width // 8

    @property
    def integer(self) -> ir.IntType:
        return I8 if self.hint == Bytes else I64

    @property
    def is_constant(self) -> bool:
        return get_origin(self.hint) is Sequence


class _RecordType(_Pointer):
    @property
    def fields(self) -> dict[str, Any]:
        return getattr(self.hint, "__annotations__", {})

    @property
    def size(self) -> int:
        return WORD * len(self.fields)

    @property
    def is_constant(self) -> bool:
        return issubclass(self.hint, tuple)

    def offset(self, field: str) -> int:
        return WORD * list(self.fields).index(field)


def _numba_type(hint: Any) -> types.Type:
    if hint is Operands or get_origin(hint) in (Table, Sequence):
        return _TableType(hint)
    is_record = isinstance(hint, type) and issubclass(hint, tuple | Mutable)
    return _RecordType(hint) if is_record else types.int64


for _pointer in (_TableType, _RecordType):
    register_model(_pointer)(lambda manager, of: models.PrimitiveModel(manager, of, I64))


def laid_out(record: tuple[Any, ...]) -> list[int | Kernel]:
    """A job's words. Nested parts follow their record, whose fields hold the distances to them."""
    words = list(record)
    for number, field in enumerate(record):
        if isinstance(field, int | Kernel):
            continue
        if hasattr(field, "_fields"):
            words[number] = WORD * len(words)
            words += laid_out(field)
        else:
            words.append(len(field))
            words[number] = WORD * len(words)
            for item in field:
                words += (item,) if isinstance(item, int | Kernel) else item
    return words


def emit_constant(builder: Builder, base: Value, offset: int, size: int = 0) -> Value:
    """Load a word that no kernel writes. LLVM may hoist it if it is in `size` bytes from `base`."""
    start = builder.inttoptr(base, I64.as_pointer())
    if size:
        start.set_metadata("dereferenceable", builder.module.add_metadata([I64(size)]))
    word = builder.load(builder.gep(start, [I64(offset // WORD)]), align=1)
    word.set_metadata("invariant.load", builder.module.add_metadata([]))
    return word


@emits(types.int64)
def address(builder: Builder, pointer: Value) -> Value:
    """Where a table or a record starts."""
    return pointer


# Numba's low-level hooks, since subscripts by `@overload` add 45% to the time to compile.


@infer_getattr
class _Fields(AttributeTemplate):
    key = _RecordType

    def generic_resolve(self, record: _RecordType, field: str) -> types.Type | None:
        return _numba_type(record.fields[field]) if field in record.fields else None


@lower_getattr_generic(_RecordType)
def _get_field(context: Any, builder: Builder, record: Any, base: Value, field: str) -> Value:
    if not record.is_constant:
        at = builder.add(base, I64(record.offset(field)))
        return emit_load(builder, emit_permit(context, builder, at, WORD, False), I64)
    word = emit_constant(builder, base, record.offset(field), record.size)
    is_nested = isinstance(_numba_type(record.fields[field]), _Pointer)
    return builder.add(base, word) if is_nested else word


@lower_setattr_generic(_RecordType)
def _set_field(context: Any, builder: Builder, signature: Any, values: Any, field: str) -> None:
    at = builder.add(values[0], I64(signature.args[0].offset(field)))
    word = context.cast(builder, values[1], signature.args[1], types.int64)
    emit_store(builder, emit_permit(context, builder, at, WORD, True), word)


@type_callable(len)
def _type_length(context: Any) -> Function:
    return lambda table: (
        types.int64 if isinstance(table, _TableType) and table.is_constant else None
    )


@lower_builtin(len, _TableType)
def _length(context: Any, builder: Builder, signature: Any, values: Any) -> Value:
    return emit_constant(builder, values[0], -WORD)


@type_callable(operator.getitem)
def _type_get(context: Any) -> Function:
    def typer(table: Any, at: Any) -> Any:
        if not isinstance(table, _TableType):
            return None
        return table(table, at) if at == types.slice2_type else table.item(table, types.int64)

    return typer


@type_callable(operator.setitem)
def _type_set(context: Any) -> Function:
    def typer(table: Any, at: Any, item: Any) -> Any:
        writable = isinstance(table, _TableType) and not table.is_constant
        return types.none(table, types.int64, table.item) if writable else None

    return typer


def _emit_place(builder: Builder, table: _TableType, base: Value, at: Value) -> Value:
    return builder.add(base, builder.mul(at, I64(table.item_size)))


@lower_builtin(operator.getitem, _TableType, types.SliceType)
def _get_rest(context: Any, builder: Builder, signature: Any, values: Any) -> Value:
    return _emit_place(builder, signature.args[0], values[0], builder.extract_value(values[1], 0))


@lower_builtin(operator.getitem, _TableType, types.Integer)
def _get_item(context: Any, builder: Builder, signature: Any, values: Any) -> Value:
    table = signature.args[0]
    if table.hint is Operands:
        return emit_invoke(context, builder, operand, *values)
    at = _emit_place(builder, table, *values)
    if isinstance(table.item, _RecordType) and not table.item.is_constant:
        return at  # each access to a field is checked
    at = emit_permit(context, builder, at, table.item_size, False)
    if isinstance(table.item, _RecordType):
        return at
    return builder.zext(emit_load(builder, at, table.integer), I64)


@lower_builtin(operator.setitem, _TableType, types.Integer, types.Any)
def _set_item(context: Any, builder: Builder, signature: Any, values: Any) -> Value:
    table, (base, at, item) = signature.args[0], values
    size = table.item_size
    if isinstance(table.item, _RecordType):
        source = emit_permit(context, builder, item, size, False)
        item = emit_load(builder, source, ir.VectorType(I8, size))
    else:
        item = builder.trunc(item, table.integer)
    place = _emit_place(builder, table, base, at)
    emit_store(builder, emit_permit(context, builder, place, size, True), item)
    return context.get_dummy_value()


class Fields:
    """A record's fields, for an intrinsic: each attribute emits a load."""

    def __init__(self, builder: Builder, record: type, base: Value) -> None:
        self._builder, self._record, self._base = builder, _RecordType(record), base

    def __getattr__(self, field: str) -> Value:
        return _get_field(self._builder.context, self._builder, self._record, self._base, field)


def emit_word(builder: Builder, words: Value, at: Value) -> Value:
    """`words[at]`, for an intrinsic."""
    place = builder.add(words, builder.mul(at, I64(WORD)))
    return emit_load(builder, emit_permit(builder.context, builder, place, WORD, False), I64)


def stack(hint: type[T], count: int) -> Callable[[], T]:
    """`allocate()`: stack for a table of `count` items, or else for `count` bytes."""
    result = _numba_type(hint)
    size = count * (result.item_size if isinstance(result, _TableType) else 1)

    def generate(context: Any, builder: Builder, signature: Any, values: Any) -> Value:
        return emit_admit(context, builder, emit_invoke(context, builder, allocator(size)), size)

    return inlined(lambda: None, lambda context, arguments: (result(), generate))


def _hints(function: Function) -> list[Any]:
    code = function.__code__
    return [function.__annotations__[name] for name in code.co_varnames[: code.co_argcount]]


def kernel(factory: Function) -> Callable[..., Kernel]:
    """Register a factory of a kernel that others `call`. Its annotations are its signature."""
    return compiler.kernel(factory, lambda function: [*map(_numba_type, _hints(function))])


def job_kernel(factory: Function) -> Callable[..., Kernel]:
    """Register a factory of `run(plan, *operands, start, stop)`, with each operand by name.

    What is compiled is the C function `(job, operands, start, stop)` that entries call.

    A last parameter hinted `Annotated[T, size]` gets that many bytes from the heap, on a cache
    line's boundary. That is for large scratch space, since a thread's stack may be only 128 KiB.
    """

    @wraps(factory)
    def as_job(*constants: int | str) -> Function:
        body = factory(*constants)
        hints, scratch, size = _hints(body), [], 0
        if get_origin(hints[-1]) is Annotated:
            *scratch, size = get_args(hints.pop())
        unpack, inner = _unpacker(tuple(hints), *scratch), helper(body)

        def run(job: int, operands: int, start: int, stop: int) -> int:
            return inner(*unpack(job, operands, start, stop, 0))

        def run_with_scratch(job: int, operands: int, start: int, stop: int) -> int:
            space = _malloc((size + LINE,))
            if not space:
                return NO_MEMORY
            fault = inner(*unpack(job, operands, start, stop, admit(space + LINE & -LINE, size)))
            _free((space,))
            return fault

        return run_with_scratch if scratch else run

    return compiler.kernel(as_job)


@cache
def _unpacker(hints: tuple[Any, ...], *scratch: Any) -> Function:
    result = types.Tuple(list(map(_numba_type, (*hints, *scratch))))

    def generate(context: Any, builder: Builder, signature: Any, values: Any) -> Value:
        job, table, start, stop, space = values
        operands = [
            builder.add(table, I64(WORD * at))
            if hint is Operands
            else emit_invoke(context, builder, operand, table, I64(at))
            for at, hint in enumerate(hints[1:-2])
        ]
        arguments = [job, *operands, start, stop, space]
        return context.make_tuple(builder, result, arguments[: len(result)])

    return inlined(
        lambda job, operands, start, stop, space: None,
        lambda context, arguments: (result(*arguments), generate),
    )
