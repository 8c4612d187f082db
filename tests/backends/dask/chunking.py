"""Run a call on Dask arrays, and hold it to the same call in memory."""

import itertools

import numpy as np
import pytest

import numba_tfops as tfo
from tests.support.checks import map_arrays
from tests.support.compare import assert_same
from tests.support.values import chance

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

# The task count is a product of chunk counts, so this bounds the time of a case.
MAX_CHUNKS = 6


def random_chunks(rnd, shape):
    """Uneven chunks, now and then with an empty one among them."""
    cuts = [[] for _ in shape]
    for _ in range(rnd.randint(0, 4) if shape else 0):
        axis = rnd.randrange(len(shape))
        cuts[axis].append(rnd.randint(0, shape[axis]))
        if np.prod([len(axis) + 1 for axis in cuts]) > MAX_CHUNKS:
            cuts[axis].pop()
    bounds = [[0, *sorted(axis), size] for axis, size in zip(cuts, shape, strict=True)]
    return tuple(tuple(b - a for a, b in itertools.pairwise(axis)) for axis in bounds)


def with_dask_arrays(rnd, call):
    """`call` with its first array, and most others, as Dask arrays; or with only later ones."""
    arrays = []
    call.converted(arrays.append)
    surely = rnd.choice(arrays)

    def convert(array):
        if array is surely or chance(rnd, 75):
            return da.from_array(array, random_chunks(rnd, array.shape))
        return array

    return call.converted(convert)


def computed(lazy):
    """The value of `lazy`, after a check that each chunk is what Dask has been told."""
    assert isinstance(lazy, da.Array)
    places = list(np.ndindex(lazy.numblocks))
    chunks = dask.get(dict(lazy.dask), [(lazy.name, *place) for place in places])
    result = np.empty(lazy.shape, lazy.dtype)
    for chunk, where in zip(chunks, da.core.slices_from_chunks(lazy.chunks), strict=True):
        assert (chunk.shape, chunk.dtype) == (result[(*where, ...)].shape, lazy.dtype)
        result[(*where, ...)] = chunk
    return result


def check_against_memory(rnd, call):
    """The same bits, or else the same error, raised only when the result is computed."""
    try:
        expected = call.run(tfo)
    except (IndexError, ZeroDivisionError) as error:
        lazy = with_dask_arrays(rnd, call).run(tfo)
        with pytest.raises(type(error)) as raised:
            computed(lazy)
        # Of `segment_ids` and `indices`, either may be found at fault first.
        both = {str(x).partition("[")[0] for x in (raised.value, error)} == {
            "segment_ids",
            "indices",
        }
        assert both or str(raised.value) == str(error)
        return
    sizes = [expected.nbytes]
    map_arrays(lambda array: sizes.append(array.nbytes), call.args)
    with dask.config.set({"array.chunk-size": max(sizes) // rnd.choice([1, 2, 3]) + 1}):
        lazy = with_dask_arrays(rnd, call).run(tfo)
    assert_same(computed(lazy), expected)
