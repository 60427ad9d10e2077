"""Pictures as cameras, phones and scientific programs save them."""

import struct
import sys
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps, PngImagePlugin, TiffImagePlugin

from eightfold.datasets import DataError, images
from eightfold.datasets.images import read_image
from support.feeding import feeder
from support.pictures import picture


@pytest.mark.parametrize("mode", ["L", "RGBA", "P", "I;16", "RGB"])
@pytest.mark.parametrize("orientation", [2, 3, 5, 6, 7, 8])
def test_an_uncompressed_tiff_is_turned_upright(tmp_path, mode, orientation):
    grey, exif = picture().convert("L"), Image.Exif()
    exif[0x0112] = grey.getexif()[0x0112] = orientation
    wide = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    (wide if mode == "I;16" else grey.convert(mode)).save(tmp_path / "a.tif", exif=exif)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif", 1), ImageOps.exif_transpose(grey))


@pytest.mark.parametrize(
    ("name", "dtype", "bits", "channels"),
    [
        ("a.png", np.uint16, 12, 1),
        ("a.png", np.uint16, 12, 3),
        ("a.png", np.uint16, 8, 1),
        ("a.tif", np.uint16, 12, 3),
        ("a.ppm", np.uint16, 12, 3),
        ("a.tif", np.int32, 8, 1),
        ("a.tif", np.int32, 16, 1),
    ],
)
def test_few_bits_in_a_wide_pixel_are_not_black(tmp_path, name, dtype, bits, channels):
    wanted = np.asarray(picture().convert("RGB" if channels == 3 else "L"))
    wide = np.rint(wanted / 255 * (2**bits - 1)).astype(dtype)
    cv2.imwrite(tmp_path / name, wide[..., ::-1] if channels == 3 else wide)
    np.testing.assert_array_equal(read_image(tmp_path / name, channels), wanted)
    dataset = feeder().open(tmp_path)
    assert len(list(dataset)) == len(dataset.warnings) == 1
    assert f"{2**bits - 1} was taken for white" in dataset.warnings[0]


def write_planes(path, bits, order="<", compressed=False):
    """A 16-bit TIFF with a strip for each colour, as GIS tools write and Pillow cannot."""
    wide = np.rint(np.asarray(picture()) / 255 * (2**bits - 1)).astype(order + "u2")
    strips = [wide[..., channel].tobytes() for channel in range(3)]
    strips = list(map(zlib.compress, strips)) if compressed else strips
    prefix, sizes = b"II" if order == "<" else b"MM", tuple(map(len, strips))
    header = prefix + struct.pack(order + "HI", 42, 8)
    tags = TiffImagePlugin.ImageFileDirectory_v2(header)
    tags.update({256: wide.shape[1], 257: len(wide), 258: (16,) * 3, 259: 8 if compressed else 1})
    tags.update({262: 2, 277: 3, 278: len(wide), 279: sizes, 284: 2})
    tags[273] = (0, sizes[0], sizes[0] + sizes[1])  # from the end of the tags
    path.write_bytes(header + tags.tobytes(8) + b"".join(strips))
    return path


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(("bits", "compressed"), [(16, False), (12, False), (16, True)])
def test_a_tiff_of_wide_planes(tmp_path, bits, order, compressed):
    path = write_planes(tmp_path / "a.tif", bits, order, compressed)
    np.testing.assert_array_equal(read_image(path, 3), picture())


def test_planes_whose_low_bytes_cannot_be_had_are_named(tmp_path):
    with pytest.raises(DataError, match="compressed planes"):
        read_image(write_planes(tmp_path / "a.tif", 12, compressed=True), 3)


def test_a_camera_s_name_for_heic(tmp_path):
    pillow_heif.from_pillow(picture()).save(tmp_path / "a.HIF")
    assert len(list(feeder().open(tmp_path))) == 1


@pytest.mark.parametrize("gain", [0, 257])
def test_black_and_full_16_bit_pictures_draw_no_warning(tmp_path, gain):
    cv2.imwrite(tmp_path / "a.png", np.asarray(picture(), np.uint16)[..., ::-1] * gain)
    warnings = []
    got = read_image(tmp_path / "a.png", 3, warnings)
    assert np.array_equal(got, np.asarray(picture()) * bool(gain)) and not warnings


def test_a_png_with_a_long_editing_history(tmp_path):
    texts = PngImagePlugin.PngInfo()
    texts.add_itxt("XML:com.adobe.xmp", "<rdf:li>xmp.did:0</rdf:li>" * 100_000, zip=True)
    picture().save(tmp_path / "a.png", pnginfo=texts)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png", 3), picture())


@pytest.mark.parametrize("name", ["a.heic", "renamed.jpg"])
def test_heic_is_read_with_its_extra_and_named_without(tmp_path, monkeypatch, name):
    pillow_heif.from_pillow(picture()).save(tmp_path / name, quality=-1, chroma=444)
    assert np.abs(np.asarray(read_image(tmp_path / name, 3), int) - picture()).mean() < 2
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.setattr(images, "_decoders", images._decoders.__wrapped__)
    with pytest.raises(DataError, match=r"it is HEIC.*eightfold\[heic\]"):
        read_image(tmp_path / name, 3)


def test_pictures_in_other_formats_are_counted(tmp_path):
    for name in ("a.jp2", "b.JP2", "c.dng", "notes.md"):
        (tmp_path / name).write_bytes(b"?")
    with pytest.raises(DataError, match=r"(?s)no usable image.*2 \.jp2, 1 \.dng"):
        feeder().open(tmp_path)
    picture().save(tmp_path / "d.png")
    (warning,) = feeder().open(tmp_path).warnings
    assert "(2 .jp2, 1 .dng)" in warning


def test_other_pictures_are_read_if_the_heic_library_cannot_be_loaded(tmp_path, monkeypatch):
    def unloadable():
        raise ImportError("libx265.so: cannot open shared object file")

    monkeypatch.setattr(pillow_heif, "register_heif_opener", unloadable)
    monkeypatch.setattr(images, "_decoders", images._decoders.__wrapped__)
    picture().save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_image(tmp_path / "a.png", 3), picture())
