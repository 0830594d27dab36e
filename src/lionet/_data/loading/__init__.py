"""The parts of `data.Loader`."""
