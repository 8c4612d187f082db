"""Run one call in guarded memory, and hold it to the reference."""

from contextlib import contextmanager

import numpy as np
import pytest

from tests.support import values
from tests.support.compare import assert_fresh, assert_same
from tests.support.memory import LAYOUTS, OUT_LAYOUTS, WRITABLE_LAYOUTS, Arena, describe


def map_arrays(function, value):
    """Apply `function` to each array in an argument, or in a list or tuple of arguments."""
    if isinstance(value, list | tuple):
        return type(value)(map_arrays(function, item) for item in value)
    return function(value) if isinstance(value, np.ndarray) else value


def _layout_picker(rnd, layout):
    if layout:
        return lambda allowed: layout if layout in allowed else "c"
    # Fast paths need all their arrays contiguous, which independent draws would seldom give.
    percent = rnd.choice([0, 35, 90]) if rnd else 0
    return lambda allowed: rnd.choice(allowed) if percent and values.chance(rnd, percent) else "c"


def check_call(tfo, call, rnd=None, *, layout=None, out=None):
    """Check the value or error of `call`, and that it writes nothing but its target.

    With `rnd`, layouts and the use of `out=` are drawn; `layout` and `out` fix them.
    """
    arena, pick = Arena(rnd), _layout_picker(rnd, layout)
    target = arena.place(call.args[0], pick(WRITABLE_LAYOUTS)) if call.in_place else None
    inputs = call._replace(args=call.args[call.in_place :])
    call = inputs.converted(lambda array: arena.place(array, pick(LAYOUTS)))
    call = call if target is None else call._replace(args=(target, *call.args))
    if out is None:
        out = rnd is not None and values.chance(rnd, 40)
    try:
        _check_placed(tfo, call, arena, target, pick(OUT_LAYOUTS) if out else None)
    except BaseException as error:
        error.add_note(f"in {call.converted(describe)}")
        error.add_note(f"last array placed: {[describe(a) for a in arena.arrays[-1:]]}, {out=}")
        raise


def _check_placed(tfo, call, arena, target, out_layout):
    try:
        expected = call.expected()
    except (IndexError, ZeroDivisionError) as error:
        with pytest.raises(type(error)):
            call.run(tfo)
        arena.assert_untouched()
        return
    if target is None and out_layout:
        swapped = not all(array.dtype.isnative for array in arena.arrays)
        dtype = call.run(tfo).dtype if swapped else expected.dtype
        target = arena.place(stale(expected).astype(dtype), out_layout)
        result = call.run(tfo, out=target)
    else:
        result = call.run(tfo)
    if target is None:
        assert_fresh(result, *arena.arrays)
    else:
        assert result is target, "the target is not what was returned"
    assert_same(result, expected)
    arena.assert_untouched(but=target)


def stale(like):
    """Old contents for an `out`: not zeros, which would hide a cell that was never written."""
    unit = "u4" if like.dtype.kind == "U" else "u1"
    count = like.nbytes // np.dtype(unit).itemsize
    filler = np.full(count, 1 if like.dtype.kind == "b" else 0x55, unit)
    return filler.view(like.dtype).reshape(like.shape)


@contextmanager
def recording_to(path):
    """As if `NUMBA_TFOPS_RECORD` had been set."""
    from numba_tfops._core.caches import forget_plans

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("numba_tfops._backends.recording.FILE", str(path))
        forget_plans()
        yield
