"""`nn.Upsample`."""

from collections.abc import Sequence

from lionet._engine.core import Tensor
from lionet.nn import functional
from lionet.nn._layer import Layer
from lionet.nn.functional._resizing import check_resampling


class Upsample(Layer):
    """Resample the axes after (batch, channels) to `size`, or by `scale_factor`. See `functional.interpolate`."""

    def __init__(
        self,
        size: int | Sequence[int] | None = None,
        scale_factor: float | Sequence[float] | None = None,
        *,
        mode: str = "nearest",
        align_corners: bool = False,
        antialias: bool = False,
    ) -> None:
        check_resampling(size, scale_factor, mode, align_corners, antialias)
        self.size = size
        self.scale_factor = scale_factor
        self.mode = mode
        self.align_corners = align_corners
        self.antialias = antialias

    def forward(self, x: Tensor) -> Tensor:
        return functional.interpolate(
            x, self.size, self.scale_factor, mode=self.mode, align_corners=self.align_corners, antialias=self.antialias
        )
