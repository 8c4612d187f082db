"""What the `gpu` and `gpu_host` suites are made of."""
