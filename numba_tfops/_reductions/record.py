"""What a reduction is. Every engine, and the gradients, read one record and nothing else.

As a plain loop, for one cell:

    state = [field.start for field in reduction.fields(recipe)]
    for count, (position, value) in enumerate(updates_of_the_cell):
        state = reduction.step(emit, state, Update(value, count, position, present))
    result = reduction.finish(emit, state, count, ddof)

The methods that take `emit` write LLVM IR, for scalars or for vectors of neighbouring cells. A
*number* is a list of its parts: two for a complex one. A *state* has one value for each field.
"""

from collections.abc import Callable
from typing import ClassVar, Literal, NamedTuple, TypeVar

import numpy as np
from llvmlite import ir

from numba_tfops._core.arguments import show
from numba_tfops._core.dtypes import (
    ELEMENTS,
    TIME,
    accumulator_of,
    element_of,
    itemsize_of,
    kind_of,
)

from .arithmetic import Arithmetic, Lanes, Number, Value, constant
from .casts import I64, cast, part_type
from .derivatives import Cells, Gradients, Running, Term

# A float32 sum takes this many of a cell's updates in float32, and any more in float64. Its error
# then stays below 1,024 * 2**-24, or 6.1e-5, of the sum of their magnitudes.
NARROW_SUM_UPDATES = 1024
UNWEIGHTED, ONE_WEIGHT, WEIGHT_EACH = range(3)  # how weights lie along neighbouring columns
COUNTER = "int64"

# Kinds of elements, in NumPy's letters. "t" is for all times, and "m" for durations alone.
NUMBERS, REALS, ORDERED, EXACT = "biufc", "biuf", "biuft", "biu"
# A result has the updates' dtype, or that but float64 for integers, or is int64 or bool.
ResultKind = Literal["value", "fraction", "integer", "truth"]
State = list[Value]
Ranked = Callable[[Value], tuple[Number, Number]]  # from a rank to its value, and to the next one's


class Field(NamedTuple):
    """One real number of a cell's state."""

    element: str
    start: int | float
    is_position: bool = False  # whether it holds the position of an update


class Update(NamedTuple):
    """What a step is given."""

    value: Number  # in the recipe's working element
    count: Value  # of the cell's earlier updates
    position: Value  # among all the updates of the call
    present: Value | None  # false in the lanes where `skipna` leaves it out; None if there are none


class Reduction:
    """A subclass under `@declare` is a reduction. It overrides what differs from the defaults."""

    name: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()
    stands_for: ClassVar[str | None] = None  # if it is a `variant`, the name that users give
    kinds: ClassVar[str | None] = NUMBERS  # of the elements that it takes; None for any dtype
    results: ClassVar[tuple[ResultKind, ...]] = ("value",)
    # If the state is just a value, the method of `Arithmetic` that changes it. Updates can then be
    # applied straight to an array.
    operation: ClassVar[str | None] = None
    needs_base: ClassVar[bool] = False  # whether it can only change an array, and not reduce alone
    needs_segment: ClassVar[bool] = False  # whether it has `pick` in place of a state
    merges: ClassVar[str] = ""  # the kinds for which `merge` has the bits of one ordered pass
    selects: ClassVar[bool] = False  # whether each step keeps one of two values, so nothing rounds
    sums: ClassVar[bool] = False  # whether its state is a sum, which float32 holds only for a while
    ignores_zeros: ClassVar[bool] = False  # whether a zero update changes nothing but the count
    # Whether a step adds. Kernels then interleave cells, and cut a dense call into `blocks`, so it
    # needs a `merge` for every kind.
    accumulates: ClassVar[bool] = False
    needs_count: ClassVar[bool] = True  # false if a field that holds a position shows a cell empty
    reads_values: ClassVar[bool] = True
    takes_ddof: ClassVar[bool] = False
    takes_weights: ClassVar[bool] = False
    takes_q: ClassVar[bool] = False
    scans: ClassVar[bool] = False  # whether `segment_scan` offers it
    widens_integers: ClassVar[bool] = False  # whether `segment_reduce` works in 64 bits by default
    works_in: ClassVar[str | None] = None  # an element, if that does not follow from the dtype
    # What the gradient needs beside `dy`. None if there is no gradient.
    gradient_uses: ClassVar[Literal["nothing", "counts", "values", "products"] | None] = None

    def variant(self, dtype: np.dtype, is_weighted: bool) -> "Reduction":
        """The record that does this reduction for such updates."""
        return self

    def working(self, element: str) -> str:
        """The element that a step is given."""
        return self.works_in or accumulator_of(element)

    def prepare(self, emit: "Reducer", update: Number, weight: Number) -> Number:
        """An update as a step takes it: cast, and times its weight if it has one."""
        value = cast(emit.b, emit.recipe.source, emit.recipe.working, update)
        return emit.combined("mul", value, weight) if weight else value

    def identity(self, dtype: np.dtype) -> object:
        """The value that a plain state starts from."""
        return 0

    def fields(self, recipe: "Recipe") -> list[Field]:
        """The state. By default, one number of the working element, at the identity."""
        part = ELEMENTS[recipe.working].part
        start = self.start(np.dtype("m8[s]" if part == TIME else recipe.working))
        starts = start[None].view({TIME: COUNTER, "bool": "u1"}.get(part, part)).tolist()
        return [Field(part, number) for number in starts]

    def step(self, emit: "Reducer", state: State, update: Update) -> State:
        """The state after one more update."""
        changed = emit.combined(self.operation or "", state, update.value)
        return emit.chosen(update.present, changed, state)

    def merge(self, emit: "Reducer", state: State, later: Update, more: Value) -> State:
        """The state after `more` later updates, whose own state is `later.value`."""
        return self.step(emit, state, later)

    def finish(self, emit: "Reducer", state: State, count: Value, ddof: Value) -> Number:
        """The result numbered `emit.recipe.result_number`, for a cell that is not empty."""
        return state

    def pick(self, emit: "Reducer", count: Value, ranked: Ranked, q: Value) -> Number:
        """Likewise, if it `needs_segment`. The cell holds no NaN."""
        raise NotImplementedError(f"{self.name} needs its whole segment, so must define `pick`")

    def is_settled(self, emit: "Reducer", state: State, update: Update) -> Value | None:
        """A quick test which, where it holds, shows that the update would change nothing."""
        return None

    def simplest(self, recipe: "Recipe") -> "Recipe":
        """A recipe whose steps give the same state, so that fewer kernels are compiled."""
        return recipe

    def empty_value(self, dtype: np.dtype, skipna: bool, segments: bool) -> object:
        """What a cell with no value holds by default, in a result of `dtype`; None for zero.

        `segments` is for `segment_reduce`. A plain `scatter_nd` is zeros wherever no index points.
        """
        if dtype.kind == "M" or (skipna and dtype.kind == "m"):
            return dtype.type("NaT", np.datetime_data(dtype))
        return np.nan if skipna and kind_of(dtype) in "fc" else None

    def gradient(self, cells: Cells, dy: Term) -> Gradients:
        raise NotImplementedError(f"{self.name} has `gradient_uses`, so must define `gradient`")

    def scan_gradient(self, running: Running, dy: Term) -> Term:
        raise NotImplementedError(f"{self.name} `scans`, so must define `scan_gradient`")

    # What follows from the above.

    @property
    def public_name(self) -> str:
        return self.stands_for or self.name

    def result_element(self, number: int) -> str | None:
        """That of a result, unless it follows from the updates'."""
        return {"integer": COUNTER, "truth": "bool"}.get(self.results[number])

    @property
    def has_own_dtype(self) -> bool:
        return any(map(self.result_element, range(len(self.results))))

    @property
    def gives_fractions(self) -> bool:
        return "fraction" in self.results

    def start(self, dtype: np.dtype) -> np.ndarray:
        """The identity, as a 0-d array."""
        return np.array(self.identity(dtype)).astype(dtype)

    def check_defined(self, dtype: np.dtype, name: str) -> None:
        """Check the dtype of the argument `name`."""
        element = element_or_time(dtype)
        kinds = {ELEMENTS[element].kind, dtype.kind} if element else set()
        if self.kinds is not None and kinds.isdisjoint(self.kinds):
            raise TypeError(f"{self.public_name} is not defined for {name} of dtype {dtype}")

    def simplest_element(self, element: str) -> str:
        """An element for which its `operation` has the same bits, if that is only wrapping
        arithmetic or works part by part."""
        if ELEMENTS[element].kind == "c" and self.operation in ("add", "sub"):
            return ELEMENTS[element].part
        return ELEMENTS[element].signed if self.operation in ("add", "sub", "mul") else element

    def __reduce__(self) -> tuple[object, ...]:
        return _declared, (self.name,)  # for Dask's workers, since records are compared by `is`


class _Records(dict[str, Reduction]):
    """It lists those that are declared. `together` makes the others from their names."""

    make_missing: Callable[[str], Reduction]

    def __missing__(self, name: str) -> Reduction:
        if "." not in name:
            raise KeyError(name)
        return self.make_missing(name)


REDUCTIONS = _Records()
Record = TypeVar("Record", bound=type[Reduction])


def declare(record: Record) -> Record:
    REDUCTIONS[record.name] = record()
    return record


def _declared(name: str) -> Reduction:
    return REDUCTIONS[name]


def offered_reductions() -> list[Reduction]:
    return [each for each in REDUCTIONS.values() if not (each.needs_base or each.stands_for)]


def reduction_of(reduce: object, scans: bool = False) -> Reduction:
    """The record that the argument `reduce` names."""
    offered = [each for each in offered_reductions() if each.scans or not scans]
    for reduction in offered if isinstance(reduce, str) else ():
        if reduce == reduction.name or reduce in reduction.aliases:
            return reduction
    names = [name for reduction in offered for name in (reduction.name, *reduction.aliases)]
    raise ValueError(f"reduce must be one of {names}, got {show(reduce)}")


def element_or_time(dtype: np.dtype) -> str | None:
    return TIME if dtype.kind in "Mm" else element_of(dtype)


class Recipe(NamedTuple):
    """A reduction, and all else that the arithmetic of one kernel depends on."""

    op: str  # the reduction's name
    source: str  # the updates' element
    element: str  # what they are cast to, which is also the weights' element
    skipna: bool = False
    weighs: int = UNWEIGHTED
    counts: bool = False  # whether the number of a cell's updates is needed
    long: bool = False  # whether a sum that starts in float32 may go on in float64
    wide: bool = False  # whether such a sum is in float64 from its start, as a dense call's is
    in_blocks: bool = False  # whether each block of the updates has states of its own
    onto: bool = False  # whether a cell starts from the target's value
    swapped: bool = False  # whether that target has the other byte order
    strided: bool = False  # whether neighbouring columns lie apart, in the updates and the target
    in_target: bool = False  # whether the target's own element serves as the state
    scans: bool = False  # whether each step writes the result so far, where its weight would be
    result_number: int = 0

    @staticmethod
    def of(constants: tuple[int | str, ...]) -> "Recipe":
        """From the constants of a kernel, which were a recipe's fields."""
        return Recipe._make(constants)

    @property
    def reduction(self) -> Reduction:
        return REDUCTIONS[self.op]

    @property
    def result(self) -> str:
        return self.reduction.result_element(self.result_number) or self.element

    @property
    def working(self) -> str:
        return self.reduction.working(self.element)

    @property
    def counts_cells(self) -> bool:
        """Whether each cell has its own count, as its last field."""
        return (self.counts or self.long) and self.skipna

    @property
    def counts_rows(self) -> bool:
        """Whether one count serves all the neighbouring columns of a row."""
        return (self.counts or self.long) and not self.skipna

    @property
    def merges(self) -> bool:
        """Whether the updates may be reduced in shares, with the same bits."""
        return ELEMENTS[self.element].kind in self.reduction.merges

    @property
    def fields(self) -> list[Field]:
        return self.reduction.fields(self) + [Field(COUNTER, 0)] * self.counts_cells

    @property
    def cell_bytes(self) -> int:
        if self.in_target:
            return itemsize_of(self.element)
        return sum(itemsize_of(field.element) for field in self.fields)


class Reducer(Lanes):
    """Emits a recipe's reduction, with the casts, weights and counts that all records share.

    A `count` is a scalar: the updates so far. Cells that keep their own count ignore it.
    """

    def __init__(self, numbers: Arithmetic, recipe: Recipe, lanes: int = 0) -> None:
        super().__init__(numbers, ELEMENTS[recipe.working].kind, lanes)
        self.recipe, self.reduction = recipe, recipe.reduction
        self.narrow_updates: Value = I64(NARROW_SUM_UPDATES)  # that a long sum takes in float32

    def start(self) -> State:
        types = [part_type(field.element) for field in self.recipe.fields]
        types = [ir.VectorType(of, self.lanes) if self.lanes else of for of in types]
        return [constant(of, x.start) for of, x in zip(types, self.recipe.fields, strict=True)]

    def prepared(self, update: Number, weight: Number) -> Number:
        return self.reduction.prepare(self, update, weight)

    def step(self, state: State, count: Value, value: Number, position: Value) -> State:
        own, count = self._split(state, count)
        present = self.is_known(value) if self.recipe.skipna else None
        own = self.reduction.step(self, own, Update(value, count, self.spread(position), present))
        return self._with_count(own, count, self.spread(I64(1)), present)

    def is_settled(self, state: State, count: Value, value: Number) -> Value | None:
        own, count = self._split(state, count)
        return self.reduction.is_settled(self, own, Update(value, count, None, None))

    def merge(self, state: State, count: Value, later: State, later_count: Value) -> State:
        """Take in the state of later updates, if the recipe `merges` or is `in_blocks`."""
        (own, count), (later, more) = self._split(state, count), self._split(later, later_count)
        present = self._has_any(later, more)
        own = self.reduction.merge(self, own, Update(later, count, None, present), more)
        return self._with_count(own, count, more, present)

    def finish(self, state: State, count: Value, fill: Number, ddof: Value) -> Number:
        own, count = self._split(state, count)
        result = self.reduction.finish(self, own, count, ddof)
        return self.chosen(self._has_any(own, count), result, fill)

    def _has_any(self, own: State, count: Value) -> Value | None:
        """Whether a cell has taken an update; None if its start serves as its empty value."""
        for field, value in zip(self.recipe.fields, own, strict=False):
            if field.is_position:
                return self.compare(">=", value, 0)
        return self.compare("!=", count, 0) if self.recipe.counts else None

    def _split(self, state: State, count: Value) -> tuple[State, Value]:
        return (state[:-1], state[-1]) if self.recipe.counts_cells else (state, count)

    def _with_count(self, own: State, count: Value, more: Value, present: Value) -> State:
        if not self.recipe.counts_cells:
            return own
        return [*own, self.b.add(count, *self.chosen(present, [more], [constant(more.type, 0)]))]
