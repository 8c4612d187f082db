"""Tables that can be saved a row at a time."""


def streamed(header, rows):
    """The lines of a Markdown table. Columns after the first are right-aligned."""
    yield _line(header)
    yield _line(["---", *["--:"] * (len(header) - 1)])
    yield from map(_line, rows)


def _line(cells):
    return f"| {' | '.join(cells)} |"
