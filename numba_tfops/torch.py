"""The ops for PyTorch's compilers and transforms, and torch_scatter's functions.

Importing this registers every op with `torch.library`. `import numba_tfops.torch as torch_scatter`
runs code that was written for that package.
"""

import torch as _torch

if _torch.__version__ < "2.5":  # PyTorch's version compares by its numbers
    raise ImportError(f"numba_tfops.torch needs PyTorch 2.5 or later, got {_torch.__version__}")

from ._torch import library as _library
from ._torch.provided import provide_torch_scatter
from ._torch.scatter import (
    scatter,
    scatter_add,
    scatter_log_softmax,
    scatter_logsumexp,
    scatter_max,
    scatter_mean,
    scatter_min,
    scatter_mul,
    scatter_softmax,
    scatter_std,
    scatter_sum,
)
from ._torch.segments import (
    gather_coo,
    gather_csr,
    segment_add_coo,
    segment_add_csr,
    segment_coo,
    segment_csr,
    segment_max_coo,
    segment_max_csr,
    segment_mean_coo,
    segment_mean_csr,
    segment_min_coo,
    segment_min_csr,
    segment_sum_coo,
    segment_sum_csr,
)

_library.register()

__all__ = [
    "gather_coo",
    "gather_csr",
    "provide_torch_scatter",
    "scatter",
    "scatter_add",
    "scatter_log_softmax",
    "scatter_logsumexp",
    "scatter_max",
    "scatter_mean",
    "scatter_min",
    "scatter_mul",
    "scatter_softmax",
    "scatter_std",
    "scatter_sum",
    "segment_add_coo",
    "segment_add_csr",
    "segment_coo",
    "segment_csr",
    "segment_max_coo",
    "segment_max_csr",
    "segment_mean_coo",
    "segment_mean_csr",
    "segment_min_coo",
    "segment_min_csr",
    "segment_sum_coo",
    "segment_sum_csr",
]
