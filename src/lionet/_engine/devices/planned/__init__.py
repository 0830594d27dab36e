"""What the devices that run plans have in common: programs, pooled memory and the disk cache."""
