"""The ways in which updates that share a cell are combined: one record for each.

`record` says what a record holds. `statistics` and `selections` define the package's own.
"""

from typing import Literal

from . import selections, statistics
from .record import REDUCTIONS

ReductionName = Literal[
    "add", "sum", "mul", "prod", "min", "max", "mean", "count", "var", "std",
    "first", "update", "last", "argmin", "argmax",
]  # fmt: skip
ADD, UPDATE = REDUCTIONS[statistics.Sum.name], REDUCTIONS[selections.Last.name]
