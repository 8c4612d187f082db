"""Emulated streams, whose work runs as late as it may, so that a missing order shows."""

import threading
from collections import deque


class Stream:
    """No stream follows another unless it is told to, as if each were non-blocking."""

    _lock = threading.RLock()  # the kernels of all streams share one set of fibres

    def __init__(self):
        self._pending, self._queued = deque(), 0
        self.graph = None  # while it is captured, the list that takes its work

    @property
    def is_idle(self):
        return not self._pending

    def put(self, work):
        with self._lock:
            if self.graph is not None:
                self.graph.append(work)
                return
            self._pending.append(work)
            self._queued += 1

    def mark(self):
        """A function that runs what is queued now, and nothing later."""
        end = self._queued

        def reach():
            with self._lock:
                while self._queued - len(self._pending) < end:
                    self._pending.popleft()()

        reach.is_reached = lambda: self._queued - len(self._pending) >= end
        return reach

    def finish(self):
        assert self.graph is None, "a stream cannot be waited for while it is captured"
        self.mark()()

    def cancel(self):
        self._pending.clear()
