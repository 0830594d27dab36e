"""The layers of SINGA 1 and 2, which `singa.layer` offers beside those of SINGA 5."""
