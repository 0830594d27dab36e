"""Files of `(key, value)` records in SINGA's formats. `lionet.data.records` has the public names."""
