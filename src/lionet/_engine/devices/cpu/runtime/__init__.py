"""Running machine code: memory, threads and programs."""
