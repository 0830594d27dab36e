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
from lionet.data._images import decode_image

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
