"""Splitting a global batch into the ranks' local batches: what `data.Loader`, `ln.fit` and split layers share."""


def local_slice(count: int, rank: int, size: int) -> slice:
    """A rank's part of `count` samples or features. The first ranks get one more if need be."""
    each, extra = divmod(count, size)
    return slice(rank * each + min(rank, extra), (rank + 1) * each + min(rank + 1, extra))


def local_sizes(count: int, size: int) -> tuple[int, ...]:
    return tuple(count // size + (rank < count % size) for rank in range(size))
