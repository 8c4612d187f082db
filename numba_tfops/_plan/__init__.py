"""Shape rules and loop plans: pure integer logic that imports no Numba."""
