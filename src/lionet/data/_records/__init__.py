"""The parts of `lionet.data.records`."""
