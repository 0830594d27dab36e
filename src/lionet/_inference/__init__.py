"""Loading an image classifier of any origin, for `ln.open_model`, `lionet predict`, `serve` and `eval`."""
