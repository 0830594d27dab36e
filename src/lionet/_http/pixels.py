"""The budget of pixels that all requests share. A small file can unpack to far more memory than it takes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from starlette.exceptions import HTTPException

from lionet._data.images import read_extent
from lionet._http.uploads import Upload

MAX_PIXELS = 65_000_000  # of one image
BUDGET_PIXELS = 70_000_000  # so that a small image never waits for a large one
_RESIZED_PIXELS = 512 * 512  # takes the memory of a square image that is resized to 1,024 a side


def pixel_cost(upload: Upload) -> int:
    """An upload's share of the budget: for decoding, and for resizing, which makes a thin image very long."""
    height, width, cost = read_extent(upload.data, upload.name)
    if cost > MAX_PIXELS:
        counted = "" if cost == height * width else f", and this one takes the memory of {cost:,}"
        raise HTTPException(413, f"{upload.name} is too large: an image may have {MAX_PIXELS:,} pixels{counted}")
    return min(cost + _RESIZED_PIXELS * max(height, width) // max(1, min(height, width)), MAX_PIXELS)


class PixelBudget:
    """Used only on the event loop, so its count needs no lock."""

    def __init__(self) -> None:
        self._free = BUDGET_PIXELS
        self._released: anyio.Event | None = None

    @asynccontextmanager
    async def reserve(self, pixels: int) -> AsyncIterator[None]:
        """Wait until `pixels` are free. An image that fits overtakes those that do not."""
        while pixels > self._free:
            self._released = self._released or anyio.Event()
            await self._released.wait()
        self._free -= pixels
        try:
            yield
        finally:
            self._free += pixels
            if self._released is not None:
                self._released.set()
                self._released = None
