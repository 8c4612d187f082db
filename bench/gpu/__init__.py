"""The tests and the benchmark, on a real GPU: `python -m bench.gpu`."""
