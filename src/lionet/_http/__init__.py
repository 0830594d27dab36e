"""The HTTP server behind `lionet serve` and SINGA's agent, with its limits. Only `server` imports without the extra."""
