"""A call of every op that returns a new tensor, as a function of its float arguments."""

import re

import numpy as np
import pytest

import numba_tfops as tfo
from tests.support.calls import call
from tests.support.samples import WITH_OUT, samples

torch = pytest.importorskip("torch")

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
IDS, SOURCES = np.array([0, 2, 0, 2, 0]), np.array([2, 1, 1, 0, 0])
GRID, FIVE = np.ones((3, 4)), np.ones((5, 2))
REDUCTIONS = ("prod", "max", "mean", "var", "std", "first")
PLANS = tfo.plan_indices(IDS, 3), tfo.plan_indices(SOURCES, 3)
CASES = {
    **{name: samples()[name] for name in WITH_OUT},
    **{x: call("segment_reduce", FIVE, IDS, 3, reduce=x) for x in REDUCTIONS},
    **{
        f"gathered {x}": call("segment_reduce", GRID.T, IDS, 4, axis=1, indices=SOURCES, reduce=x)
        for x in REDUCTIONS
    },
    "weighted": call("segment_reduce", GRID, IDS, 3, indices=SOURCES, weights=FIVE[:, 0]),
    "weights for each": call("segment_reduce", FIVE, IDS, 3, weights=FIVE),
    "offsets": call("segment_reduce", FIVE, offsets=np.array([1, 3, 3, 4]), reduce="var"),
    "bag": call("segment_reduce", GRID, offsets=IDS[:2], indices=SOURCES, weights=FIVE[:, 0]),
    "wrapped bag": call(
        "segment_reduce", GRID, offsets=IDS[:2] + 1, indices=SOURCES - 2, wrap_negative=True
    ),
    "planned": call("segment_reduce", GRID, PLANS[0], indices=PLANS[1], weights=FIVE[:, 0]),
    "planned gather": call("gather", GRID, PLANS[1]),
    "batched gather": call("gather", GRID, SOURCES[:3], batch_dims=1),
    "axes": call("tensor_scatter_nd_mul", GRID, (IDS, SOURCES), np.ones(())),
    "scaled": call("copy", GRID, dtype=torch.float64, scale=GRID[:, :1], offset=GRID[0]),
    "constant pad": call("pad", GRID, {1: (2, 1)}, constant_values=0.5),
    "softmax": call("segment_softmax", FIVE, IDS, 3),
    "log softmax": call("segment_softmax", FIVE, offsets=np.array([0, 3, 3, 5]), log=True),
}
# The other combiners take the same way through PyTorch.
ALIKE = r"tensor_scatter_nd_(sub|div|min|max|update)|(gathered )?(prod|mean|std|first)|var|max"
DISTINCT = [case for case in CASES if not re.fullmatch(ALIKE, case)]


def differentiable(sample, dtype=torch.float64, device="cpu"):
    """The call as a function of new tensors, with no ties among their values."""
    shapes, generator = [], torch.Generator().manual_seed(0)
    sample.converted(lambda array: array.dtype.kind == "f" and shapes.append(array.shape))
    inputs = [torch.rand(shape, generator=generator, dtype=dtype) + 0.5 for shape in shapes]
    marked = sample.converted(lambda x: ... if x.dtype.kind == "f" else torch.tensor(x).to(device))

    def function(*tensors):
        given = list(tensors)

        def fill(value):
            if type(value) is list:
                return [fill(item) for item in value]
            return given.pop(0) if value is ... else value

        args = [fill(value) for value in marked.args]
        return op(*args, **{name: fill(value) for name, value in marked.kwargs.items()})

    op = getattr(tfo, sample.name)
    return function, [tensor.to(device).requires_grad_() for tensor in inputs]
