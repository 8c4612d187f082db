"""Ways to show a warm-up's progress."""

import shutil
import sys
import time


class Progress:
    """Shows nothing."""

    def note(self, message: str) -> None:
        """Show a message that is not an error."""

    def step(self, done: int, total: int, name: str) -> None:
        """Show that the kernel `name` is compiled, which makes `done` out of `total`."""

    def close(self) -> None:
        """Leave the output ready for other text."""


class Lines(Progress):
    """A line for each kernel, for logs."""

    def note(self, message: str) -> None:
        print(message, flush=True)

    def step(self, done: int, total: int, name: str) -> None:
        print(f"[{done}/{total}] {name}", flush=True)


class Bar(Lines):
    """One line that is redrawn, for terminals."""

    CELLS = 30

    def __init__(self) -> None:
        self.began = time.monotonic()
        self.drawn = False

    def step(self, done: int, total: int, name: str) -> None:
        bar = ("#" * (self.CELLS * done // total)).ljust(self.CELLS, ".")
        line = f"[{bar}] {done}/{total} {time.monotonic() - self.began:.0f} s {name}"
        width = shutil.get_terminal_size().columns - 1
        print("\r" + line[:width].ljust(width), end="", flush=True)
        self.drawn = True

    def close(self) -> None:
        if self.drawn:
            print(flush=True)


def visible_progress() -> Progress:
    return Bar() if sys.stdout is not None and sys.stdout.isatty() else Lines()
