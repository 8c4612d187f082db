"""The ways in which updates that share a cell are combined: one record for each."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from .arguments import show
from .dtypes import ELEMENTS, TIME, element_of, integer_range, kind_of

# A float32 sum takes this many of a cell's updates in float32, and any more in float64. Its error
# then stays below 1,024 * 2**-24, or 6.1e-5, of the sum of their magnitudes.
NARROW_SUM_UPDATES = 1024

Reduction = Literal[
    "add",
    "sum",
    "mul",
    "prod",
    "min",
    "max",
    "mean",
    "count",
    "var",
    "std",
    "first",
    "update",
    "last",
    "argmin",
    "argmax",
]
# The classes of `_codegen.reducers`, by what a cell keeps as it takes in its updates.
State = Literal["Value", "Mean", "Count", "Moments", "First", "Contest"]


class Combiner(NamedTuple):
    """One with an identity serves `reduce=`. One with only a value can apply to an array."""

    name: str
    step: str  # the method of `Arithmetic` that takes in one update
    kinds: str | None  # of the elements that it is defined for; None for any dtype at all
    identity: Callable[[np.dtype], object] | None  # where a cell starts if only updates count
    commutes: str = ""  # the kinds for which the order of the updates cannot change a bit
    selects: bool = False  # whether each step keeps one of its two values, so that nothing rounds
    state: State = "Value"
    merges: bool = False  # whether two cells' states give, exactly, that of both their updates
    aliases: tuple[str, ...] = ()

    @property
    def gives_integers(self) -> bool:
        """Whether the result is int64, whatever the updates are."""
        return self.state in ("Count", "Contest")

    @property
    def gives_fractions(self) -> bool:
        return self.state in ("Mean", "Moments")

    def start(self, dtype: np.dtype) -> np.ndarray:
        """The identity, as a 0-d array."""
        if self.identity is None:
            raise ValueError(f"{self.name} has no identity")
        return np.array(self.identity(dtype)).astype(dtype)

    def empty_value(self, dtype: np.dtype, skipna: bool, segments: bool) -> object:
        """What a cell with no value holds by default, in a result of `dtype`; None for zero.

        `segments` is for `segment_reduce`. A plain `scatter_nd` is zeros wherever no index points.
        """
        if self.state == "Contest":
            return -1
        if self.name in ("add", "count"):
            return None
        if self.name == "mul":
            return 1 if segments or skipna else None
        if dtype.kind == "M" or (skipna and dtype.kind == "m"):
            return dtype.type("NaT", np.datetime_data(dtype))
        return np.nan if skipna and kind_of(dtype) in "fc" else None

    def check_defined(self, dtype: np.dtype, name: str) -> None:
        """Check the dtype of the argument `name`."""
        element = element_or_time(dtype)
        if self.kinds is not None and not (element and ELEMENTS[element].kind in self.kinds):
            raise TypeError(f"{self.name} is not defined for {name} of dtype {dtype}")

    def element_for(self, dtype: np.dtype) -> str:
        """The simplest element whose kernel gives the same bits, so that fewer are compiled."""
        element = ELEMENTS[element_or_time(dtype) or ""]
        if element.kind == "c" and self.step in ("add", "sub"):
            return element.part
        return element.signed if self.step in ("add", "sub", "mul") else element.name


def element_or_time(dtype: np.dtype) -> str | None:
    return TIME if dtype.kind in "Mm" else element_of(dtype)


def _bounds(dtype: np.dtype) -> tuple[object, object]:
    if dtype.kind in "Mm":  # the least int64 is NaT, which would win
        return -(2**63 - 1), 2**63 - 1
    return (-np.inf, np.inf) if kind_of(dtype) == "f" else integer_range(dtype)


def _lowest(dtype: np.dtype) -> object:
    return _bounds(dtype)[0]


def _highest(dtype: np.dtype) -> object:
    return _bounds(dtype)[1]


def _zero(dtype: np.dtype) -> int:
    return 0


def _one(dtype: np.dtype) -> int:
    return 1


_NUMBERS, _REAL, _ORDERED, _EXACT = "biufc", "biuf", "biuft", "biu"
_ROWS = (
    Combiner("add", "add", _NUMBERS, _zero, commutes=_EXACT, aliases=("sum",)),
    Combiner("sub", "sub", "iufc", None, commutes=_EXACT),
    Combiner("mul", "mul", _NUMBERS, _one, commutes=_EXACT, aliases=("prod",)),
    Combiner("div", "div", "iufc", None),
    Combiner("min", "min", _ORDERED, _highest, commutes=_ORDERED, selects=True),
    Combiner("max", "max", _ORDERED, _lowest, commutes=_ORDERED, selects=True),
    Combiner("mean", "add", _NUMBERS, _zero, state="Mean"),
    Combiner("count", "update", None, _zero, state="Count", merges=True),
    Combiner("var", "add", _REAL, _zero, state="Moments"),
    Combiner("std", "add", _REAL, _zero, state="Moments"),
    Combiner("first", "update", None, _zero, selects=True, state="First", merges=True),
    Combiner("update", "update", None, _zero, selects=True, merges=True, aliases=("last",)),
    Combiner("argmin", "min", _ORDERED, _highest, selects=True, state="Contest", merges=True),
    Combiner("argmax", "max", _ORDERED, _lowest, selects=True, state="Contest", merges=True),
)
COMBINERS = {combiner.name: combiner for combiner in _ROWS}
ADD, UPDATE = COMBINERS["add"], COMBINERS["update"]


def reduction_of(reduce: object) -> Combiner:
    """The combiner that the argument `reduce` names."""
    reducing = [combiner for combiner in COMBINERS.values() if combiner.identity]
    for combiner in reducing if isinstance(reduce, str) else ():
        if reduce == combiner.name or reduce in combiner.aliases:
            return combiner
    names = [name for combiner in reducing for name in (combiner.name, *combiner.aliases)]
    raise ValueError(f"reduce must be one of {names}, got {show(reduce)}")
