"""The compiler, the driver and the array libraries."""
