"""The tile kernel that goes between a few contiguous planes and the channels of pixels."""

from llvmlite import ir
from numba import types

from ..language.intrinsics import (
    I64,
    Builder,
    Value,
    emits,
    prefetch,
    stay_rolled,
)
from ..language.memory import mover
from ..language.tables import Raw, kernel
from ..language.vectors import emit_elements, emit_put, emit_shuffle
from ..runtime.compiler import Function
from .tiles import SPLAT, Tile
from .walk import State

MAX_PLANES = 4
WIDTHS = (1, 2, 4)
_AHEAD = 1024  # bytes of pixels


@kernel
def copy_channels(planes: int, width: int, mixes: bool) -> Function:
    """If it `mixes`, the planes are the source, and the tile's columns. Else they are its rows."""
    lanes, element, move_one = SPLAT // width, f"int{8 * width}", mover(width)

    @emits(types.void)
    def shuffle(b: Builder, pixels: Value, first: Value, step: Value) -> None:
        places = [b.add(first, b.mul(step, I64(plane))) for plane in range(planes)]
        if not mixes:
            mixed = emit_elements(b, pixels, element, lanes * planes)
            for plane, place in enumerate(places):
                picks = [*range(plane, lanes * planes, planes)]
                emit_put(b, place, element, emit_shuffle(b, mixed, mixed, picks))
            return
        loaded = [emit_elements(b, place, element, lanes) for place in places]
        loaded += [ir.Constant(loaded[0].type, ir.Undefined)] * (MAX_PLANES - planes)
        halves = [emit_shuffle(b, loaded[x], loaded[x + 1], [*range(2 * lanes)]) for x in (0, 2)]
        order = [plane * lanes + lane for lane in range(lanes) for plane in range(planes)]
        emit_put(b, pixels, element, emit_shuffle(b, halves[0], halves[1], order))

    def block(
        tile: Tile, target: Raw, source: Raw, rows: int, columns: int, origin: Raw, state: State
    ) -> int:
        pixels, first, step, count = target, source, tile.column_source, rows
        if not mixes:
            pixels, first, step, count = source, target, tile.row_target, columns
            if tile.row_source < 0:  # the channels are reversed
                pixels -= (planes - 1) * width
                first, step = first + (planes - 1) * step, -step
        for number in range(count * planes if count < lanes else 0):
            stay_rolled()
            at = pixels + number * width
            own = first + number % planes * step + number // planes * width
            move_one(at if mixes else own, own if mixes else at, width)
        for pixel in range(0, count if count >= lanes else 0, lanes):
            stay_rolled()
            at = min(pixel, count - lanes) * width  # the last vector overlaps the one before
            if not mixes:
                prefetch(pixels + at * planes + _AHEAD)
            shuffle(pixels + at * planes, first + at, step)
        return 0

    return block
