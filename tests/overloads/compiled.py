"""Running a call from compiled code, and comparing it with the plain op."""

import copy
import functools
import random

import numba
import numpy as np

import numba_tfops as tfo
from tests.support import reference
from tests.support.compare import assert_same
from tests.support.memory import Arena

LITERALS = {"reduce", "skipna", "axis", "bad_indices_policy", "batch_dims", "depth", "use_locking"}


@functools.cache
def _function(name, count, keywords, fastmath):
    positional = [f"arg{at}" for at in range(count)]
    variables = [key for key, text in keywords if key == text]
    passed = positional + [f"{key}={text}" for key, text in keywords]
    source = f"lambda {', '.join(positional + variables)}: tfo.{name}({', '.join(passed)})"
    return numba.njit(eval(source, {"tfo": tfo}), fastmath=fastmath)


def compiled(name, *args, fastmath=False, **kwargs):
    """`tfo.<name>(*args, **kwargs)` in nopython mode, with literals wherever they are needed."""
    keywords = tuple((key, repr(x) if key in LITERALS else key) for key, x in kwargs.items())
    variables = [value for key, value in kwargs.items() if key not in LITERALS]
    return _function(name, len(args), keywords, fastmath)(*args, *variables)


def plain(name, *args, **kwargs):
    return getattr(tfo, name)(*args, **kwargs)


def by_reference(name, *args, out=None, depth=None, **kwargs):
    """The same answer without compiling a kernel. Only the plain op knows an error's text."""
    try:
        return reference.evaluate(name, *args, **kwargs)
    except (IndexError, ZeroDivisionError):
        return plain(name, *args, **kwargs)


def outcome(run, *args, **kwargs):
    try:
        return run(*args, **kwargs)
    except (IndexError, ValueError, ZeroDivisionError) as error:
        return error


def agree(name, *args, oracle=plain, layouts=("c",), rnd=None, fastmath=False, **kwargs):
    """Check that both ways give one result or one error, and no stray write. Returns it."""
    rnd = rnd or random.Random(0)
    arena = Arena(rnd)

    def placed(value):
        if isinstance(value, tuple):
            return tuple(map(placed, value))
        return arena.place(value, rnd.choice(layouts)) if isinstance(value, np.ndarray) else value

    expected = outcome(oracle, name, *copy.deepcopy(args), **copy.deepcopy(kwargs))
    args, kwargs = placed(args), {key: placed(value) for key, value in kwargs.items()}
    actual = outcome(compiled, name, *args, fastmath=fastmath, **kwargs)
    if isinstance(expected, Exception):
        assert repr(actual) == repr(expected)
        arena.assert_untouched()
        return actual
    assert_same(actual, expected)
    written = args[0] if name.startswith("scatter_nd_") else kwargs.get("out")
    assert written is None or actual is written
    arena.assert_untouched(but=written)
    return actual
