"""Bounded caches of what follows from layouts alone."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import lru_cache
from typing import Any, Generic, TypeVar

# Entries in each cache: enough for a program's working set, at a kilobyte or a few each.
CACHE_SIZE = 1024
ARRAYS_PER_ENTRY = 32  # a call of very many arrays counts as one entry for each so many

V = TypeVar("V")
Planner = TypeVar("Planner", bound=Callable[..., Any])
_clearers: list[Callable[[], None]] = []


class Cache(OrderedDict[Hashable, V], Generic[V]):
    """The latest entries. Unlike a memoised function's, a look-up is a bare `get`."""

    def keep(self, key: Hashable, value: V, weight: int = 1) -> V:
        """An entry takes the room of `weight` ordinary ones."""
        for _ in range(1, min(weight, CACHE_SIZE // 2)):
            self[object()] = value  # older than the entry itself, and never looked up
        self[key] = value
        while len(self) > CACHE_SIZE:
            with suppress(KeyError):  # another thread has emptied it
                self.popitem(last=False)
        return value


def lasting_cache() -> Cache[Any]:
    """A cache for the life of the process."""
    cache: Cache[Any] = Cache()
    _clearers.append(cache.clear)
    return cache


def cached_plan(planner: Planner) -> Planner:
    """Keep a pure function's latest results."""
    cached: Any = lru_cache(CACHE_SIZE)(planner)
    _clearers.append(cached.cache_clear)
    return cached


def forget_plans() -> None:
    """Make changed thresholds take effect."""
    for clear in _clearers:
        clear()
