"""Sliding-window kernels. Start with `conv`, or with `channelwise` for pooling and depthwise convolution."""
