"""Hypothesis strategies over the generators of `values`, `calls` and `memory`."""

from hypothesis import strategies as st

from tests.support import values
from tests.support.dtypes import NUMERIC
from tests.support.memory import LAYOUTS, Arena


def randoms():
    """A source for the generators: one that shrinks, or an evenly spread one.

    Hypothesis favours its simplest choices, so a short run of the first kind alone would seldom
    reach a long row or a rare layout.
    """
    return st.randoms(use_true_random=False) | st.randoms(use_true_random=True)


@st.composite
def guarded_arrays(draw, dtypes=NUMERIC, layouts=LAYOUTS, min_rank=0):
    """(arena, array): any shape, values and layout, with guard bytes that the arena checks."""
    rnd = draw(randoms())
    arena, shape = Arena(rnd), values.shape(rnd, values.rank(rnd, min_rank))
    return arena, arena.place(values.array(rnd, shape, rnd.choice(dtypes)), rnd.choice(layouts))
