"""The public functions. Each checks its arguments, then hands the work to a device."""
