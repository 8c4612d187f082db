"""xarray's group-bys, as calls of `segment_reduce`."""
