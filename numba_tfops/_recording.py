"""Record a program's calls for `warmup --from`."""

from collections.abc import Callable
from typing import Any, TypeVar

Op = TypeVar("Op", bound=Callable[..., Any])


def recorded(op: Op) -> Op:
    """Mark a public op."""
    return op
