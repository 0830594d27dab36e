"""The parts of `lionet.data.transforms`."""
