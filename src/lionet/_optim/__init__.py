"""The internals of optimisers that the training loop, the zoo and data-parallel training share."""
