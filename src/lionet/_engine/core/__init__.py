"""Values, the Tensor handle, the one door for ops, and the tape."""
