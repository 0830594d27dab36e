"""The implementation of `lionet.data`: data sets, their layouts on disk, image decoding, transforms, the loader."""
