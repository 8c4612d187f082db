"""Locks that start out unlocked in a forked child."""

import os
import threading
from collections.abc import Callable


def after_fork(action: Callable[[], None]) -> None:
    """Run `action` in every child that this process forks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


class ForkSafeLock:
    """A process-wide lock. A fork copies a lock but not its holder, so the child gets a new one.

    Use it as `with guard.lock:`, which releases the very lock that it took.
    """

    def __init__(self, reentrant: bool = True) -> None:
        self._reentrant = reentrant
        self._renew()
        after_fork(self._renew)

    def _renew(self) -> None:
        self.lock = threading.RLock() if self._reentrant else threading.Lock()


USE_LOCKING = ForkSafeLock()
