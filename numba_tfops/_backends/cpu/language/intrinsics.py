"""The machine operations that kernels are written in, other than checked memory access.

Addresses are plain int64 values, so that neither dtype nor layout makes a new signature.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from ..runtime import machine
from ..runtime.compiler import Function, inlined

WORD = 8
I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
Builder = Any
Value = Any


class Vector(types.Type):
    """An LLVM value that kernels only pass between intrinsics."""

    def __init__(self, llvm_type: ir.Type) -> None:
        self.llvm_type = llvm_type
        super().__init__(f"Vector({llvm_type})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm_type)


def emits(result: Any) -> Callable[[Function], Function]:
    """Make an intrinsic of `emit(builder, *values)`. Integer arguments arrive as int64.

    Numba's context is the builder's `context`.
    """

    def decorate(emit: Function) -> Function:
        def generate(context: Any, builder: Builder, signature: Any, values: Any) -> Value:
            builder.context = context
            value = emit(builder, *values)
            return context.get_dummy_value() if result is types.void else value

        return inlined(emit, lambda context, arguments: (result(*arguments), generate), skip=1)

    return decorate


def emit_load(builder: Builder, address: Value, of: ir.Type) -> Value:
    return builder.load(builder.inttoptr(address, of.as_pointer()), align=1)


def emit_store(builder: Builder, address: Value, value: Value, align: int = 1) -> Value:
    return builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=align)


def emit_call(builder: Builder, name: str, result: ir.Type, *values: Value) -> Value:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def emit_invoke(context: Any, builder: Builder, function: Function, *words: Value) -> Value:
    """Use a helper or an intrinsic of int64 arguments from within another intrinsic."""
    context.refresh()  # it may have been defined since this compilation began
    callee = context.typing_context.resolve_value_type(function)
    signature = callee.get_call_type(context.typing_context, (types.int64,) * len(words), {})
    return context.get_function(callee, signature)(builder, words)


@emits(types.int64)
def peek(builder: Builder, address: Value) -> Value:
    """Read a word of a job or of the launcher's own state."""
    return emit_load(builder, address, I64)


@emits(types.void)
def poke(builder: Builder, address: Value, value: Value) -> None:
    emit_store(builder, address, value)


@cache
def record(fields: Any) -> Function:
    """`read(address)`, for a NamedTuple class of integers."""
    count = len(fields._fields)

    @emits(types.NamedUniTuple(types.int64, count, fields))
    def read(builder: Builder, address: Value) -> Value:
        words = [builder.add(address, I64(WORD * at)) for at in range(count)]
        return cgutils.pack_array(builder, [emit_load(builder, word, I64) for word in words])

    return read


@emits(types.int64)
def operand(builder: Builder, operands: Value, number: Value) -> Value:
    """The address of a job's `number`th operand."""
    return emit_load(builder, builder.add(operands, builder.mul(number, I64(WORD))), I64)


def emit_call_kernel(builder: Builder, kernel: Value, values: list[Value]) -> Value:
    kind = ir.FunctionType(I64, [I64] * len(values))
    return builder.call(builder.inttoptr(kernel, kind.as_pointer()), values)


@emits(types.int64)
def call(builder: Builder, kernel: Value, arguments: Value) -> Value:
    """Call the kernel at an address with a tuple of integers, tables and records."""
    return emit_call_kernel(builder, kernel, cgutils.unpack_tuple(builder, arguments))


@cache
def external(name: str) -> Function:
    """`call(arguments)` for a C function whose arguments and result each fit a register."""

    @emits(types.int64)
    def call_external(builder: Builder, arguments: Value) -> Value:
        return emit_call(builder, name, I64, *cgutils.unpack_tuple(builder, arguments))

    return call_external


@cache
def allocator(size: int) -> Function:
    """`allocate()`: `size` bytes on the kernel's stack, aligned to a cache line."""

    @emits(types.int64)
    def allocate(builder: Builder) -> Value:
        with builder.goto_entry_block():
            space = builder.alloca(ir.ArrayType(I8, size))
        space.align = machine.LINE
        return builder.ptrtoint(space, I64)

    return allocate


@cache
def atomic(operation: str) -> Function:
    """`apply(address, value)`, which returns the old word."""

    @emits(types.int64)
    def apply(builder: Builder, address: Value, value: Value) -> Value:
        word = builder.inttoptr(address, I64.as_pointer())
        return builder.atomic_rmw(operation, word, value, "seq_cst")

    return apply


@emits(types.boolean)
def within(builder: Builder, value: Value, size: Value) -> Value:
    """`0 <= value < size`, in one comparison."""
    return builder.icmp_unsigned("<", value, size)


def emit_choose(builder: Builder, flag: Value, chosen: Value, otherwise: Value) -> Value:
    """A conditional without a branch, for conditions that follow the data."""
    choice = builder.select(flag, chosen, otherwise)
    choice.set_metadata("unpredictable", builder.module.add_metadata([]))
    return choice


@emits(types.int64)
def choose(builder: Builder, condition: Value, chosen: Value, otherwise: Value) -> Value:
    return emit_choose(builder, builder.icmp_unsigned("!=", condition, I64(0)), chosen, otherwise)


def emit_stay_rolled(builder: Builder) -> None:
    """Keep LLVM from unrolling a loop that is usually short, whose set-up would then dominate."""
    nothing = ir.InlineAsm(ir.FunctionType(ir.VoidType(), []), "", "", side_effect=True)
    builder.call(nothing, [], attrs=("convergent",))


@contextmanager
def emit_loop(builder: Builder, start: Value, stop: Value, step: int = 1) -> Iterator[Value]:
    """A loop over `range(start, stop, step)` that is not unrolled."""
    with cgutils.for_range_slice(builder, start, stop, I64(step)) as (at, _):
        emit_stay_rolled(builder)
        yield at


def emit_prefetch(builder: Builder, address: Value) -> None:
    """Ask for a cache line. Any address is harmless."""
    pointer = builder.inttoptr(address, I8.as_pointer())
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))


stay_rolled = emits(types.void)(emit_stay_rolled)
prefetch = emits(types.void)(emit_prefetch)


@emits(types.void)
def end_streaming(builder: Builder) -> None:
    """Order uncached stores before whatever follows."""
    if machine.is_x86():
        emit_call(builder, "llvm.x86.sse.sfence", ir.VoidType())
    else:
        builder.fence("seq_cst")


_X86_CONTROL, _X86_DEFAULT = 0xFFC0, 0x1F80  # of MXCSR; its other bits only note what has happened


def _float_mode(builder: Builder, new: Value | None = None) -> Value:
    """Get the register that controls rounding and flushing, or set it to `new`."""
    if machine.is_arm():
        if new is None:
            return emit_call(builder, "llvm.aarch64.get.fpcr", I64)
        return emit_call(builder, "llvm.aarch64.set.fpcr", ir.VoidType(), new)
    slot = cgutils.alloca_once(builder, I32)
    if new is not None:
        builder.store(builder.trunc(new, I32), slot)
    name = "llvm.x86.sse.stmxcsr" if new is None else "llvm.x86.sse.ldmxcsr"
    emit_call(builder, name, ir.VoidType(), builder.bitcast(slot, I8.as_pointer()))
    return builder.zext(builder.load(slot), I64)


@emits(types.int64)
def keep_subnormals(builder: Builder) -> Value:
    """Give this thread the default float mode, and return what `restore_float_mode` needs."""
    if not (machine.is_x86() or machine.is_arm()):
        return I64(-1)
    control, default = (_X86_CONTROL, _X86_DEFAULT) if machine.is_x86() else (-1, 0)
    mode = _float_mode(builder)
    differs = builder.icmp_unsigned("!=", builder.and_(mode, I64(control)), I64(default))
    with builder.if_then(differs, likely=False):
        _float_mode(builder, I64(default))
    return builder.select(differs, mode, I64(-1))


@emits(types.void)
def restore_float_mode(builder: Builder, mode: Value) -> None:
    if machine.is_x86() or machine.is_arm():
        with builder.if_then(builder.icmp_signed(">=", mode, I64(0)), likely=False):
            _float_mode(builder, mode)


@emits(types.boolean)
def rarely(builder: Builder, condition: Value) -> Value:
    """The same condition, for which LLVM then keeps a branch, and lays it out as not taken."""
    flag = builder.icmp_signed("!=", condition, condition.type(0))
    return emit_call(builder, "llvm.expect.i1", flag.type, flag, flag.type(0))
