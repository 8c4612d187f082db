"""The grouped engine's kernel for a reduction that needs its whole segment. As a plain loop:

    for row, positions in segments:
        values = sorted(updates[positions])
        result[row] = pick(len(values), values.__getitem__)

Nothing is really sorted. Each value becomes an integer *key* of the same order, and a rank is found
among the keys by selection.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._core.dtypes import ELEMENTS, itemsize_of
from numba_tfops._reductions.arithmetic import Arithmetic, Lanes, Number, Value, constant, like
from numba_tfops._reductions.casts import F64, I64, cast, part_type
from numba_tfops._reductions.record import Recipe

from ..indices.locate import locate_block
from ..indices.segments import SHUFFLED, STARTS
from ..language.intrinsics import Builder, emit_call_kernel, emits, stay_rolled
from ..language.memory import integer_loader, integer_storer
from ..language.tables import Operands, Raw, Words, address, emit_word, job_kernel, kernel, stack
from ..language.vectors import emit_elements
from ..runtime.compiler import Callee, Function, helper
from .cells import Columns, piece_offsets
from .grouped import Grouped, row_offset, segments_of

_HIGHEST = 2**63 - 1
# From this many keys on, sorting a sample saves a third of the passes that a middle of three takes.
_SAMPLED_SPAN, _SAMPLE, _MARGIN = 4096, 48, 3


class Ranking(NamedTuple):
    selector: Callee
    shares: int  # of the entries
    bands: int  # of each row's cells
    room: int  # the bytes of keys for each band
    fractions: Sequence[int]  # the bits of `q`, for each target
    grouped: Grouped


def key_size(source: str) -> int:
    return max(itemsize_of(source), 4)


@cache
def _partition(size: int, takes_equals: bool) -> Function:
    """Move the keys below the pivot to the front, without a branch. Gives where they end."""
    load, store = integer_loader(size, signed=True), integer_storer(size)

    @helper
    def partition(keys: Raw, low: int, high: int, pivot: int) -> int:
        for at in range(low, high):
            key = load(keys + size * at)
            store(keys + size * at, load(keys + size * low))
            store(keys + size * low, key)
            low += key <= pivot if takes_equals else key < pivot
        return low

    return partition


@kernel
def select(size: int) -> Function:
    """Put the key of a rank in `found`, and then the next one, if there is any.

    Each pivot comes from keys at random, so that no order is slow.
    """
    load, below, up_to = integer_loader(size, True), _partition(size, False), _partition(size, True)

    new_sample = stack(Words, _SAMPLE)

    @helper
    def near(keys: Raw, low: int, span: int, rank: int, skip: int) -> int:
        """A pivot that most likely leaves the rank just inside the smaller part."""
        sample, apart = new_sample(), span // _SAMPLE
        for at in range(_SAMPLE):
            key, to = load(keys + size * (low + at * apart + (skip * apart >> 24))), at
            while to and sample[to - 1] > key:
                sample[to], to = sample[to - 1], to - 1
            sample[to] = key
        place = (rank - low) * _SAMPLE // span
        return sample[place + _MARGIN if 2 * place < _SAMPLE else place - _MARGIN]

    def run(keys: Raw, count: int, rank: int, found: Words) -> int:
        low, high, above, seed = 0, count, _HIGHEST, count
        while high - low > 1:
            seed, span = (seed * 1664525 + 1013904223) & 0xFFFFFFFF, high - low
            skip = ((seed >> 8) * (span // 3)) >> 24
            first, last = load(keys + size * (low + skip)), load(keys + size * (high - 1 - skip))
            middle = load(keys + size * (low + span // 3 + skip))
            pivot = max(min(first, last), min(max(first, last), middle))
            if span >= _SAMPLED_SPAN:
                pivot = near(keys, low, span, rank, seed >> 8)
            split = below(keys, low, high, pivot)
            if rank < split:
                high, above = split, pivot
                continue
            if split == low:  # the pivot is the least, and may be repeated many times
                split = up_to(keys, low, high, pivot)
                if rank < split:
                    for at in range(rank + 1, rank + 2 if rank + 1 < split else high):
                        above = min(above, load(keys + size * at))
                    break
            low = split
        found[0], found[1] = load(keys + size * low), above
        return NO_FAULT

    return run


def _flipped(b: Builder, source: str, word: Value) -> Value:
    """Between the bits of a number and its key, in either direction."""
    kind, width = ELEMENTS[source].kind, word.type.element.width
    if kind == "f":  # the more negative a float, the higher its other bits
        signs = b.ashr(word, constant(word.type, width - 1))
        return b.xor(word, b.lshr(signs, constant(word.type, 1)))
    return b.xor(word, constant(word.type, -(1 << width - 1))) if kind == "u" else word


def _key_type(source: str) -> ir.VectorType:
    return ir.VectorType(ir.IntType(8 * key_size(source)), 1)


def _emit_number(cells: Columns, key: Value) -> Number:
    b, source = cells.b, cells.recipe.source
    word = _flipped(b, source, b.trunc(cells.spread(key), _key_type(source)))
    resize = b.bitcast if ELEMENTS[source].kind == "f" else b.trunc
    value = resize(word, ir.VectorType(part_type(source), 1))
    return cast(b, source, cells.recipe.working, [value])


@job_kernel
def pick(*constants: int | str) -> Function:
    """A unit is one band of the segments that start in one share.

    A band has room for a key for each entry. That may be the updates' own, if they are in order.
    """
    recipe, new_words = Recipe.of(constants), stack(Words, 2)
    source, size, skips = recipe.source, key_size(recipe.source), recipe.skipna
    kind, store_key = ELEMENTS[source].kind, integer_storer(size)

    @emits(types.UniTuple(types.int64, 2))
    def key_of(b: Builder, update: Value) -> Value:
        """Its key, and whether it is not NaN."""
        value = emit_elements(b, update, source, 1)
        widen = b.bitcast if kind == "f" else b.sext if kind == "i" else b.zext
        key = _flipped(b, source, widen(value, _key_type(source)))
        pair = (
            b.sext(key, like(key, I64)),
            b.zext(Lanes(Arithmetic(b), kind).is_known([value]), like(key, I64)),
        )
        return cgutils.pack_array(b, [b.extract_element(x, I64(0)) for x in pair])

    @emits(types.void)
    def finish(b: Builder, place: Value, cell: Value, q: Value) -> None:
        to, column, fill = cgutils.unpack_tuple(b, place)
        selector, keys, count, missing, found = cgutils.unpack_tuple(b, cell)
        cells = Columns(b, recipe, 1, column)

        def ranked(rank: Value) -> tuple[Number, Number]:
            emit_call_kernel(b, selector, [keys, count, rank, found])
            own, following = (_emit_number(cells, emit_word(b, found, I64(at))) for at in (0, 1))
            return own, following

        is_spoilt = (
            cells.compare("!=", missing, 0) if kind == "f" and not skips else cgutils.false_bit
        )
        with b.if_else(b.or_(is_spoilt, cells.compare("==", count, 0))) as (lacking, otherwise):
            with lacking:
                (empty,) = cells.read_fill(fill)
                nan = constant(empty.type, float("nan")) if kind == "f" else empty
                cells.write_target(to, cells.chosen(is_spoilt, [nan], [empty]))
            with otherwise:
                cells.write_target(
                    to, recipe.reduction.pick(cells, count, ranked, b.bitcast(q, F64))
                )

    def run(
        plan: Ranking,
        keys: Raw,
        updates: Raw,
        groups: Words,
        fill: Raw,
        sources: Operands,
        targets: Operands,
        start: int,
        stop: int,
    ) -> int:
        grouped, found, given = plan.grouped, new_words(), plan.grouped.updates
        cells, positions = given.pieces * given.columns, groups[grouped.layout.positions :]
        is_shuffled, step = groups[SHUFFLED], given.step
        for unit in range(start, stop):
            share, band = divmod(unit, plan.bands)
            entries = (
                grouped.tuples * share // plan.shares,
                grouped.tuples * (share + 1) // plan.shares,
            )
            first, last = segments_of(grouped, groups, *entries)
            own = keys + band * plan.room + size * groups[STARTS + first]
            first_cell, end_cell = cells * band // plan.bands, cells * (band + 1) // plan.bands
            first_piece, first_column = divmod(first_cell, given.columns)
            for segment in range(first, last):
                begin, end = groups[STARTS + segment], groups[STARTS + segment + 1]
                row, piece, column = row_offset(grouped, groups, segment), first_piece, first_column
                for _ in range(first_cell, end_cell):
                    to, values, _, _ = piece_offsets(given, piece)
                    values, count = values + updates + given.low + column * given.item, 0
                    for entry in range(begin, end):
                        stay_rolled()
                        position = positions[entry] if is_shuffled else entry
                        offset = position * step
                        if given.source_size:
                            if locate_block(given.sources, sources, position, 1, found)[0]:
                                return position
                            offset = found[0]
                        key, is_known = key_of(values + offset)
                        store_key(own + size * count, key)
                        count += is_known
                    cell = plan.selector, own, count, end - begin - count, address(found)
                    for number in range(len(plan.fractions)):
                        finish(
                            (targets[number] + row + to, column, fill), cell, plan.fractions[number]
                        )
                    column += 1
                    if column == given.columns:
                        piece, column = piece + 1, 0
        return NO_FAULT

    return run
