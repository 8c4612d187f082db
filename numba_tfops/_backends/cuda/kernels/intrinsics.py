"""All that the kernels ask of numba-cuda and of the hardware.

Data travels as *words*: a tuple of uint32 that holds 1, 2, 4, 8 or 16 bytes. A device address is
an int64. Kernels call nothing but intrinsics, since a device function compiles only with a GPU.
"""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, TypeAlias

from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.extending import intrinsic

from numba_tfops._reductions.arithmetic import Value
from numba_tfops._reductions.casts import part_type

from ..tuning import BLOCK, DIGIT_BITS, WARP

Builder: TypeAlias = Any  # llvmlite's IRBuilder
Kernel: TypeAlias = Any  # a `@cuda.jit` function, whose arguments are all 8-byte slots
Function = Callable[..., Any]

INT, FLAG, VOID = types.int64, types.boolean, types.void
INT32 = types.int32
INTS = types.CPointer(INT)
Ints: TypeAlias = Annotated[Any, INTS]
Int32s: TypeAlias = Annotated[Any, types.CPointer(INT32)]
I1, I8, I16, I32, I64 = map(ir.IntType, (1, 8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()

_GLOBAL, _SHARED = 1, 3  # NVVM's address spaces
_ALL_LANES = I32(-1)
_FROM_LANE, _FROM_BELOW, _BALLOT = I32(0), I32(1), I32(3)  # modes of a shuffle and of a vote


def signature_of(kernel: Kernel) -> Any:
    """A kernel's annotations are its signature: `int` is an int64, and the rest are `Annotated`."""
    parameters = inspect.signature(kernel.py_func).parameters.values()
    hints = (parameter.annotation for parameter in parameters)
    return VOID(*(INT if hint is int else hint.__metadata__[0] for hint in hints))


def emitted(result: Any, *parameters: Any) -> Callable[[Function], Function]:
    """Let kernels call `emit(builder, *values)`, to which tuples are lists of LLVM values."""

    def define(emit: Function) -> Function:
        def lower(context: Any, builder: Builder, signature: Any, packed: Any) -> Value:
            def unpacked(value: Value, of: Any) -> Value:
                if not isinstance(of, types.BaseTuple):
                    return value
                return list(map(unpacked, cgutils.unpack_tuple(builder, value, len(of)), of))

            def repacked(value: Value, of: Any) -> Value:
                if not isinstance(of, types.BaseTuple):
                    return value
                return context.make_tuple(builder, of, list(map(repacked, value, of)))

            value = emit(builder, *unpacked(packed[0], signature.args[0]))
            return context.get_dummy_value() if result == VOID else repacked(value, result)

        def typer(context: Any, *arguments: Any) -> Any:
            return result(types.StarArgTuple.from_types(parameters)), lower

        typer.__name__ = emit.__name__
        return intrinsic(typer)

    return define


def ints(count: int) -> Any:
    return types.UniTuple(INT, count)


def words(width: int) -> Any:
    return types.UniTuple(types.uint32, max(width // 4, 1))


def record(*fields: Any) -> Any:
    return types.Tuple(fields)


def call(b: Builder, name: str, result: ir.Type, *values: Value) -> Value:
    of = ir.FunctionType(result, [value.type for value in values])
    return b.call(cgutils.get_or_insert_function(b.module, of, f"llvm.{name}"), values)


def resized(b: Builder, value: Value, to: ir.IntType, signed: bool = False) -> Value:
    if value.type.width > to.width:
        return b.trunc(value, to)
    return b.sext(value, to) if signed else b.zext(value, to)


# Global memory.


def pointer(b: Builder, address: Value, to: ir.Type) -> Value:
    return b.inttoptr(address, to.as_pointer(_GLOBAL))


def _unit(width: int) -> ir.Type:
    return ir.VectorType(I32, width // 4) if width > 8 else ir.IntType(8 * width)


def load(b: Builder, address: Value, width: int) -> list[Value]:
    """`width` aligned bytes as words, in one instruction."""
    value = b.load(pointer(b, address, _unit(width)), align=width)
    if width <= 4:
        return [b.zext(value, I32)]
    if width == 8:  # not a vector, whose halves NVVM may load twice
        return [b.trunc(b.lshr(value, I64(shift)), I32) for shift in (0, 32)]
    return [b.extract_element(value, I32(at)) for at in range(width // 4)]


def store(b: Builder, address: Value, width: int, data: list[Value]) -> None:
    unit = _unit(width)
    if width <= 4:
        value = b.trunc(data[0], unit)
    elif width == 8:
        value = b.or_(b.zext(data[0], I64), b.shl(b.zext(data[1], I64), I64(32)))
    else:
        value = unit(ir.Undefined)
        for at, word in enumerate(data):
            value = b.insert_element(value, word, I32(at))
    b.store(value, pointer(b, address, unit), align=width)


@cache
def loader(width: int) -> Function:
    return emitted(words(width), INT)(lambda b, address: load(b, address, width))


@cache
def storer(width: int) -> Function:
    return emitted(VOID, INT, words(width))(lambda b, address, data: store(b, address, width, data))


@cache
def atomic(op: str, item: Any) -> Function:
    """`(array, at, value)`, which returns the old item. `op` is "add", "min" or "max"."""

    @emitted(item, types.CPointer(item), INT, item)
    def update(b: Builder, array: Value, at: Value, value: Value) -> Value:
        return b.atomic_rmw(op, b.gep(array, [at]), value, "monotonic")

    return update


# For each type that `red` adds: its name in PTX, and the letter of its registers.
_ADDENDS = {"i32": ("u32", "r"), "i64": ("u64", "l"), "float": ("f32", "f"), "double": ("f64", "d")}


def add_atomically(b: Builder, address: Value, values: list[Value]) -> None:
    """Add scalars to neighbouring cells, with no reply to wait for.

    Four float32 go in one instruction, which needs compute capability 9.0.
    """
    of = values[0].type
    name, letter = _ADDENDS[str(of)]
    if of == F32 and len(values) == 4:
        jobs = [("v4.f32 [$0], {$1, $2, $3, $4}", values)]
    else:
        jobs = [(f"{name} [$0], $1", [value]) for value in values]
    for text, addends in jobs:
        signature = ir.FunctionType(ir.VoidType(), [I64, *[of] * len(addends)])
        constraints = ",".join(["l", *letter * len(addends)])
        b.asm(signature, f"red.global.add.{text};", constraints, [address, *addends], True)
        address = b.add(address, I64(8 if name.endswith("64") else 4))


# Arrays private to a thread or a block. Each call in a kernel's text is one array.


def _storage(item: Any, count: int) -> ir.ArrayType:
    if isinstance(item, types.UniTuple):
        return ir.ArrayType(ir.ArrayType(I32, len(item)), count)
    return ir.ArrayType(part_type(item.name), count)


@cache
def registers(item: Any, count: int) -> Function:
    """It stays in registers as long as only loops of constant length index it."""

    @emitted(types.CPointer(item))
    def allocate(b: Builder) -> Value:
        return b.gep(cgutils.alloca_once(b, _storage(item, count)), [I32(0), I32(0)])

    return allocate


def emit_shared(b: Builder, item: Any, count: int) -> Value:
    of = _storage(item, count)
    array = ir.GlobalVariable(b.module, of, b.module.get_unique_name("shared"), _SHARED)
    array.linkage, array.initializer, array.align = "internal", of(ir.Undefined), 16
    return b.gep(b.addrspacecast(array, of.as_pointer()), [I32(0), I32(0)])


@cache
def shared(item: Any, count: int) -> Function:
    return emitted(types.CPointer(item))(lambda b: emit_shared(b, item, count))


# Threads.


def _special(b: Builder, name: str, axis: str = "x") -> Value:
    return b.zext(call(b, f"nvvm.read.ptx.sreg.{name}.{axis}", I32), I64)


def _block(b: Builder) -> Value:
    """A grid has several rows if one cannot hold its blocks, and may then have a few too many."""
    return b.add(b.mul(_special(b, "ctaid", "y"), _special(b, "nctaid")), _special(b, "ctaid"))


thread_index = emitted(INT)(lambda b: _special(b, "tid"))
block_index = emitted(INT)(_block)
block_count = emitted(INT)(lambda b: b.mul(_special(b, "nctaid"), _special(b, "nctaid", "y")))


def emit_sync(b: Builder, team: int) -> None:
    """A barrier for a warp or a block."""
    if team == WARP:
        call(b, "nvvm.bar.warp.sync", ir.VoidType(), _ALL_LANES)
    else:
        call(b, "nvvm.barrier0", ir.VoidType())


@cache
def syncer(team: int) -> Function:
    return emitted(VOID)(lambda b: emit_sync(b, team))


sync_warp, sync_block = syncer(WARP), syncer(BLOCK)


@emitted(INT, INT)
def first_item(b: Builder, per_thread: Value) -> Value:
    """A thread takes this item and those at multiples of BLOCK after it, so accesses coalesce."""
    per_block = b.mul(per_thread, I64(BLOCK))
    return b.add(b.mul(_block(b), per_block), _special(b, "tid"))


# Exchanges within a warp. Every lane must take part in each.


def _ballot(b: Builder, flag: Value) -> Value:
    pair = call(b, "nvvm.vote.sync", ir.LiteralStructType([I32, I1]), _ALL_LANES, _BALLOT, flag)
    return b.extract_value(pair, 0)


def _shuffled(b: Builder, value: Value, mode: Value, lane: Value) -> Value:
    bound = I32(WARP - 1 if mode is _FROM_LANE else 0)

    def moved(word: Value) -> Value:
        arguments = _ALL_LANES, mode, b.trunc(word, I32), lane, bound
        pair = call(b, "nvvm.shfl.sync.i32", ir.LiteralStructType([I32, I1]), *arguments)
        return b.zext(b.extract_value(pair, 0), I64)

    return b.or_(moved(value), b.shl(moved(b.lshr(value, I64(32))), I64(32)))


any_lane = emitted(FLAG, FLAG)(lambda b, flag: b.icmp_unsigned("!=", _ballot(b, flag), I32(0)))


@emitted(INT, INT, INT)
def from_lane(b: Builder, value: Value, lane: Value) -> Value:
    """`value` as that lane has it. Only the lane's low five bits count."""
    return _shuffled(b, value, _FROM_LANE, b.trunc(lane, I32))


@emitted(ints(2), INT)
def rank_in_warp(b: Builder, digit: Value) -> Value:
    """How many lower lanes hold this digit, and how many in all."""
    digit, peers = b.trunc(digit, I32), _ALL_LANES
    for bit in range(DIGIT_BITS):  # cheaper than `match.any` when the digits differ
        is_set = b.icmp_unsigned("!=", b.and_(digit, I32(1 << bit)), I32(0))
        ballot = _ballot(b, is_set)
        peers = b.and_(peers, b.select(is_set, ballot, b.not_(ballot)))
    lane = b.and_(b.trunc(_special(b, "tid"), I32), I32(WARP - 1))
    lower = b.and_(peers, b.sub(b.shl(I32(1), lane), I32(1)))
    return [b.zext(b.ctpop(lanes), I64) for lanes in (lower, peers)]


@emitted(INT, INT)
def sum_in_warp(b: Builder, value: Value) -> Value:
    """The sum of `value` over this lane and the lower ones."""
    lane = b.and_(_special(b, "tid"), I64(WARP - 1))
    for distance in (1, 2, 4, 8, 16):
        total = b.add(value, _shuffled(b, value, _FROM_BELOW, I32(distance)))
        value = b.select(b.icmp_unsigned(">=", lane, I64(distance)), total, value)
    return value


# Arithmetic.

least = emitted(INT, INT, INT)(lambda b, x, y: b.select(b.icmp_signed("<", x, y), x, y))


def high_product(b: Builder, first: Value, second: Value) -> Value:
    return call(b, "nvvm.mulhi.ull", I64, first, second)


def rounded_product(b: Builder, first: Value, second: Value) -> Value:
    """A product with an explicit rounding mode, which neither NVVM nor ptxas may fuse."""
    return call(b, f"nvvm.mul.rn.{'f' if first.type == F32 else 'd'}", first.type, first, second)


def from_float16(b: Builder, bits: Value) -> Value:
    return call(b, "convert.from.fp16.f32", F32, bits)


def to_float16(b: Builder, value: Value) -> Value:
    return call(b, "convert.to.fp16.f32", I16, value)
