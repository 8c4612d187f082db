"""The `numba-tfops` command."""

import argparse
import json
import sys
from collections.abc import Sequence
from typing import Any

from . import __version__
from ._codegen import store
from ._warmup import info, selection, warmup

BAD_INPUT, INTERRUPTED = 2, 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="numba-tfops", description="Compile the kernels of numba_tfops ahead of time."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    warm = commands.add_parser("warmup", help="compile kernels into the disk cache")
    warm.set_defaults(run=_warmup)
    defaults = {
        "ops": "every op",
        "dtypes": ",".join(selection.DEFAULT_DTYPES) + ", and moves of any item size",
        "depths": ",".join(map(str, selection.DEFAULT_DEPTHS)),
        "ranks": ",".join(map(str, selection.DEFAULT_RANKS)),
    }
    for name, default in defaults.items():
        warm.add_argument(
            f"--{name}",
            nargs="+",
            action="extend",
            help=f"separated by commas or spaces (default: {default})",
        )
    warm.add_argument("--device", metavar="cpu|cuda", help="default: cpu, or as recorded")
    warm.add_argument("--all", action="store_true", help="every dtype, index dtype, depth and rank")
    warm.add_argument(
        "--from",
        dest="from_file",
        metavar="FILE",
        help="compile just what the calls need that were recorded with NUMBA_TFOPS_RECORD=FILE",
    )
    warm.add_argument("--jobs", type=int, metavar="N", help="processes (default: one per core)")
    warm.add_argument("--dry-run", action="store_true", help="list what would be compiled")

    report = commands.add_parser("info", help="show versions, hardware and the cache's state")
    report.set_defaults(run=_info)
    report.add_argument("--json", action="store_true", help="print one JSON object")

    cache = commands.add_parser("cache", help="manage the disk cache")
    actions = cache.add_subparsers(required=True, metavar="ACTION")
    actions.add_parser("clear", help="remove the kernels of every version").set_defaults(run=_clear)
    return parser


def _listed(words: list[str] | None) -> list[Any] | None:
    """Split an option's words at commas. Numbers stay text, which `warmup` parses and checks."""
    return words and [value for word in words for value in word.replace(",", " ").split()]


def _warmup(options: argparse.Namespace) -> None:
    result = warmup(
        ops=_listed(options.ops),
        dtypes=_listed(options.dtypes),
        depths=_listed(options.depths),
        ranks=_listed(options.ranks),
        device=options.device,
        all=options.all,
        from_file=options.from_file,
        jobs=options.jobs,
        dry_run=options.dry_run,
        progress=True,
    )
    rest = f"{result.needed - result.cached} {'to compile' if options.dry_run else 'compiled'}"
    print(f"{result.needed} kernels: {result.cached} already cached, {rest}, in {store.root()}")


def _info(options: argparse.Namespace) -> None:
    facts = info.facts(__version__)
    print(json.dumps(facts, indent=2) if options.json else info.as_text(facts))


def _clear(options: argparse.Namespace) -> None:
    count, size = info.clear_cache()
    print(f"Removed {count} files ({info.show_size(size)}) from {store.root()}")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    options = _parser().parse_args(arguments)
    try:
        options.run(options)
    except KeyboardInterrupt:
        print("Interrupted. Run the same command again to resume.", file=sys.stderr)
        return INTERRUPTED
    except (ValueError, OSError, RuntimeError) as error:
        print(f"numba-tfops: error: {error}", file=sys.stderr)
        unread = isinstance(error, OSError) and error.filename and options.run is _warmup
        return BAD_INPUT if unread or isinstance(error, ValueError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
