"""Bounded caches for plans, which depend on shapes, strides and dtypes but never on data."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar, cast

# Entries in each cache: enough for a program's working set, at a kilobyte or a few each.
CACHE_SIZE = 1024
ARRAYS_PER_ENTRY = 32  # a call counts as one more entry for every this many arrays that it has

V = TypeVar("V")
Planner = TypeVar("Planner", bound=Callable[..., object])
_clearers: list[Callable[[], None]] = []


class Cache(OrderedDict[Hashable, V]):
    """A dict that drops its oldest entries when it is full. A look-up is a plain, fast `get`."""

    def keep(self, key: Hashable, value: V, weight: int = 1) -> V:
        """Store and return `value`, which counts as `weight` entries."""
        for _ in range(1, min(weight, CACHE_SIZE // 2)):
            self[object()] = value  # a filler, which is dropped before the real entry
        self[key] = value
        while len(self) > CACHE_SIZE:
            with suppress(KeyError):  # another thread has emptied it
                self.popitem(last=False)
        return value


def lasting_cache() -> Cache[Any]:
    """A new process-wide cache, which `forget_plans` clears."""
    cache: Cache[Any] = Cache()
    _clearers.append(cache.clear)
    return cache


def cached_plan(planner: Planner) -> Planner:
    """Keep a pure function's latest results."""
    cached = lru_cache(CACHE_SIZE)(planner)
    _clearers.append(cached.cache_clear)
    return cast(Planner, cached)  # `lru_cache` would hide the signature from type checkers


def forget_plans() -> None:
    """Clear every cache, so that changed tuning constants take effect."""
    for clear in _clearers:
        clear()
