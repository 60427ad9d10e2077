"""The C library's example prepares a picture as Python does."""

import ctypes
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p

import numpy as np
import pytest
from PIL import Image

from eightfold.datasets.inputs import InputSpec
from eightfold.datasets.preprocessing import Preprocessing, usual_fraction
from eightfold.datasets.resizing import INTERPOLATIONS, RESIZE_METHODS
from support.c_builds import output_of
from support.commands import EXAMPLES

NATIVE = EXAMPLES.parent / "runtime" / "native"
E8_FLOAT32 = 1


def struct(**fields):
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


Picture = struct(width=c_int, height=c_int, channels=c_int, pixels=c_void_p)
Tensor = struct(
    name=c_char_p,
    type=c_int,
    rank=c_int,
    shape=POINTER(c_int64),
    bytes=c_size_t,
    scale=c_float,
    zero_point=c_int,
)
Steps = struct(
    layout=c_char_p,
    height=c_int,
    width=c_int,
    channels=c_int,
    mean=c_float * 3,
    std=c_float * 3,
    low=c_float,
    high=c_float,
    bgr=c_int,
    resize=c_char_p,
    interpolation=c_char_p,
    crop_fraction=c_float,
    pad_value=c_int,
)


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    library = tmp_path_factory.mktemp("example") / "picture.so"
    source = NATIVE / "example" / "picture.c"
    output_of(
        "cc", "-O1", "-shared", "-fPIC", "-I", NATIVE / "include", source, "-o", library, "-lm"
    )
    return ctypes.CDLL(str(library))


def prepared_in_c(example, path, steps):
    picture, spec = Picture(), steps.input
    assert not example.read_picture(bytes(path), 3, byref(picture))
    stored = Steps(
        *(spec.layout.encode(), *map(spec.size_of, "HWC"), steps.mean, steps.std, 0, 255),
        *(steps.bgr, steps.resize.encode(), steps.interpolation.encode()),
        *(usual_fraction(steps.resize), steps.pad_value),
    )
    tensor, values = Tensor(type=E8_FLOAT32, rank=4), np.empty(spec.shape, np.float32)
    assert not example.fill_input(*map(byref, (picture, stored, tensor)), values.ctypes)
    return values


@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
@pytest.mark.parametrize("resize", RESIZE_METHODS)
def test_pixels_differ_only_by_a_rounding_in_each_pass(example, resize, interpolation, tmp_path):
    """Pillow's releases order the passes differently, so a cubic must not overshoot 0 or 255."""
    random, path = np.random.default_rng(0), tmp_path / "noise.ppm"
    for shape, bgr in ((1, 3, 32, 32), False), ((1, 24, 40, 3), True):
        spec = InputSpec("x", shape, np.dtype(np.float32))
        steps = Preprocessing(spec, (10, 20, 30), (2, 4, 8), resize, bgr, 114, interpolation)
        for height, width in random.integers(12, 130, (12, 2)):
            Image.fromarray(random.integers(48, 208, (height, width, 3), np.uint8)).save(path)
            ours, theirs = map(
                steps.picture, (prepared_in_c(example, path, steps), steps.load(path))
            )
            np.testing.assert_allclose(
                ours * 1.0, theirs, atol=2, err_msg=f"{width}x{height} {shape}"
            )
