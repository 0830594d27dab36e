"""The layers of SINGA 1 and 2, which `singa.layer` offers on_device_of those of SINGA 5."""
