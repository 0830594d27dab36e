"""Loading an image classifier of any origin, for `lionet predict`, `serve` and `eval`."""
