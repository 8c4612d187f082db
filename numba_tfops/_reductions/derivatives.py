"""The terms in which a record states its gradient. `_gradients` provides them on each device."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

import numpy as np


class Term(Protocol):
    """An array. Arithmetic broadcasts, and has the dtype of its left operand."""

    @property
    def dtype(self) -> np.dtype: ...
    def __add__(self, other: Self | float) -> Self: ...
    def __sub__(self, other: Self | float) -> Self: ...
    def __mul__(self, other: Self | float) -> Self: ...
    def __truediv__(self, other: Self | float) -> Self: ...
    def __neg__(self) -> Self: ...
    def astype(self, dtype: np.dtype) -> Self: ...
    def at_least(self, least: Self | float) -> Self: ...
    def exp(self) -> Self: ...

    def ties(self, other: Self | float) -> Self:
        """A mask of the elements that are equal. NaN ties with NaN, and -0 with +0."""

    def where(self, mask: Self, otherwise: float = 0) -> Self:
        """Unlike a product with the mask, this lets no NaN or infinity through."""

    def unless(self, mask: Self, otherwise: float = 0) -> Self: ...


class Updates(Protocol):
    """Some of a reduction's updates. Each method gives an element for each of theirs."""

    def values(self, dtype: np.dtype | None = None, neutral: float | None = None) -> Term:
        """With `neutral`, that stands for those which are dropped or skipped."""

    def weights(self) -> Term: ...

    def positions(self) -> Term:
        """Their places in the order of the call."""

    def of_cell(self, cells: Term, otherwise: float = 0) -> Term:
        """The element of `cells` that each reaches, or `otherwise` if it is dropped."""

    def other_factors(self, factors: Term) -> Term:
        """For each, the product of the other `factors` of its cell. It needs whole segments."""


Formula = Callable[[Updates], Term]


class Cells(Protocol):
    """The call that is differentiated. Updates that are dropped or skipped take no part."""

    ddof: int
    q: float

    @property
    def base(self) -> Term | None:
        """The array that the updates are applied to, unless they are reduced alone."""

    def counts(self, dtype: np.dtype) -> Term:
        """The number of each cell's updates; 1 for none, so that it can divide."""

    def reduced(self, name: str, dtype: np.dtype | None = None) -> Term:
        """Another reduction of the same updates, onto the same base."""

    def combined(
        self, name: str, formula: Formula, neutral: float, onto: Term | None = None
    ) -> Term:
        """The formula's values, applied by a plain reduction to `onto` or else to `neutral`.

        A mask counts as integers.
        """

    def handed_back(self, cells: Term) -> Term:
        """The gradient of the updates, if each gets its cell's element of `cells`."""

    def per_update(self, formula: Formula, dtype: np.dtype, whole_segments: bool = False) -> Term:
        """The gradient of the updates, if the formula gives each one's."""


class Running(Protocol):
    """The scan that is differentiated. Each term has the shape of its data."""

    def values(self, dtype: np.dtype | None = None, neutral: float | None = None) -> Term:
        """As for `Updates`."""

    def results(self) -> Term: ...

    def counts(self, dtype: np.dtype) -> Term:
        """The values of each one's segment so far; 1 for none."""

    def so_far(self, name: str, term: Term) -> Term:
        """Another running reduction, of `term`."""

    def from_here(self, term: Term) -> Term:
        """For each slice, the sum of `term` over it and the later ones of its segment."""

    def to_latest(self, chosen: Term, term: Term) -> Term:
        """Add each element of `term` to the latest of its segment so far that is `chosen`."""


class Gradients(NamedTuple):
    updates: Term
    base: Term | None = None  # used only if there is one
    # A weight's is the first of these times its value's distance from the second, in its cell. By
    # default, `dy` times the value.
    for_weights: tuple[Term, Term] | None = None
