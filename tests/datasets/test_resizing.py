import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from eightfold.datasets.resizing import (
    RESIZE_METHODS,
    ROUNDINGS,
    opencv_cubic,
    opencv_linear,
    opencv_nearest,
    place,
)

SIDES = st.integers(1, 300)


def noise(width, height, *channels):
    return np.random.default_rng(0).integers(0, 256, (height, width, *channels), np.uint8)


@given(SIDES, SIDES, SIDES, SIDES, st.sampled_from([(), (3,)]))
def test_opencv_interpolation_equals_opencv(width, height, new_width, new_height, channels):
    pixels, size = noise(width, height, *channels), (new_width, new_height)
    np.testing.assert_array_equal(
        opencv_linear(pixels, size), cv2.resize(pixels, size), strict=True
    )
    nearest = cv2.resize(pixels, size, interpolation=cv2.INTER_NEAREST)
    np.testing.assert_array_equal(opencv_nearest(pixels, size), nearest, strict=True)
    cubic = cv2.resize(pixels, size, interpolation=cv2.INTER_CUBIC)
    np.testing.assert_allclose(opencv_cubic(pixels, size), cubic.astype(int), atol=1, rtol=0)


@pytest.mark.parametrize(
    ("resize", "canvas", "fraction", "size", "at"),
    [
        ("crop", (224, 224), 0.875, (382, 256), (-79, -16)),  # 382.6 is cut down
        ("crop", (224, 224), 0.95, (351, 235), (-64, -6)),  # 63.5 and 5.5 go to the even
        ("letterbox", (416, 416), 1, (416, 278), (0, 69)),
        ("letterbox", (640, 640), 1, (640, 428), (0, 106)),
        ("letterbox", (320, 321), 1, (320, 214), (0, 53)),
        ("letterbox", (224, 224), 1, (224, 150), (0, 37)),  # 149.9, which Ultralytics rounds
        ("letterbox-corner", (224, 224), 1, (224, 149), (0, 0)),  # and YOLOX cuts down
    ],
)
def test_whole_pixels_are_those_of_each_method_s_home(resize, canvas, fraction, size, at):
    placement = place((526, 352), canvas, resize, fraction, "usual")
    assert (placement.size, placement.at) == (size, at)


@pytest.mark.parametrize("resize", RESIZE_METHODS)
@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("fraction", [0.8, 1])
def test_the_map_says_where_a_spot_lands(resize, rounding, fraction):
    image = Image.new("L", (301, 170))
    image.paste(255, (140, 60, 180, 90))
    placement = place(image.size, (96, 96), resize, fraction, rounding)
    pixels = np.asarray(placement.apply(image, "bilinear", 0), float)
    centre = [np.average(np.arange(96) + 0.5, weights=pixels.sum(axis)) for axis in (0, 1)]
    wanted = np.multiply((160, 75), placement.scale) + placement.offset
    np.testing.assert_allclose(centre, wanted, atol=0.05)
