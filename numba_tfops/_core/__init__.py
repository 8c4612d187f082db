"""What needs NumPy alone: dtypes, shapes, views, slices, casts and locks."""
