"""What kernels and their callers must agree on, on every back end."""

from typing import NamedTuple

# What a step returns in place of a position when it finds nothing wrong. As the largest int64, it
# lets threads agree on the first fault by taking a minimum.
NO_FAULT = 2**63 - 1
NO_MEMORY = -(2**63)  # likewise, when a kernel cannot get its scratch space

GPU_VECTOR = 16  # the bytes of a GPU's widest access; a call's key holds addresses modulo this
DOT_LANES = 8  # the partial sums of a `Dot` request


class Described(NamedTuple):
    """In a repeated call's arguments, a GPU array in the form that `describe` reads."""

    token: object  # the same object for two values only if their layouts are the same
    address: int
    low: int  # the range of addresses that it spans
    high: int
    leaf: object  # what `describe` gives in its place
