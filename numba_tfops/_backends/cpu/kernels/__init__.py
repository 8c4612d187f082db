"""Kernel factories, and the records that their jobs are made of."""
