"""All that the arithmetic of one reduction depends on, and the state that it keeps for a cell."""

from typing import NamedTuple

import numpy as np

from .combiners import COMBINERS, Combiner
from .dtypes import ELEMENTS, TIME, accumulator_of, itemsize_of

# How weights lie along a run of columns.
UNWEIGHTED, ONE_WEIGHT, WEIGHT_EACH = range(3)
COUNTER = "int64"


class Field(NamedTuple):
    """One real number of a cell's state."""

    element: str
    start: int | float


class Recipe(NamedTuple):
    op: str
    source: str  # the updates' element
    element: str  # what they are cast to, which the weights and the result are too
    skipna: bool = False
    weighs: int = UNWEIGHTED
    counts: bool = False  # whether the number of a cell's updates is needed
    long: bool = False  # whether a sum that starts in float32 may go on in float64
    onto: bool = False  # whether a cell starts from the target's value
    swapped: bool = False  # whether that target has the other byte order

    @property
    def combiner(self) -> Combiner:
        return COMBINERS[self.op]

    @property
    def result(self) -> str:
        return COUNTER if self.combiner.gives_integers else self.element

    @property
    def working(self) -> str:
        """What each update is taken in as."""
        return "float64" if self.combiner.state == "Moments" else accumulator_of(self.element)

    @property
    def counts_cells(self) -> bool:
        """Whether each cell has its own count, as its last field."""
        return (self.counts or self.long) and self.skipna

    @property
    def counts_rows(self) -> bool:
        """Whether one count serves a whole run of columns."""
        return (self.counts or self.long) and not self.skipna

    @property
    def merges(self) -> bool:
        """Whether the updates may be reduced in shares, with the same bits."""
        combiner = self.combiner
        commutes = ELEMENTS[self.element].kind in combiner.commutes
        return combiner.merges or (commutes and combiner.identity is not None)

    @property
    def holds_changes(self) -> bool:
        """Whether a cell's state leaves out the target's value, which it is merged with last."""
        return self.onto and not self.counts

    def for_absorbing(self) -> "Recipe":
        """The simplest that takes updates in alike, so that fewer kernels are compiled."""
        if self.op == "count" and not self.skipna:
            return self._replace(source="uint8", element="uint8")
        if self.combiner.state == "Moments":
            return self._replace(op="var", element="float64")
        counts = self.counts and not self.long  # a long sum keeps its count anyway
        op = "add" if self.op == "mean" and self.long else self.op
        return self._replace(op=op, counts=counts, onto=not self.combiner.identity, swapped=False)

    @property
    def fields(self) -> list[Field]:
        state, part = self.combiner.state, ELEMENTS[self.working].part
        dtype = np.dtype("m8[s]" if part == TIME else self.working)
        identity = self.combiner.start(dtype) if self.combiner.identity else np.zeros((), dtype)
        starts = identity[None].view({TIME: COUNTER, "bool": "u1"}.get(part, part)).tolist()
        fields = [Field("float64" if self.long else part, start) for start in starts]
        if state == "Count":
            fields = []
        elif state == "Moments":  # an origin, and the sums of the distances and of their squares
            fields *= 3
        elif state == "Contest":
            fields.append(Field(COUNTER, -1))
        return fields + [Field(COUNTER, 0)] * self.counts_cells

    @property
    def cell_bytes(self) -> int:
        return sum(itemsize_of(field.element) for field in self.fields)
