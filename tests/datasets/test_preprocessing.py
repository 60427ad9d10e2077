import struct

import numpy as np
import pytest
from PIL import Image

from eightfold.datasets import DataError
from eightfold.datasets.images import read_image
from eightfold.datasets.inputs import InputSpec
from eightfold.datasets.preprocessing import Preprocessing
from eightfold.runtime.graph.encoding import Encoding
from support.pictures import picture


def load(
    path, shape=(1, 3, 20, 24), dtype="float32", mean=None, std=None, resize="stretch", **more
):
    spec = InputSpec("x", shape, np.dtype(dtype))
    channels = spec.size_of("C")
    return Preprocessing(
        spec, mean or (0,) * channels, std or (1,) * channels, resize, **more
    ).load(path)


@pytest.fixture
def png(tmp_path):
    picture().save(tmp_path / "a.png")
    return tmp_path / "a.png"


@pytest.mark.parametrize("size", [(256, 341), (500, 333), (97, 101), (224, 224), (1001, 257)])
def test_the_crop_that_older_files_mean_equals_the_reference_scorer(score, tmp_path, size):
    noise = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "a.jpg")
    got = load(
        tmp_path / "a.jpg",
        (1, 3, 224, 224),
        "float32",
        score.MEAN,
        score.STD,
        "crop",
        rounding="nearest",
    )
    np.testing.assert_array_equal(got, score.prepare(tmp_path / "a.jpg"), strict=True)


def test_bgr_swaps_the_means_with_their_channels(png):
    mean, std = (10, 20, 30), (2, 4, 8)
    wanted = ((np.asarray(picture(), np.float64) - mean) / std)[None, :, :, ::-1]
    np.testing.assert_array_equal(load(png, (1, 20, 24, 3), mean=mean, std=std, bgr=True), wanted)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "int32"])
def test_the_input_keeps_its_type(png, dtype):
    wanted = np.asarray(picture(), dtype).transpose(2, 0, 1)[None]
    np.testing.assert_array_equal(load(png, dtype=dtype), wanted, strict=True)


def test_an_integer_input_refuses_normalisation(png):
    with pytest.raises(DataError, match=r"uint8.*cannot hold"):
        load(png, dtype="uint8", mean=(127.5,) * 3, std=(127.5,) * 3)


@pytest.mark.parametrize("shape", [(1, 1, 20, 24), (1, 20, 24, 1), (None, 20, 24), (1, 20, 24)])
def test_grey_inputs_get_luminance(png, shape):
    got = load(png, shape)
    assert got.shape == (1, *shape[1:])
    np.testing.assert_allclose(got.squeeze(), np.asarray(picture()) @ [0.299, 0.587, 0.114], atol=1)


def test_letterbox_centres_the_picture_between_bars(png):
    got = load(png, (1, 30, 24, 3), resize="letterbox", pad_value=114)[0]
    np.testing.assert_array_equal(got[5:25], picture())
    assert (got[:5] == 114).all() and (got[25:] == 114).all()


@pytest.mark.parametrize(
    ("size", "shape", "wanted"),
    [
        ((100, 60), (None, 3, None, None), (1, 3, 64, 96)),
        ((1920, 1080), (1, 3, None, None), (1, 3, 544, 960)),
        ((200, 24), (1, 3, 48, None), (1, 3, 48, 384)),
    ],
)
def test_open_sizes_follow_the_image(tmp_path, size, shape, wanted):
    Image.new("RGB", size).save(tmp_path / "a.bmp")
    assert load(tmp_path / "a.bmp", shape).shape == wanted


@pytest.mark.parametrize("resize", ["crop", "letterbox"])
def test_a_sliver_is_resized_in_little_memory(tmp_path, resize):
    Image.new("RGB", (60000, 1), "white").save(tmp_path / "a.png")
    assert load(tmp_path / "a.png", (1, 3, 640, 640), resize=resize).max() == 255


def save_rotated(image, path):
    exif = Image.Exif()
    exif[0x0112] = 6  # viewers turn it a quarter clockwise
    options = {} if path.suffix == ".tif" else {"quality": 98, "lossless": True}
    options |= {"subsampling": 0} if path.suffix == ".jpg" else {}
    image.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, **options)


COLOUR_FORMS = {
    "palette.png": lambda image, path: image.quantize(256).save(path, transparency=bytes(256)),
    "alpha.png": lambda image, path: image.convert("RGBA").save(path),
    "cmyk.jpg": lambda image, path: image.convert("CMYK").save(path, quality=98),
    "upper.JPG": lambda image, path: image.save(path, quality=98, subsampling=0),
    "a.webp": lambda image, path: image.save(path, lossless=True),
    "png-inside.jpg": lambda image, path: image.save(path, "PNG"),
    "damaged-exif.png": lambda image, path: image.save(path, exif=b"Exif\0\0not a TIFF block"),
    "frames.gif": lambda image, path: image.save(path, save_all=True, append_images=[picture(1)]),
    **{f"rotated.{kind}": save_rotated for kind in ("jpg", "png", "tif", "webp", "avif")},
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", COLOUR_FORMS)
def test_every_form_of_a_picture_reads_alike(png, tmp_path, name):
    COLOUR_FORMS[name](picture(), tmp_path / name)
    assert np.abs(load(tmp_path / name) - load(png)).mean() < 3


@pytest.mark.parametrize(
    ("name", "dtype"), [("8.png", "u1"), ("16.png", "<u2"), ("16.tif", ">u2"), ("16.pgm", "<u2")]
)
def test_grey_files_are_scaled_not_clipped(tmp_path, name, dtype):
    grey = np.asarray(picture().convert("L"))
    full_scale = grey.astype(np.int64) * (np.iinfo(dtype).max // 255)
    Image.fromarray(full_scale.astype(dtype)).save(tmp_path / name)
    np.testing.assert_array_equal(load(tmp_path / name)[0], [grey] * 3)


@pytest.mark.parametrize(
    ("bits", "white_is_zero", "data"),
    [(12, False, b"\x00\x0f\xff"), (16, True, b"\xff\xff\x00\x00")],
)
def test_a_tiff_s_own_range_is_kept(tmp_path, bits, white_is_zero, data):
    tags = {256: 2, 257: 1, 258: bits, 262: int(not white_is_zero), 273: 8, 279: len(data)}
    index = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    start = struct.pack("<4sI4sH", b"II*\0", 12, data, len(tags))
    (tmp_path / "a.tif").write_bytes(start + index + bytes(4))
    assert np.asarray(read_image(tmp_path / "a.tif", 1)).tolist() == [[0, 255]]


@pytest.mark.parametrize("pixel", [np.float32(0.5), np.int32(-1), np.int32(70000)])
def test_pixels_of_unknown_range_are_refused(tmp_path, pixel):
    Image.fromarray(np.full((4, 4), pixel)).save(tmp_path / "a.tif")
    with pytest.raises(DataError, match="no known range"):
        load(tmp_path / "a.tif")


@pytest.mark.parametrize(
    "shape", [(1, 3, 20, 24), (1, 20, 24, 3), (3, 20, 24), (20, 24, 1), (None, 20, 24)]
)
@pytest.mark.parametrize(
    ("dtype", "encoding"), [("float16", None), ("int8", Encoding(1 / 64, -3, np.dtype("int8")))]
)
def test_a_fed_array_turns_back_into_its_picture(png, shape, dtype, encoding):
    spec = InputSpec("x", shape, np.dtype(dtype), encoding)
    channels = spec.size_of("C")
    steps = Preprocessing(spec, (125, 127, 129)[:channels], (64,) * channels, "stretch", bgr=True)
    wanted = np.asarray(picture().convert("RGB" if channels == 3 else "L").convert("RGB"))
    np.testing.assert_array_equal(steps.picture(steps.load(png)), wanted, strict=True)
