"""Compare the package with its peers, check every result, and print the figures as Markdown."""

import argparse
import importlib
import sys

from bench.harness.measuring import machine

# Only the suite that is asked for is imported, since several load libraries that start threads.
SUITES = {
    "workloads": "large and tiny workloads, with each library in a process of its own",
    "draws": "randomly drawn calls",
    "layouts": "awkward layouts, dtypes and forms of indices",
    "forms": "offsets, moved axes, sorted ids and batched indices, as programs write them",
    "cliffs": "moved axes, sorted ids and separate axes, against our own plainest call",
    "segments": "message passing, group-bys and inner axes",
    "statistics": "several statistics, medians, running sums and xarray",
    "sums": "what the accuracy of long float32 sums costs",
    "copies": "casts, joins and pads",
    "training": "forward and backward passes in PyTorch",
    "pyg": "stock PyTorch Geometric models, with and without `accelerate`",
    "plans": "index plans",
    "overhead": "repeated calls on tiny arrays",
    "startup": "the warm-up, the import and first calls",
    "njit": "calls inside @njit code",
    "tensor_array": "TensorArray",
    "busy": "calls on a machine whose cores are all taken",
    "sweep": "each kernel family from 1 KB to 1 GB",
    "scaling": "from one thread to all cores",
    "bandwidth": "large copies and dense group-bys, against the speed of memory",
    "dask": "a scatter, and group-bys, of more data than a cluster's memory",
    "gpu": "the tests and the timings on a real GPU",
    "gpu_host": "the host's share of a GPU call, without a GPU",
}


def main(arguments=None):
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="SUITE")
    for name, summary in SUITES.items():
        command = commands.add_parser(name, help=summary)
        if arguments[:1] == [name]:
            suite = importlib.import_module(f"bench.suites.{name}")
            command.description = suite.__doc__
            command.set_defaults(run=suite.run, parser=command)
            if hasattr(suite, "add_arguments"):
                suite.add_arguments(command)
    options = parser.parse_args(arguments)
    status = options.run(options)
    print(f"\nRun on {machine()}.", file=sys.stderr)
    return status or 0


if __name__ == "__main__":
    sys.exit(main())
