"""An image processor of transformers as Lionet's transforms, which a card can store."""

from typing import Any

import numpy as np

from lionet._data.transforms.base import Transform
from lionet._data.transforms.resampling import PillowResize
from lionet._host.errors import DataError, LionetError
from lionet._inference.hugging_face.files import PROCESSOR, ModelFiles
from lionet._inference.hugging_face.library import transformers_for
from lionet._inference.pixels import PixelFlags, Shape
from lionet.data.transforms import CenterCrop, ColorMode, Compose, Normalize

_CONVNEXT_UNCROPPED = 384  # the side from which ConvNeXt's processor stretches the whole image
_LEVIT_ENLARGEMENT = 256 / 224
_PROBE_SIZES = ((97, 150), (401, 263))
_TOLERANCE = 0.05  # of the difference that one grey level makes


def preprocessing_of(files: ModelFiles, channels: int, flags: PixelFlags) -> tuple[Compose | None, Shape]:
    """The model's own steps, and the shape that they give. Where it has none that we can use, the flags must do."""
    if channels not in (1, 3):
        raise DataError(f"{files.name} takes {channels} channels, and only grey and RGB images are supported")
    try:
        return _from_processor(files, channels)
    except DataError as error:
        if flags.scales and flags.image_size is not None:
            return None, (channels, *flags.image_size)
        error.message += "\nSay how its images are prepared, with --image-size, and --scale or --mean and --std."
        raise


def _from_processor(files: ModelFiles, channels: int) -> tuple[Compose, Shape]:
    """A processor may do anything, so its settings are only trusted if the steps reproduce its results."""
    from PIL import Image

    folder = files.path(PROCESSOR).parent
    rng = np.random.default_rng(0)
    images = [rng.integers(256, size=(*size, channels), dtype=np.uint8) for size in _PROBE_SIZES]
    with transformers_for(f"the image processor of {files.name}") as transformers:
        processor = transformers.AutoImageProcessor.from_pretrained(
            folder, backend="pil", trust_remote_code=False, local_files_only=True
        )
    try:
        scaling = _scaling(processor)
        steps = Compose(*_geometry(processor), _colours(processor, channels), scaling)
        found = [steps(image).transpose(2, 0, 1) for image in images]
    except (LionetError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        cause = error.message if isinstance(error, LionetError) else error
        raise DataError(f"the image processor of {files.name} has settings that are not supported: {cause}") from None
    with transformers_for(f"the image processor of {files.name}"):  # only now, since the steps have limits on sizes
        wanted = [np.asarray(processor(Image.fromarray(image.squeeze()))["pixel_values"][0]) for image in images]
    if len({each.shape for each in wanted}) > 1:
        raise DataError(f"the image processor of {files.name} does not give all images one size")
    tolerance = _TOLERANCE / 255 / max(scaling.std)
    if found[0].shape != wanted[0].shape or not np.allclose(found, wanted, rtol=0, atol=tolerance):
        raise DataError(f"the {type(processor).__name__} of {files.name} has steps that are not supported")
    return steps, (channels, found[0].shape[1], found[0].shape[2])


def _geometry(processor: Any) -> list[Transform]:
    crop = [CenterCrop((processor.crop_size.height, processor.crop_size.width))] if processor.do_center_crop else []
    return [*(_resizing(processor) if processor.do_resize else []), *crop]


def _resizing(processor: Any) -> list[Transform]:
    from PIL import Image

    family, side = type(processor).__name__.partition("ImageProcessor")[0], processor.size.shortest_edge
    size = side or (processor.size.height, processor.size.width)
    interpolation = "bilinear" if processor.resample is None else Image.Resampling(processor.resample).name.lower()
    if family == "ConvNext" and side < _CONVNEXT_UNCROPPED:
        return [PillowResize(int(side / processor.crop_pct), interpolation), CenterCrop(side)]
    if family == "ConvNext":
        size = side, side
    elif family == "Levit" and side:
        size = int(_LEVIT_ENLARGEMENT * side)
    elif family == "PoolFormer" and processor.crop_pct:
        size = int((side or processor.size.height) / processor.crop_pct)
    return [PillowResize(size, interpolation)]


def _colours(processor: Any, channels: int) -> ColorMode:
    return ColorMode("L" if channels == 1 else "BGR" if getattr(processor, "do_flip_channel_order", False) else "RGB")


def _scaling(processor: Any) -> Normalize:
    """All of the processor's steps on pixel values together are (pixel * scale - shift) / divisor."""
    scale = processor.rescale_factor if processor.do_rescale else 1.0
    shift, divisor = np.zeros(1), np.ones(1)
    if processor.do_rescale and getattr(processor, "rescale_offset", False):
        shift = shift + 1
    if processor.do_normalize:
        shift, divisor = shift + processor.image_mean, divisor * processor.image_std
    if getattr(processor, "include_top", False):  # EfficientNet's divides a second time
        divisor = divisor * processor.image_std
    return Normalize((shift / (255 * scale)).tolist(), (divisor / (255 * scale)).tolist())
