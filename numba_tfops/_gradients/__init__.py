"""What the gradients of the ops and of the reductions' records are computed with."""
