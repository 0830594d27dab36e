"""`image_tool`, on images whose pixels tell where they came from."""

import random

import numpy as np
import pytest
from PIL import Image

import lionet as ln
from lionet.singa import image_tool
from lionet.singa.image_tool import ImageTool

ROWS, COLUMNS = np.mgrid[:20, :30]
WIDE = Image.fromarray(np.stack([COLUMNS, ROWS, ROWS * 0 + 250], -1).astype("u1"))
TALL = WIDE.rotate(90, expand=True)
CORNERS = {
    "left_top": (0, 0),
    "left_bottom": (0, 14),
    "right_top": (22, 0),
    "right_bottom": (22, 14),
    "center": (11, 7),
}


@pytest.fixture(autouse=True)
def _seeded_python():
    random.seed(0)


def tool(count=1):
    return ImageTool().set([WIDE] * count)


def origin(img):
    return img.getpixel((0, 0))[:2]


def sizes(changed):
    return [img.size for img in changed.get()]


def test_images_are_loaded_and_collected(tmp_path):
    WIDE.convert("RGBA").save(tmp_path / "a.png")
    assert image_tool.load_img(tmp_path / "a.png") == WIDE
    assert [img.mode for img in ImageTool().load(tmp_path / "a.png", grayscale=True).append(WIDE).get()] == ["L", "RGB"]
    with pytest.raises(ln.DataError, match=r"b\.png"):
        image_tool.load_img(tmp_path / "b.png")


def test_crops_lie_where_they_are_named():
    assert {at: origin(image_tool.crop(WIDE, (8, 6), at)) for at in CORNERS} == CORNERS
    assert list(map(origin, tool().crop5((8, 6), 5).get())) == list(CORNERS.values())
    assert len(set(map(origin, tool().crop5((8, 6), 4).get()))) == 4
    assert set(map(origin, tool(99).random_crop((29, 19)).get())) == {(0, 0), (0, 1), (1, 0), (1, 1)}
    with pytest.raises(ln.ShapeError, match="8x21 does not fit an image of 30x20"):
        image_tool.crop(WIDE, (8, 21), "center")
    with pytest.raises(ln.ArgumentError, match="left_top"):
        image_tool.crop(WIDE, (8, 6), "middle")
    with pytest.raises(ln.ArgumentError, match="num_case=6 of 5"):
        tool().crop5((8, 6), 6)


def test_squares_follow_the_longer_side():
    across = [WIDE.crop((at, 0, at + 20, 20)).resize((8, 6), Image.BILINEAR) for at in (0, 5, 10)]
    down = [TALL.crop((0, at, 20, at + 20)).resize((8, 6), Image.BILINEAR) for at in (0, 5, 10)]
    assert [image_tool.crop_and_resize(WIDE, (8, 6), at) for at in ("left", "center", "right")] == across
    assert [image_tool.crop_and_resize(TALL, (8, 6), at) for at in ("top", "middle", "bottom")] == down
    assert tool().append(TALL).crop3((8, 6), 3).get() == across + down
    assert tool().crop8((8, 6), 8).get() == tool().crop5((8, 6), 5).get() + across


def test_sizes():
    assert image_tool.resize(WIDE, 7) == image_tool.scale(WIDE, 7) == WIDE.resize((10, 7), Image.BILINEAR)
    assert image_tool.resize(TALL, 7).size == (7, 10)
    assert image_tool.resize_by_hw(WIDE, (4, 9)).size == (9, 4)
    assert sizes(tool().resize_by_list([4, 8], 2)) == sizes(tool().scale_by_list([4, 8], 2)) == [(6, 4), (12, 8)]
    assert (
        set(sizes(tool(30).resize_by_range((4, 6)))) == set(sizes(tool(30).scale_by_range((4, 6)))) == {(6, 4), (7, 5)}
    )
    assert sizes(tool().resize_by_hw_list([(2, 3), (5, 4)], 2)) == [(3, 2), (4, 5)]
    assert set(sizes(tool(30).resize_by_hw_range(((2, 4), (7, 9))))) == {(7, 2), (8, 3)}
    with pytest.raises(ln.ArgumentError, match="equally long"):
        tool().resize_by_hw_range(((2, 4), (7, 8)))


def test_random_parts_cover_from_little_to_much():
    spans = [np.ptp(np.asarray(img)[..., :2], axis=(0, 1)) + 1.0 for img in tool(99).random_crop_resize((60, 50)).get()]
    shares = np.prod(spans, axis=1) / 600
    assert 0.06 < shares.min() < 0.2 and shares.max() > 0.7
    strip = WIDE.resize((300, 1))
    assert ImageTool().append(strip).random_crop_resize((300, 1)).get() == [strip]


def test_turns_and_flips():
    square = WIDE.crop((0, 0, 20, 20))
    np.testing.assert_array_equal(ImageTool().append(square).rotate_by_list([90]).get()[0], np.rot90(square))
    assert tool(9).rotate_by_range((30, 31)).get() == [WIDE.rotate(30)] * 9
    np.testing.assert_array_equal(image_tool.flip(WIDE), np.asarray(WIDE)[:, ::-1])
    np.testing.assert_array_equal(image_tool.flip_down(WIDE), np.asarray(WIDE)[::-1])
    assert tool().flip(2).get() == [image_tool.flip(WIDE), WIDE]
    assert tool().flip_down(2).get() == [image_tool.flip_down(WIDE), WIDE]
    assert 70 < tool(200).flip().get().count(WIDE) < 130


def test_colours():
    shifts = np.array([img.getpixel((15, 10)) for img in tool(300).color_cast(8).get()]) - (15, 10, 250)
    assert shifts.min(0).tolist() == [-8, -8, -8] and shifts.max(0).tolist() == [8, 8, 5]
    assert 0.45 < (shifts == 0).mean() < 0.6
    grey = Image.new("RGB", (4, 4), (100, 100, 100))
    levels = [img.getpixel((1, 1))[0] for img in ImageTool().set([grey] * 200).enhance(0.3).get()]
    assert 69 <= min(levels) < 76 and 124 < max(levels) <= 130
    assert image_tool.enhance(WIDE, 0) == image_tool.color_cast(WIDE, 0) == WIDE


def test_the_list_stays_unless_in_place():
    unchanged = tool()
    assert [img.size for img in unchanged.crop5((8, 6), 2, inplace=False)] == [(8, 6)] * 2
    assert unchanged.imgs == [WIDE]


def test_black_strokes_on_a_transparent_sheet_show(tmp_path):
    drawing = Image.new("RGBA", (2, 1))
    drawing.putpixel((0, 0), (0, 0, 0, 255))
    drawing.save(tmp_path / "drawing.png")
    assert np.asarray(image_tool.load_img(tmp_path / "drawing.png", grayscale=True)).tolist() == [[0, 255]]
