"""Layouts in, jobs out. Plans never see data."""
