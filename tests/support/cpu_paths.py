"""Thresholds that force each path of the CPU back end on small inputs."""

from contextlib import contextmanager

import pytest

# Kernels do even the smallest copies, and every loop over blocks, tiles and groups goes round.
SMALL = {
    "TINY_COPY": 0,
    "TILE_BYTES": 200,
    "STAGED_TILE_BYTES": 200,
    "JOINED_BYTES": 0,
    "RAGGED_BYTES": 0,
    "MIN_CAST_RUN": 9,
    "BAND_ROW_BYTES": 150,
    "BAND_PIECE_BYTES": 100,
    "BAND_BYTES": 300,
    "TURNED_GAIN": 2,
    "FEWEST_TURNED_INDICES": 0,
    "BLOCK": 7,
    "FOLD_BLOCK": 9,
    "SLAB": 16,
    "MIN_LINE": 3,
    "UPDATES_PER_LANE": 0,
    "BAND_WIDTH": 1,
    "SUM_GROUP": 2,
    "SUM_BLOCK": 128,
    "SUM_ROW_BYTES": 8,
    "SPLIT_ROW_BYTES": 100,
    "POOLED_BYTES": 1,
}
PARALLEL = SMALL | {
    "PARALLEL_COST": 0,
    "PARALLEL_SCATTER_COST": 0,
    "COST_PER_THREAD": 1e-3,
    "CACHED_TARGET_BYTES": 0,
    "MIN_COLUMN_BYTES": 1,
    "MIN_BAND_BYTES": 6,
    "MIN_SHARED_BYTES": 0,
    "FAR_INPUT_BYTES": 100,
    "FOLD_CACHED_BYTES": 0,
}
STREAMED = PARALLEL | {
    "PREFETCH_BYTES": 0,
    "STREAM_BYTES": 0,
    "LONG_RUN_BYTES": 100,
    "OWN_JOB_BYTES": 100,
    "MIN_PADDED_SHARE": 10**9,
}
TRANSPOSED = PARALLEL | {"MIN_TRANSPOSE_STRIDE": 17, "TRANSPOSE_BYTES": 40}
FOLDED = PARALLEL | {"MIN_FOLD_BYTES": 0, "STREAMED_STATE_BYTES": 100, "FAULT_BYTES": 0}
FOLDED |= {"MIN_SORTED_UPDATES": 0, "UPDATES_PER_RUN": 1}
FOLDED |= {"MIN_SHARED_UPDATES": 0, "UPDATES_PER_DIRECT_ROW": 1, "UPDATES_PER_SHARED_ROW": 1}
NEAR = PARALLEL | {"CACHED_TARGET_BYTES": 10**9, "PARALLEL_SCATTER_COST": 10**9}
SLABBED = PARALLEL | {"SLAB_BYTES": 24, "MIN_SLICE_PIECES": 2}
DENSE = SMALL | {"DENSE_ROWS_PER_UPDATE": 10**9, "MIN_FOLD_BYTES": 10**9}


@contextmanager
def tuned(settings):
    from numba_tfops._backends.cpu import tuning
    from numba_tfops._backends.cpu.runtime import threads
    from numba_tfops._core.caches import forget_plans

    with pytest.MonkeyPatch.context() as patch:
        threads.update(least_loss=2**62, paused_until=0)  # stay parallel on a busy machine
        for name, value in settings.items():
            patch.setattr(tuning, name, value)
        forget_plans()
        try:
            yield
        finally:
            forget_plans()
