"""One module for each subcommand of `python -m bench`.

Each has `run(options)`, which may return an exit status, and perhaps `add_arguments(parser)`.
"""
