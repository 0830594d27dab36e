"""Image processors as transforms, against the processors themselves."""

import numpy as np
import pytest
from PIL import Image
from support.hugging_face import transformers

import lionet as ln
from lionet._inference.hugging_face.files import ModelFiles
from lionet._inference.hugging_face.processors import preprocessing_of
from lionet._inference.pixels import PixelFlags
from lionet.data import transforms

SHORTEST, SQUARE, CROP = {"shortest_edge": 20}, {"height": 20, "width": 20}, {"height": 15, "width": 16}


def saved(folder, family, settings):
    processor = getattr(transformers, f"{family}ImageProcessorPil")(**settings)
    processor.save_pretrained(folder)
    return processor


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("ViT", {"size": {"height": 12, "width": 20}}),
        ("ViT", {"size": SQUARE, "resample": Image.Resampling.LANCZOS, "do_normalize": False}),
        ("ViT", {"size": SQUARE, "do_rescale": False, "image_mean": [120, 110, 100], "image_std": [60, 50, 40]}),
        ("ConvNext", {"size": SHORTEST, "crop_pct": 0.9}),
        ("ConvNext", {"size": {"shortest_edge": 384}}),
        ("Bit", {"size": SHORTEST, "crop_size": CROP}),
        ("DeiT", {"size": SQUARE, "crop_size": CROP}),
        ("Levit", {"size": SHORTEST, "crop_size": CROP}),
        ("PoolFormer", {"size": SHORTEST, "crop_size": CROP}),
        ("MobileViT", {"size": SHORTEST, "crop_size": CROP}),
        ("EfficientNet", {"size": SQUARE, "resample": 0, "rescale_offset": True, "rescale_factor": 1 / 127.5}),
    ],
)
def test_the_stored_steps_give_the_processors_pixels(tmp_path, family, settings):
    processor = saved(tmp_path, family, settings)
    steps, shape = preprocessing_of(ModelFiles(str(tmp_path)), 3, PixelFlags())
    stored = transforms.from_config(*transforms.to_config(steps))
    for size in ((9, 14), (75, 32)):
        image = np.random.default_rng(2).integers(256, size=(*size, 3), dtype=np.uint8)
        wanted = processor(Image.fromarray(image))["pixel_values"][0]
        assert wanted.shape == shape
        np.testing.assert_allclose(stored(image).transpose(2, 0, 1), wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [
        ("ViT", {"size": SHORTEST}, "does not give all images one size"),
        ("DeiT", {"size": CROP, "crop_size": SQUARE}, "settings that are not supported"),
        ("Perceiver", {"size": CROP, "crop_size": SQUARE}, "not supported"),
    ],
)
def test_what_cannot_be_reproduced_needs_flags(tmp_path, family, settings, message):
    saved(tmp_path, family, settings)
    with pytest.raises(ln.DataError, match=f"{message}.*\n.*--image-size"):
        preprocessing_of(ModelFiles(str(tmp_path)), 3, PixelFlags())
    assert preprocessing_of(ModelFiles(str(tmp_path)), 3, PixelFlags((4, 5), scale=1)) == (None, (3, 4, 5))
