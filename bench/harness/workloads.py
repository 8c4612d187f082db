"""The table of workloads: what is computed on what data, whichever library computes it."""

import math
from dataclasses import dataclass, replace
from functools import partial

from numpy import s_

IN_PLACE_SCATTERS = ("scatter_nd_add", "scatter_nd_max", "scatter_nd_update")
IN_PLACE = (*IN_PLACE_SCATTERS, "strided_slice_assign")


@dataclass(frozen=True, eq=False)  # hashed by identity: slices have no hash before Python 3.12
class Workload:
    """One job. `op` is a function of the package; `segment_*` means `scatter_nd(reduce=*)`."""

    name: str
    op: str
    shape: tuple[int, ...]  # of the array that is indexed, sliced, reversed or produced
    dtype: str = "float32"
    count: int = 0  # index tuples
    depth: int = 1
    pattern: str = "uniform"  # a key of `data.PATTERNS`
    index_dtype: str = "int64"
    subscript: tuple[slice, ...] = ()
    axis: int = 0  # to reverse
    order: tuple[int, ...] = ()  # of the axes in the transposed view that is copied
    source: tuple[int, ...] = ()  # the shape that is broadcast
    terms: int = 0  # inputs of add_n

    @property
    def grid(self):
        """The axes that an index tuple addresses."""
        return self.shape[: self.depth]

    @property
    def row(self):
        """The shape of what one index tuple addresses."""
        return self.shape[self.depth :]

    @property
    def flat_shape(self):
        """The shape with the indexed axes merged into one."""
        return (math.prod(self.grid), *self.row)

    @property
    def picked(self):
        """The positions that each item of the subscript takes from its axis."""
        return [range(n)[item] for n, item in zip(self.shape, self.subscript, strict=False)]

    @property
    def sliced_shape(self):
        return (*map(len, self.picked), *self.shape[len(self.subscript) :])

    def slice_spec(self):
        """The subscript as TensorFlow's begin, end, strides, begin_mask and end_mask."""
        items = self.subscript
        return (
            tuple(item.start or 0 for item in items),
            tuple(item.stop or 0 for item in items),
            tuple(item.step or 1 for item in items),
            sum(1 << axis for axis, item in enumerate(items) if item.start is None),
            sum(1 << axis for axis, item in enumerate(items) if item.stop is None),
        )

    def scaled(self, scale):
        """The same job with its first axis and its index count multiplied by `scale`."""

        def resize(size):
            return max(round(size * scale), min(size, 2))

        def resize_first(shape):
            return (resize(shape[0]), *shape[1:])

        follows_shape = len(self.source) == len(self.shape) and self.source[0] > 1
        return replace(
            self,
            shape=resize_first(self.shape),
            count=resize(self.count),
            source=resize_first(self.source) if follows_shape else self.source,
        )


W = Workload
_NODES, _EDGES = 169_343, 1_166_243  # the size of the ogbn-arxiv graph
_tokens = partial(W, shape=(50_257, 768), count=16_384, pattern="zipf")
_voxels = partial(W, shape=(256, 256, 256), count=4_000_000, depth=3, index_dtype="int32")
_focus = partial(W, subscript=s_[:, :, 1::2, ::2])
_bytes = partial(W, dtype="uint8")

# fmt: off
_LARGE = [
    _tokens("embedding_grad", "scatter_nd_add"),
    W("gnn_sum", "scatter_nd", (_NODES, 64), count=_EDGES),
    W("gnn_max", "scatter_nd_max", (_NODES, 16), count=_EDGES),
    W("histogram2d", "scatter_nd", (256, 256), count=10_000_000, depth=2, index_dtype="int32"),
    _voxels("voxel_deposit", "scatter_nd"),
    W("pillars", "scatter_nd", (4, 496, 432, 64), count=48_000, depth=3, pattern="unique"),
    W("kv_cache", "scatter_nd_update", (32, 2048, 8, 128), "float16",
      count=2048, depth=2, pattern="unique"),
    _tokens("embedding_lookup", "gather_nd"),
    _voxels("point_lookup", "gather_nd"),
    _bytes("image_downsample", "strided_slice", (16, 1080, 1920, 3), subscript=s_[:, ::2, ::2]),
    _focus("focus_slice", "strided_slice", (32, 3, 640, 640)),
    _bytes("crop", "strided_slice", (256, 256, 256, 3), subscript=s_[:, 16:240, 16:240]),
    _focus("slice_grad", "strided_slice_grad", (16, 3, 640, 640)),
    _focus("slice_assign", "strided_slice_assign", (32, 3, 640, 640)),
    _bytes("bgr_to_rgb", "reverse", (8, 1080, 1920, 3), axis=3),
    _bytes("mirror", "reverse", (8, 1080, 1920, 3), axis=2),
    W("time_reverse", "reverse", (64, 512, 512), axis=1),
    W("bias_broadcast", "broadcast_to", (16, 512, 512, 3), source=(3,)),
    W("mask_broadcast", "broadcast_to", (8, 12, 512, 512), source=(8, 1, 1, 512)),
    W("grad_sum", "add_n", (6_389_258,), terms=8),
    W("grad_sum_many", "add_n", (262_144,), terms=64),
]

_TINY = [
    W("tiny_scatter", "scatter_nd", (8, 8), count=16, depth=2),
    W("tiny_gather", "gather_nd", (8, 8), count=16, depth=2),
    W("tiny_slice", "strided_slice", (8, 8, 8), subscript=s_[1:7, ::2, ::-1]),
]

_GENERAL = [
    # Orders and spreads of the indices.
    *(W(f"scatter_{pattern}", "scatter_nd", (50_000, 32), count=300_000, pattern=pattern)
      for pattern in ("sorted", "clustered", "single_row")),
    W("gather_sorted", "gather_nd", (50_000, 32), count=300_000, pattern="sorted"),
    # Short rows and deep indices.
    *(W(f"scatter_rows_of_{width}", "scatter_nd_add", (500_000, width), count=1_000_000)
      for width in (1, 2, 3, 5, 8)),
    *(W(f"gather_rows_of_{width}", "gather_nd", (500_000, width), count=1_000_000)
      for width in (1, 3, 8)),
    W("scatter_depth_5", "scatter_nd", (16,) * 5, count=1_000_000, depth=5),
    W("gather_depth_5", "gather_nd", (16,) * 5, count=1_000_000, depth=5),
    # Other floats.
    *(W(f"scatter_{dtype}", "scatter_nd", (30_000, 32), dtype, count=150_000)
      for dtype in ("float16", "bfloat16", "float64")),
    *(W(f"sum_{dtype}", "add_n", (2_000_000,), dtype, terms=4)
      for dtype in ("float16", "bfloat16", "float64")),
    # Items of one and two bytes, with short, strided or reversed inner axes.
    _bytes("drop_alpha", "strided_slice", (4, 1080, 1920, 4), subscript=s_[:, :, :, :3]),
    _bytes("every_third_byte", "strided_slice", (4096, 6000), subscript=s_[:, ::3]),
    _bytes("reverse_bytes", "reverse", (4096, 4096), axis=1),
    W("left_channel", "strided_slice", (8_000_000, 2), "int16", subscript=s_[:, :1]),
    W("swap_channels", "reverse", (4_000_000, 2), "int16", axis=1),
    W("decimate_backwards", "strided_slice", (2048, 8192), "int16", subscript=s_[:, ::-2]),
    # Broadcasts along the last axis.
    W("repeat_column", "broadcast_to", (20_000, 300), source=(20_000, 1)),
    _bytes("grey_to_rgb", "broadcast_to", (4, 1080, 1920, 3), source=(4, 1080, 1920, 1)),
    # Odd sizes.
    W("odd_scatter", "scatter_nd_max", (10_007, 37), count=100_003),
    W("odd_slice", "strided_slice", (37, 331, 517), subscript=s_[:, 3:-2:3, 1:-5]),
    W("odd_sum", "add_n", (1_000_003,), terms=11),
    # Calls of about 10 microseconds to 1 millisecond, where threads start to pay.
    W("mid_scatter_1k", "scatter_nd", (500, 16), count=1000),
    W("mid_scatter_50k", "scatter_nd", (10_000, 16), count=50_000),
    W("mid_gather_2k", "gather_nd", (5000, 32), count=2000),
    W("mid_gather_30k", "gather_nd", (20_000, 32), count=30_000),
    W("mid_slice", "strided_slice", (512, 512), subscript=s_[::2, ::2]),
    W("mid_reverse", "reverse", (1000, 500), axis=0),
    W("mid_sum", "add_n", (50_000,), terms=4),
    # Transposed views.
    W("transpose", "copy", (2048, 2048), order=(1, 0)),
    _bytes("transpose_bytes", "copy", (3001, 2003), order=(1, 0)),
    _bytes("channels_first", "copy", (32, 224, 224, 3), order=(0, 3, 1, 2)),
    W("channels_last", "copy", (16, 64, 56, 56), order=(0, 2, 3, 1)),
]
# fmt: on

_REDUCE = [
    W("neighbour_mean", "segment_mean", (_NODES, 32), count=_EDGES),
    W("neighbour_max", "segment_max", (_NODES, 32), count=_EDGES),
]

GROUPS = {"large": _LARGE, "tiny": _TINY, "general": _GENERAL, "reduce": _REDUCE}
WORKLOADS = {work.name: work for group in GROUPS.values() for work in group}
DEFAULT_NAMES = [work.name for work in _LARGE + _TINY]

# For the scripts that vary size: each family's job on `rows` rows of 64 bytes.
FAMILIES = {
    "copy": lambda rows: W("copy", "strided_slice", (rows, 16), subscript=s_[:, ::-1]),
    "gather": lambda rows: W("gather", "gather_nd", (rows, 16), count=rows),
    "scatter": lambda rows: W("scatter", "scatter_nd", (rows // 4, 16), count=rows),
    "add_n": lambda rows: W("add_n", "add_n", (rows // 4, 16), terms=4),
}


def of_size(family, size):
    """The family's job on about `size` bytes of input, indices aside."""
    return FAMILIES[family](round(size / 64))
