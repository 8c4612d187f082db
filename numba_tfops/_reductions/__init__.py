"""The ways in which updates that share a cell are combined: one record for each.

`record` says what a record holds, and the files that are imported here define the package's own.
"""

from typing import Literal

from . import durations, exponentials, quantiles, selections, statistics, together  # noqa: F401
from .record import REDUCTIONS

ReductionName = Literal[
    "add", "sum", "mul", "prod", "min", "max", "mean", "count", "var", "std",
    "first", "update", "last", "argmin", "argmax",
    "median", "quantile", "any", "all", "logsumexp",
]  # fmt: skip
ScanName = Literal["add", "sum", "mul", "prod", "min", "max", "mean", "count", "update", "last"]
ADD, UPDATE = REDUCTIONS[statistics.Sum.name], REDUCTIONS[selections.Last.name]
