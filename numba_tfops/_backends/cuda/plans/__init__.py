"""Layouts in, launches out. Plans never see data."""
