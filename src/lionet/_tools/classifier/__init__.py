"""Any model that gives classes to images, as `lionet predict`, `serve` and `eval` open it."""
