"""The ops inside users' `@njit` functions."""
