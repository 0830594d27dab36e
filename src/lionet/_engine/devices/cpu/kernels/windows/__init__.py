"""The kernels that slide a window over images. Start with `conv`, or with `bands` for pooling and depthwise."""
