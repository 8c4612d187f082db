"""The CPU back end.

Each kernel has its plan beside it, in a file whose name ends in `_plan`. A plan turns layouts into
jobs, and never sees data.
"""
