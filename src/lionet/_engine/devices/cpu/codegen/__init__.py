"""From Python to machine code: the target, a builder for LLVM IR, the compiler and its cache."""
