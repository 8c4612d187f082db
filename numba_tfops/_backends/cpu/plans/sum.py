"""Plan the sum of many arrays."""

import numpy as np

from numba_tfops._core.caches import cached_plan
from numba_tfops._core.combiners import ADD
from numba_tfops._core.dtypes import itemsize_of

from .. import tuning
from ..kernels import add_n
from ..runtime.jobs import Job


@cached_plan
def plan_sum(dtype: np.dtype, size: int, inputs: int) -> Job:
    element, total = ADD.element_for(dtype), size * dtype.itemsize
    size = total // itemsize_of(element)
    streamed = total * (inputs + 1) >= tuning.STREAM_BYTES
    fields = add_n.Sum(size, inputs, tuning.SUM_GROUP, tuning.SUM_BLOCK, streamed)
    cost = total * (inputs + 1) / 2 / tuning.BYTES_PER_NS
    return Job(add_n.add_n(element), fields, -(-size // tuning.SUM_BLOCK), cost)
