"""Time the package's own share of a repeated call on a GPU, without one.

The real `cuda.bindings` calls a driver that does nothing, and CPU arrays stand in for the GPU's.
"""

import importlib.util

from bench.gpu import null, overhead
from bench.harness.measuring import markdown, median_time, show_time


def add_arguments(parser):
    parser.add_argument("--budget", type=float, default=0.3, help="seconds per timing")


def run(options):
    budget = options.budget
    null.load_driver()
    senders = {"CuPy's stand-in": null.cupy_sender()}
    if importlib.util.find_spec("torch"):
        senders["PyTorch's tensors"] = null.torch_sender()
    columns = [overhead.ours(*overhead.arrays(send)) for send in senders.values()]
    rows = [
        (name, *(show_time(median_time(x[name], budget)) for x in columns), overhead.target(name))
        for name in overhead.TARGETS
    ]
    print(markdown(("Call", *senders, "target"), rows))
