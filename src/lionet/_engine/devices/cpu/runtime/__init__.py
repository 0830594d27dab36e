"""Running machine code: the runner, the thread pool and its work-stealing scheduler."""
