"""Command-line options that name several things."""

import argparse


def some_of(choices):
    """An argument type: comma-separated names from `choices`, or "all"."""

    def parse(text):
        names = list(choices) if text == "all" else list(dict.fromkeys(text.split(",")))
        for name in names:
            if name not in choices:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(choices)}")
        return names

    return parse
