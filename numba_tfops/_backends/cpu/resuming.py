"""A reduction whose updates arrive in instalments, with its states in the caller's hands."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np

from numba_tfops._backends.requests import Indices, Scatter, U
from numba_tfops._core.types import Shape, T
from numba_tfops._core.view import View

from .language.cells import empty_run, field_offset, run_bytes
from .plans.reduce import reduction_of, states_of
from .reducing import Reducing, readable
from .steps import Steps

FIRST_POSITION = 1 << 62  # of each instalment, until `relabel` gives the true ones


@dataclass(slots=True)
class Resume(Generic[T]):
    """Take the updates of `scatter` into `states`, which are also `out`; or else finish those.

    The scatter has 1-D positions and contiguous 2-D updates, and no axis, sources or weights.
    """

    scatter: Scatter[T]
    states: T  # a run for each row
    finishes: bool = False

    @property
    def indices(self) -> Indices[T]:
        return self.scatter.indices

    @property
    def shape(self) -> Shape:
        return self.scatter.shape if self.finishes else self.states.shape

    @property
    def dtype(self) -> np.dtype:
        return self.scatter.dtype if self.finishes else self.states.dtype

    @property
    def arrays(self) -> tuple[T, ...]:
        return *self.scatter.arrays, self.states

    def options(self) -> Hashable:
        return Resume, self.scatter.options(), self.finishes

    def on(self, arrays: Iterator[U]) -> "Resume[U]":
        return Resume(self.scatter.on(arrays), next(arrays), self.finishes)


def empty_states(scatter: Scatter[Any]) -> np.ndarray:
    rows, columns = scatter.shape
    return np.tile(empty_run(scatter.recipe(), columns), (rows, 1))


def relabel(scatter: Scatter[Any], states: np.ndarray, positions: np.ndarray) -> None:
    """Give an arg form's new winners these positions."""
    recipe, columns = scatter.recipe(), scatter.shape[1]
    winners = states[:, field_offset(recipe, columns, 1) : run_bytes(recipe, columns)].view(
        np.int64
    )
    new = winners >= FIRST_POSITION
    winners[new] = positions[winners[new] - FIRST_POSITION]


def resume(steps: Steps, request: Resume[View], out: View | None) -> View:
    scatter = request.scatter
    scatter.indices = steps.tuples(scatter.indices)
    scatter, result = readable(steps, scatter), out or steps.empty(request.shape, request.dtype)
    work = reduction_of(scatter, View.dense(0, scatter.shape, scatter.dtype))
    reducing, states = Reducing(steps, scatter, work), states_of(work, apart=True)
    if request.finishes:
        reducing.settle(result, request.states, states)
    else:
        reducing.absorb(result, states, FIRST_POSITION)
    return result
