"""Kernels for a reduction that needs its whole segment. As a plain loop:

    entries = sorted(range(len(values)), key=lambda item: (cell_of(item), values[item]))
    for cell in cells:
        result[cell] = pick(the values of its entries)

An *item* is one column of one position. An entry holds an item's number, below a field that the
radix sort orders it by: each part of its value's key in turn, and then its cell.
"""

from typing import Annotated, Any

from numba import cuda

from numba_tfops._core.dtypes import itemsize_of
from numba_tfops._reductions.arithmetic import Lanes, Number, Value
from numba_tfops._reductions.casts import F64
from numba_tfops._reductions.record import Recipe, Reducer

from ..tuning import BLOCK
from .addressing import DIVISOR, emit_divide
from .elements import Numbers, join, split
from .intrinsics import (
    I1,
    I64,
    INT,
    INTS,
    VOID,
    Builder,
    Ints,
    Kernel,
    emitted,
    first_item,
    ints,
    load,
    record,
    store,
)
from .runs import emit_bisect, word

# The dense values; the positions' rows and sources as `indexing.locate` numbers them, and its
# shift; the numbers of rows and of sources, which is 0 without any; and the columns.
_ITEMS = record(INT, INTS, INTS, INT, INT, INT, DIVISOR)


def _find(b: Builder, element: str, items: list[Value], item: Value) -> tuple[Value, list[Value]]:
    """An item's cell, or one past the last if it is dropped; and the words of its value."""
    values, rows, sources, shift, row_count, source_count, columns = items
    position, column = emit_divide(b, item, columns)
    row, source = (b.lshr(word(b, numbers, position), shift) for numbers in (rows, sources))
    gathers = b.icmp_signed("!=", source_count, I64(0))
    is_lost = b.and_(gathers, b.icmp_signed("==", source, source_count))
    line = b.select(gathers, b.select(is_lost, I64(0), source), position)
    cell, at = (
        b.add(b.mul(x, columns[0]), column) for x in (b.select(is_lost, row_count, row), line)
    )
    size = itemsize_of(element)
    return cell, load(b, b.add(values, b.mul(at, I64(size))), size)


def _is_known(b: Builder, element: str, data: list[Value]) -> Value:
    numbers = Numbers(b, element)
    return Lanes(numbers, numbers.kind).is_known(numbers.scalars(data, 1))


def rekey(element: str) -> Kernel:
    """Give each entry the `width` bits of its key from bit `low` on; or past its last, its cell."""
    size = itemsize_of(element)

    @emitted(ints(2), _ITEMS, INT)
    def cell_and_key(b: Builder, items: list[Value], item: Value) -> Value:
        """Keys are unsigned, and NaN has the highest."""
        cell, data = _find(b, element, items, item)
        (bits,), kind = split(b, data, size, 1), Numbers(b, element).kind
        flipped = bits.type(-(1 << 8 * size - 1) if kind in "if" else 0)
        if kind == "f":  # the more negative a float, the higher its other bits
            flipped = b.or_(flipped, b.ashr(bits, bits.type(8 * size - 1)))
        key = b.select(_is_known(b, element, data), b.xor(bits, flipped), bits.type(-1))
        return [cell, b.zext(key, I64)]

    @cuda.jit(launch_bounds=BLOCK)
    def run(
        entries: Ints,
        count: int,
        item_bits: int,
        low: int,
        width: int,
        items: Annotated[Any, _ITEMS],
    ) -> None:
        at = first_item(1)
        if at < count:
            item = entries[at] & (1 << item_bits) - 1 if low else at
            cell, key = cell_and_key(items, item)
            field = key >> low & (1 << width) - 1 if low < 8 * size else cell
            entries[at] = field << item_bits | item

    return run


def pick(recipe: Recipe) -> Kernel:
    """A thread does one cell of the dense result. `ending` is the fill's 16 bytes, and `q`."""
    source, size = recipe.source, itemsize_of(recipe.result)

    @emitted(VOID, INT, INT, INTS, ints(2), _ITEMS, ints(3))
    def write(
        b: Builder,
        to: Value,
        cell: Value,
        entries: Value,
        sizes: Value,
        items: Value,
        ending: Value,
    ) -> None:
        (count, item_bits), (*pattern, q), numbers = sizes, ending, Numbers(b, recipe.result)
        emit = Reducer(Numbers(b, recipe.working), recipe)
        mask = b.sub(b.shl(I64(1), item_bits), I64(1))

        def cell_at(entry: Value) -> Value:
            return b.lshr(word(b, entries, entry), item_bits)

        def data_at(entry: Value) -> list[Value]:
            return _find(b, source, items, b.and_(word(b, entries, entry), mask))[1]

        def ranked(rank: Value) -> tuple[Number, Number]:
            own = b.add(start, rank)
            following = b.add(own, b.zext(b.icmp_signed("<", b.add(own, I64(1)), known), I64))
            first, second = (Numbers(b, source).scalars(data_at(at), 1) for at in (own, following))
            return emit.prepared(first, []), emit.prepared(second, [])

        start = emit_bisect(b, I64(0), count, lambda at: b.icmp_signed("<", cell_at(at), cell))
        known = end = emit_bisect(
            b, start, count, lambda at: b.icmp_signed("==", cell_at(at), cell)
        )
        (lacking,), is_spoilt = numbers.scalars(join(b, pattern), 1), I1(0)
        if Numbers(b, source).kind == "f":
            known = emit_bisect(b, start, end, lambda at: _is_known(b, source, data_at(at)))
            is_spoilt = I1(0) if recipe.skipna else b.icmp_signed("<", known, end)
            lacking = b.select(is_spoilt, lacking.type(float("nan")), lacking)
        with b.if_else(b.or_(is_spoilt, b.icmp_signed("==", start, known))) as (has_none, has_some):
            with has_none:
                store(b, to, size, numbers.encode([lacking]))
            with has_some:
                found = recipe.reduction.pick(emit, b.sub(known, start), ranked, b.bitcast(q, F64))
                store(b, to, size, numbers.encode(found))

    @cuda.jit(launch_bounds=BLOCK)
    def run(
        result: int,
        cells: int,
        entries: Ints,
        sizes: Annotated[Any, ints(2)],
        items: Annotated[Any, _ITEMS],
        ending: Annotated[Any, ints(3)],
    ) -> None:
        cell = first_item(1)
        if cell < cells:
            write(result + cell * size, cell, entries, sizes, items, ending)

    return run
