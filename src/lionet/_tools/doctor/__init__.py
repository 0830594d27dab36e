"""`lionet doctor`: what this machine has, and whether a device computes what it should."""
