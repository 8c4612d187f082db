"""Kernels that apply updates, in no order, to rows that `indexing.locate` has numbered.

Three walks of one rank give addresses: `by_row` in the target, `by_position` in the updates, and
`by_column` in both.
"""

from functools import cache
from typing import Annotated, Any

from llvmlite import ir
from numba import cuda

from numba_tfops._core.dtypes import itemsize_of
from numba_tfops._reductions.arithmetic import Value

from ..tuning import BLOCK
from .addressing import Divisor, divide, steps_type, walker
from .elements import Numbers, split
from .indexing import Gate, is_closed, lower
from .intrinsics import (
    FLAG,
    I1,
    I32,
    I64,
    INT,
    INT32,
    Builder,
    Function,
    Int32s,
    Ints,
    Kernel,
    add_atomically,
    atomic,
    emitted,
    first_item,
    load,
    loader,
    pointer,
    record,
    resized,
    store,
    words,
)


def _layout_type(rank: int) -> Any:
    """target, updates, by_row, by_position, by_column."""
    return record(INT, INT, *[steps_type(rank)] * 3)


def claim() -> Kernel:
    """Leave in the zeroed `claims` the last position that names each row."""
    raise_to = atomic("max", INT32)

    @cuda.jit(launch_bounds=BLOCK)
    def run(keys: Int32s, count: int, rows: int, claims: Int32s) -> None:
        position = count - 1 - first_item(1)  # last first, so that most see they have lost
        if position >= 0 and keys[position] < rows and claims[keys[position]] < position:
            raise_to(claims, keys[position], position)

    return run


def spread(op: str, element: str, lanes: int, rank: int) -> Kernel:
    """Apply the updates in no order. If `claimed`, only the one that holds its row's claim."""
    walk, apply = walker(rank), applier(op, element, lanes)
    read = loader(itemsize_of(element) * lanes)

    @cuda.jit(launch_bounds=BLOCK)
    def run(
        layout: Annotated[Any, _layout_type(rank)],
        columns: Divisor,
        keys: Int32s,
        count: int,
        rows: int,
        claimed: int,
        claims: Int32s,
        fault: Ints,
        gate: Gate,
    ) -> None:
        target, updates, by_row, by_position, by_column = layout
        position, column = divide(first_item(1), columns)
        if position >= count:
            return
        row = keys[position]
        if not is_closed(gate) and row < rows and not (claimed and claims[row] != position):
            to, offset = walk(column, by_column)
            value = read(updates + offset + walk(position, by_position)[0])
            if not apply(target + to + walk(row, by_row)[0], value):
                lower(fault, 0, position)

    return run


@cache
def applier(op: str, element: str, lanes: int) -> Function:
    """`(address, words)`, which combines them into memory, in no order. It tells if all is well.

    "update" is a plain store, and "div" only looks for a zero.
    """
    itemsize = itemsize_of(element)

    @emitted(FLAG, INT, words(itemsize * lanes))
    def apply(b: Builder, address: Value, data: list[Value]) -> Value:
        numbers = Numbers(b, element)
        if op == "update":
            store(b, address, itemsize * lanes, data)
        elif op == "div":
            (divisor,) = numbers.scalars(data, lanes)
            return b.icmp_unsigned("!=", divisor, divisor.type(0))
        elif op in ("add", "sub"):
            values = numbers.scalars(data, lanes)
            negate = numbers.builder.fneg if numbers.kind in "fc" else b.neg
            add_atomically(b, address, values if op == "add" else [negate(x) for x in values])
        else:
            # A stale value is a safe filter: a cell only ever moves one way.
            seen = split(b, load(b, address, itemsize * lanes), itemsize, lanes)
            for lane, new in enumerate(numbers.scalars(data, lanes)):
                with b.if_then(
                    b.icmp_unsigned("!=", _merged(numbers, op, seen[lane], new), seen[lane])
                ):
                    _swap_in(b, numbers, op, b.add(address, I64(lane * itemsize)), new)
        return I1(1)

    return apply


def _merged(numbers: Numbers, op: str, bits: Value, new: Value) -> Value:
    return numbers.to_bits(numbers.combine(op, numbers.kind, numbers.from_bits(bits), new))


def _swap_in(b: Builder, numbers: Numbers, op: str, address: Value, new: Value) -> None:
    """Compare and swap the bits of the word that holds a cell, until the cell needs no change."""
    word = I64 if numbers.part_width == 8 else I32
    within = b.and_(address, I64(3))
    cell, shift = pointer(b, b.sub(address, within), word), resized(b, b.mul(within, I64(8)), word)
    first, entry = b.load(cell), b.block
    look, swap, done = (b.append_basic_block(name) for name in ("look", "swap", "done"))
    b.branch(look)

    b.position_at_end(look)
    seen = b.phi(word)
    old = b.trunc(b.lshr(seen, shift), ir.IntType(8 * numbers.part_width))
    change = b.shl(b.zext(b.xor(old, _merged(numbers, op, old, new)), word), shift)
    b.cbranch(b.icmp_unsigned("==", change, word(0)), done, swap)

    b.position_at_end(swap)
    outcome = b.cmpxchg(cell, seen, b.xor(seen, change), "monotonic", "monotonic")
    found = b.extract_value(outcome, 0)
    b.cbranch(b.icmp_unsigned("==", found, seen), done, look)
    seen.add_incoming(first, entry)
    seen.add_incoming(found, swap)
    b.position_at_end(done)
