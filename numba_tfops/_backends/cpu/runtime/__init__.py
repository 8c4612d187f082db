"""Compiling, linking and launching kernels, and the threads and memory that they use."""
