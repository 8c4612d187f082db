"""Compiled kernels on disk.

`<cache folder>/kernels-<build>-<target>/<name>.kernel` holds a checksum, then machine code. `build`
is a digest of the kernels' sources and the versions of Python, Numba and NumPy, and `target` one
of the hardware, so other code is never looked up. The checksum covers both and the name too, so a
file that was moved or damaged never loads.
"""

import hashlib
import os
import stat
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import llvmlite
import numba
import numpy

FOLDER_PREFIX = "kernels-"
DIGITS = 16  # of each digest in a folder's name
ENTRY_SUFFIX = ".kernel"
PARTIAL_SUFFIX = ".partial"  # an entry while it is written
# The files and folders that kernels are made from. A test holds this to all that they import.
KERNEL_SOURCES = (
    *(f"_backends/cpu/{name}/" for name in ("copy", "indices", "language", "reduce")),
    *(f"_backends/cpu/runtime/{name}.py" for name in ("compiler", "crew", "describe", "entry")),
    *(f"_backends/cpu/runtime/{name}.py" for name in ("dlpack", "linker", "machine", "shortcuts")),
    *(f"_backends/cpu/runtime/{name}.py" for name in ("builtins", "pipeline")),
    "_backends/cuda/kernels/",
    *(f"_backends/cuda/{name}.py" for name in ("plans/copy", "plans/walks", "runtime/compiler")),
    "_backends/cuda/tuning.py",
    "_codegen/",
    *(
        f"_core/{name}.py"
        for name in ("arguments", "caches", "dtypes", "locks", "strides", "types")
    ),
    "_reductions/",
)
PLAN_SUFFIX = "_plan.py"  # the files in those folders that only choose among kernels
_BINARY = getattr(os, "O_BINARY", 0)


@dataclass
class Counts:
    """What this process did for each kernel that a plan asked for."""

    compiles: int = 0
    disk_loads: int = 0
    hits: int = 0


COUNTS = Counts()


def root() -> Path:
    """The cache folder, which need not exist."""
    if chosen := os.environ.get("NUMBA_TFOPS_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    if sys.platform == "win32":
        home = os.environ.get("LOCALAPPDATA", "~")
    elif sys.platform == "darwin":
        home = "~/Library/Caches"
    else:
        home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(home), "numba_tfops")


def folder(target: str) -> Path:
    """Where this installation keeps its kernels for `target`, a description of the hardware."""
    python = sys.implementation.cache_tag, getattr(sys, "abiflags", "")
    build = repr((_SOURCES, python, numba.__version__, llvmlite.__version__, numpy.__version__))
    digests = (hashlib.sha256(part.encode()).hexdigest()[:DIGITS] for part in (build, target))
    return root() / (FOLDER_PREFIX + "-".join(digests))


def load(target: str, name: str) -> bytes | None:
    path = folder(target) / (name + ENTRY_SUFFIX)
    try:
        # Without waiting, in case it is a pipe.
        with open(
            os.open(path, os.O_RDONLY | _BINARY | getattr(os, "O_NONBLOCK", 0)), "rb"
        ) as file:
            entry = file.read() if _is_trusted(path, os.fstat(file.fileno())) else b""
    except OSError:
        return None
    checksum, payload = entry[:32], entry[32:]
    return payload if checksum == _checksum(path, payload) else None


def contains(target: str, name: str) -> bool:
    return load(target, name) is not None


def save(target: str, name: str, payload: bytes) -> None:
    """Store an entry whole or not at all. A cache that cannot be written is no error."""
    path = folder(target) / (name + ENTRY_SUFFIX)
    partial = path.with_name(f"{name}.{os.urandom(8).hex()}{PARTIAL_SUFFIX}")
    try:
        if str(path).startswith("~"):  # no home folder
            return
        path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The outer folder keeps others out; opening it up is enough to share a baked cache.
        path.parent.mkdir(mode=0o755, exist_ok=True)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | _BINARY
        with open(os.open(partial, flags, 0o644), "wb") as file:
            file.write(_checksum(path, payload) + payload)
        os.replace(partial, path)
    except OSError:
        with suppress(OSError):
            partial.unlink()


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(f"{path.parent.name}/{path.name}".encode() + payload).digest()


def _is_trusted(path: Path, entry: os.stat_result) -> bool:
    """Entries are run, so take only one that nobody but this user or root could have written."""
    if not hasattr(os, "getuid"):
        return stat.S_ISREG(entry.st_mode)
    inner, outer = path.parent.stat(), path.parent.parent.stat()
    if {entry.st_uid, inner.st_uid, outer.st_uid} - {os.getuid(), 0}:
        return False
    is_private = not outer.st_mode & (stat.S_IXGRP | stat.S_IXOTH)
    is_open = (entry.st_mode | inner.st_mode) & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISREG(entry.st_mode) and (is_private or not is_open)


def _digest_sources() -> str:
    package = os.path.dirname(os.path.dirname(__file__))  # pathlib would triple the time
    paths = (os.path.join(above, name) for above, _, names in os.walk(package) for name in names)
    wanted = tuple(os.path.join(package, *source.split("/")) for source in KERNEL_SOURCES)
    watched = (path for path in paths if path.startswith(wanted) and path.endswith(".py"))
    sources = sorted(path for path in watched if not path.endswith(PLAN_SUFFIX))
    if archive := getattr(globals()["__loader__"], "archive", None):  # imported from a zip file
        package, sources = archive, [archive]
    if not sources:  # a frozen program: nothing shows that an entry is its own
        return os.urandom(16).hex()
    digest = hashlib.sha256()
    for path in sources:
        # An editor's lock, for one, is a dangling link that nothing imports.
        with suppress(OSError), open(path, "rb") as source:
            named = os.fsencode(path.removeprefix(package)) + b"\0" + source.read()
            digest.update(hashlib.sha256(named).digest())
    return digest.hexdigest()


# Taken at import, so that a later edit cannot file this process's code under the new sources.
_SOURCES = _digest_sources()
