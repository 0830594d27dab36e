"""The machinery behind `lionet.distributed`: process groups, the gradient all-reduce, and fault detection."""
