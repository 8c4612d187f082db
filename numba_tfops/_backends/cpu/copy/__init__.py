"""Copies, casts and elementwise work."""
