import io
import os
import struct
import subprocess
import tarfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import lionet as ln
from lionet import data
from lionet._data.images import decode_image

AWKWARD = Path(__file__).parents[3] / "shared/data/awkward-images.tar"


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    if not AWKWARD.exists():
        pytest.skip("the shared awkward images are absent")
    folder = tmp_path_factory.mktemp("awkward")
    with tarfile.open(AWKWARD) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (folder / Path(member.name).name).write_bytes(archive.extractfile(member).read())
    return folder


def noise(height=40, width=56):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def distance(a, b):
    return np.abs(a.astype(int) - b).mean()


def test_every_awkward_image_reads_or_is_named(awkward):
    assert len(list(awkward.iterdir())) == 23
    for path in awkward.iterdir():
        if path.name == "cut_short.jpg":
            with pytest.raises(ln.DataError, match=r"cut_short\.jpg is damaged"):
                data.read_image(path)
            continue
        pixels = data.read_image(path)
        assert (pixels.dtype, pixels.flags.writeable, pixels.flags.c_contiguous) == (np.uint8, True, True)
        with Image.open(path) as image:
            if image.mode.startswith("I"):
                white = 2 ** image.tag_v2[258][0] - 1 if image.format == "TIFF" else 65535
                expected = np.stack([np.asarray(image) / white * 255] * 3, axis=2)
            else:
                rgba = np.asarray(ImageOps.exif_transpose(image).convert("RGBA")) / 255
                expected = 255 * (rgba[..., :3] * rgba[..., 3:] + 1 - rgba[..., 3:])
        np.testing.assert_allclose(pixels, expected, atol=0.51, err_msg=path.name)


@pytest.mark.parametrize(
    "name", ["hopper_orientation_3.jpg", "hopper_orientation_6.jpg", "hopper_orientation_7.jpg", "hopper.gif"]
)
def test_awkward_images_look_like_their_ordinary_twin(awkward, name):
    pixels, twin = data.read_image(awkward / name), data.read_image(awkward / "hopper.png")
    assert distance(pixels, twin) < 10 < distance(pixels, twin[:, ::-1])


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_turned_upright(kind, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    content = saved(noise(), kind, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    assert expected.size == ((56, 40) if orientation < 5 else (40, 56))
    np.testing.assert_array_equal(decode_image(content, "photo"), expected)


def test_harmless_flaws_in_a_jpeg_are_passed_over():
    content = saved(noise(), "JPEG")
    table = content.index(b"\xff\xdb")
    for flawed in (
        content + b"a trailer",
        content[:-2] + bytes(40) + content[-2:],
        content[:table] + b"\0\0\0" + content[table:],
        saved(noise(), "JPEG", exif=b"Exif\0\0nonsense"),
    ):
        np.testing.assert_array_equal(decode_image(flawed, "photo"), Image.open(io.BytesIO(content)))


def test_colours_survive_cmyk_depth_and_transparency():
    orange = Image.new("RGB", (16, 16), (250, 140, 20))
    assert distance(decode_image(saved(orange.convert("CMYK"), "JPEG", quality=95), "x"), np.asarray(orange)) < 2
    for kind in ("PNG", "TIFF", "PPM"):
        deep = Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16))
        assert decode_image(saved(deep, kind), "x")[0, :, 1].tolist() == [0, 100, 255]
    floats = np.array([[0, 0.2, 1]], np.float32)
    assert decode_image(saved(Image.fromarray(floats), "TIFF"), "x")[0, :, 0].tolist() == [0, 51, 255]
    with pytest.raises(ln.DataError, match="heights holds measurements"):
        decode_image(saved(Image.fromarray(floats * 900), "TIFF"), "heights")
    assert decode_image(saved(Image.new("P", (2, 2)), "GIF", transparency=0), "x").min() == 255


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM"])
@pytest.mark.parametrize("share", [0, 0.002, 0.05, 0.5, 0.9])
def test_a_file_that_is_cut_short_is_named(tmp_path, kind, share):
    content = saved(noise(), kind)
    (tmp_path / "half.img").write_bytes(content[: int(len(content) * share)])
    with pytest.raises(ln.DataError, match=r"half\.img is (damaged|an empty file)"):
        data.read_image(tmp_path / "half.img")


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_jpeg_with_a_hole_is_not_filled_with_grey(mode):
    pytest.importorskip("simplejpeg", reason="Pillow alone fills the hole")
    content = saved(noise(128, 128).convert(mode), "JPEG")
    with pytest.raises(ln.DataError, match="photo is damaged"):
        decode_image(content[: len(content) // 2] + content[-2:], "photo")


def test_a_png_is_held_to_its_checksums():
    content = bytearray(saved(noise(), "PNG", compress_level=0))
    content[len(content) // 2] ^= 1
    with pytest.raises(ln.DataError, match="photo is damaged"):
        decode_image(bytes(content), "photo")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [11_000, 60_000])
def test_too_many_pixels_are_refused_by_the_header(side):
    jpeg, png = bytearray(saved(noise(), "JPEG")), bytearray(saved(noise(), "PNG"))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, side, side)
    struct.pack_into(">II", png, 16, side, side)
    struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
    for content in (jpeg, png):
        with pytest.raises(ln.DataError, match=r"huge is too large.*120,000,000 pixels"):
            decode_image(bytes(content), "huge")


def test_a_format_that_needs_a_program_is_refused(monkeypatch):
    content = saved(noise(), "EPS")
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("a program was run"))
    with pytest.raises(ln.DataError, match=r"drawing\.jpg .* none of the formats JPEG, PNG"):
        decode_image(content, "drawing.jpg")


def test_what_is_no_image_file_is_refused(tmp_path):
    with pytest.raises(ln.DataError, match=r"cannot read .*absent\.png"):
        data.read_image(tmp_path / "absent.png")
    with pytest.raises(ln.DataError, match="not a file"):
        data.read_image(tmp_path)
    with pytest.raises(ln.DTypeError, match="path"):
        data.read_image(b"\xff\xd8")
    (tmp_path / "film.jpg").touch()
    os.truncate(tmp_path / "film.jpg", (1 << 30) + 1)
    with pytest.raises(ln.DataError, match="too large"):
        data.read_image(tmp_path / "film.jpg")


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png_of(rows, width, height, bits=8, colour_type=0, interlace=0, extra=b""):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, interlace))
    stream = zlib.compress(b"".join(b"\0" + bytes(row) for row in rows))
    return (
        b"\x89PNG\r\n\x1a\n"
        + header
        + extra
        + chunk(b"IDAT", stream[:5])
        + chunk(b"IDAT", stream[5:])
        + chunk(b"IEND", b"")
    )


@pytest.mark.parametrize(("bits", "colour_type", "row"), [(8, 0, 5), (1, 0, 1), (16, 0, 10), (8, 2, 15), (16, 6, 40)])
@pytest.mark.parametrize("value", [0, 255])
def test_a_png_with_missing_rows_is_damaged(bits, colour_type, row, value):
    rows = [[255] * row] * 6 + [[value] * row]
    assert decode_image(png_of(rows, 5, 7, bits, colour_type), "x")[0].min() == 255
    for kept in (rows[:1], rows[:-1], [*rows[:-1], rows[-1][1:]]):
        with pytest.raises(ln.DataError, match="scan is damaged"):
            decode_image(png_of(kept, 5, 7, bits, colour_type), "scan")


@pytest.mark.parametrize("shape", [(1, 3), (9, 1), (11, 13)])
def test_an_interlaced_png_needs_all_of_its_passes(shape):
    grey = np.random.default_rng(0).integers(1, 256, shape, np.uint8)
    passes = [
        grey[::8, ::8],
        grey[::8, 4::8],
        grey[4::8, ::4],
        grey[::4, 2::4],
        grey[2::4, ::2],
        grey[::2, 1::2],
        grey[1::2],
    ]
    rows = [row.tobytes() for each in passes for row in each if row.size]
    np.testing.assert_array_equal(decode_image(png_of(rows, *shape[::-1], interlace=1), "x")[..., 0], grey)
    with pytest.raises(ln.DataError, match="scan is damaged"):
        decode_image(png_of(rows[:-1], *shape[::-1], interlace=1), "scan")


def with_tags(tiff, values):
    content = bytearray(tiff)
    (start,) = struct.unpack_from("<I", content, 4)
    for at in range(start + 2, start + 2 + 12 * content[start], 12):
        if (tag := int.from_bytes(content[at : at + 2], "little")) in values:
            struct.pack_into("<I", content, at + 8, values[tag])
    return bytes(content)


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw", "packbits", "tiff_adobe_deflate", "jpeg"])
@pytest.mark.parametrize("tags", [{257: 48}, {257: 48, 278: 48}, {279: 900}], ids=["strips", "rows", "bytes"])
def test_a_tiff_with_missing_rows_is_damaged(compression, tags):
    if compression == "jpeg":
        pytest.importorskip("simplejpeg", reason="Pillow alone fills the hole")
    content = saved(noise(), "TIFF", compression=compression) + bytes(9000)
    np.testing.assert_array_equal(decode_image(content, "x"), Image.open(io.BytesIO(content)))
    with pytest.raises(ln.DataError, match="scan is damaged"):
        decode_image(with_tags(content, tags), "scan")


def test_a_harmless_flaw_in_a_jpeg_does_not_hide_a_hole(monkeypatch):
    pytest.importorskip("simplejpeg", reason="Pillow alone fills the hole")
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)  # as many programs set it
    content = saved(noise(128, 128), "JPEG")
    half, table = content[: len(content) // 2], content.index(b"\xff\xdb")
    for flawed in (half, half[:table] + bytes(3) + half[table:] + content[-2:], half.replace(b"JFIF\0\1", b"JFIF\0\7")):
        with pytest.raises(ln.DataError, match="photo is damaged"):
            decode_image(flawed, "photo")


def test_a_few_bytes_that_claim_a_huge_image_are_refused_before_decoding(monkeypatch):
    gif, webp = bytearray(saved(Image.new("P", (1, 1)), "GIF")), bytearray(saved(noise(2, 2), "WEBP", lossless=True))
    struct.pack_into("<HH", gif, 6, 9000, 9000)
    struct.pack_into("<I", webp, 21, 6999 | 6999 << 14)
    bmp = bytearray(saved(noise(2, 2), "BMP"))
    struct.pack_into("<II", bmp, 18, 9000, 9000)
    tiff = saved(noise(2, 2), "TIFF", compression="tiff_lzw", tiffinfo={65000: 16384, 65001: 16384})
    huge_tiles = tiff.replace(struct.pack("<H", 65000), struct.pack("<H", 322)).replace(
        struct.pack("<H", 65001), struct.pack("<H", 323)
    )
    files = [gif, webp, bmp, huge_tiles, png_of([], 9000, 9000), png_of([], 1, 9_000_000), b"P5 9000 9000 255 "]
    monkeypatch.setattr("PIL.Image.core.new", lambda *_: pytest.fail("memory was taken"))
    for content in files:
        with pytest.raises(ln.DataError, match=r"huge is .*too large"):
            decode_image(bytes(content), "huge")


def test_a_large_blank_png_and_a_small_frame_in_a_gif_are_read():
    assert decode_image(saved(Image.new("1", (4200, 4200)), "PNG"), "x").shape == (4200, 4200, 3)
    gif = bytearray(saved(Image.new("P", (1, 1)), "GIF"))
    struct.pack_into("<HH", gif, 6, 1500, 1200)
    assert decode_image(bytes(gif), "x").shape == (1200, 1500, 3)


def drawing(ink, mode="RGBA"):
    """A stroke on a transparent sheet, whose hidden colour is the ink's."""
    image = Image.new("RGBA", (16, 16), (*[ink] * 3, 0))
    image.paste((*[ink] * 3, 255), (4, 2, 7, 14))
    if mode == "P":
        image = Image.fromarray(np.asarray(image)[..., 3] // 255)
        image.putpalette([ink] * 6)
        image.info["transparency"] = 0
    return image.convert(mode)


@pytest.mark.parametrize(("ink", "background"), [(0, 255), (128, 255), (255, 0), (235, 0)])
@pytest.mark.parametrize(
    ("kind", "mode"), [("PNG", "RGBA"), ("PNG", "LA"), ("PNG", "P"), ("GIF", "P"), ("WEBP", "RGBA"), ("TIFF", "RGBA")]
)
def test_strokes_on_a_transparent_sheet_show(ink, background, kind, mode):
    expected = np.full((16, 16, 3), background)
    expected[2:14, 4:7] = ink
    content = saved(drawing(ink, mode), kind, lossless=True)
    np.testing.assert_array_equal(decode_image(content, "x"), expected)
    np.testing.assert_array_equal(data.transforms.Compose()(Image.open(io.BytesIO(content))), expected)


def test_the_background_follows_the_outline():
    both, outlined = drawing(0), Image.new("RGBA", (16, 16))
    both.paste("white", (10, 2, 13, 14))
    outlined.paste("black", (1, 1, 15, 15))
    outlined.paste("white", (2, 2, 14, 14))
    assert decode_image(saved(both, "PNG"), "x")[8, [0, 5, 11], 0].tolist() == [128, 0, 255]
    assert decode_image(saved(outlined, "PNG"), "x")[8, :3, 0].tolist() == [255, 0, 255]


@pytest.mark.parametrize(
    ("row", "bits", "colour_type", "key", "expected"),
    [
        ([0b0100_0000], 2, 0, [0, 1], [255, 0]),
        ([0x1F], 4, 0, [0, 1], [0, 255]),
        ([9, 255], 8, 0, [0, 9], [0, 255]),
        ([1, 2, 255, 255], 16, 0, [1, 2], [0, 255]),
        ([16, 32] * 3 + [32, 32] * 3, 16, 2, [16, 32] * 3, [255, 32]),
    ],
)
def test_one_colour_may_stand_for_transparent_at_any_depth(row, bits, colour_type, key, expected):
    content = png_of([row], 2, 1, bits, colour_type, extra=chunk(b"tRNS", bytes(key)))
    assert decode_image(content, "x")[0, :, 0].tolist() == expected


def test_an_image_of_several_tiles_is_converted_whole():
    rgba = np.random.default_rng(0).integers(0, 256, (1030, 1030, 4), np.uint8)
    rgba[..., :3] //= 2
    alpha = rgba[..., 3:] / 255
    pixels = decode_image(saved(Image.fromarray(rgba), "TIFF"), "x")
    assert np.abs(pixels - (rgba[..., :3] * alpha + 255 * (1 - alpha))).max() < 0.51
