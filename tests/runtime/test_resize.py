"""Resize, and sizes that a graph computes from shapes."""

import numpy as np
import pytest

from eightfold.runtime import ModelError, Session
from support.operator_checks import check_against_onnxruntime
from support.qdq import QdqBuilder

COORDINATES = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "asymmetric",
    "align_corners",
]
OPERANDS = [
    [np.float32([1, 1, 2, 2])],
    [np.float32([1, 1, 1.7, 0.6])],
    [np.float32([1, 1, 1, 1])],
    ["", np.array([2, 19, 1, 23])],
    ["", np.array([2, 19, 33, 4])],
]


def resized(b, x, *operands, **attributes):
    """On a grid of its own, where the blends of two codes are not ties."""
    return b.round(b.node("Resize", x, "", *operands, **attributes), x.scale * 1.0137)


@pytest.mark.parametrize("coordinates", COORDINATES)
def test_linear(coordinates):
    b = QdqBuilder()
    x, mode = b.input((2, 19, 7, 10)), {"coordinate_transformation_mode": coordinates}
    check_against_onnxruntime(b, *(resized(b, x, *o, mode="linear", **mode) for o in OPERANDS))


@pytest.mark.parametrize("nearest", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
@pytest.mark.parametrize("coordinates", [*COORDINATES, "tf_half_pixel_for_nn"])
def test_nearest(coordinates, nearest):
    b = QdqBuilder()
    x = b.input((2, 19, 7, 10))
    modes = {"coordinate_transformation_mode": coordinates, "nearest_mode": nearest}
    outputs = [b.same("Resize", x, "", *operands, **modes) for operands in OPERANDS]
    check_against_onnxruntime(b, *outputs, differing=0)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("shape", "scales"),
    [
        ((1, 3, 1, 1), [1, 1, 9, 9]),
        ((2, 5, 6, 3), [1, 2, 3, 1]),
        ((2, 5, 9), [1, 1, 2.5]),
        ((4, 6), [2, 1.5]),
        ((1, 3, 2, 4, 5), [1, 1, 1, 2, 2]),
    ],
)
def test_other_axes(shape, scales, mode):
    b = QdqBuilder()
    check_against_onnxruntime(b, resized(b, b.input(shape), np.float32(scales), mode=mode))


@pytest.mark.parametrize("policy", ["stretch", "not_larger", "not_smaller"])
def test_named_axes_and_aspect(policy):
    b = QdqBuilder()
    options = {"mode": "linear", "axes": [3, 2], "keep_aspect_ratio_policy": policy}
    y = resized(b, b.input((1, 5, 7, 10)), "", np.array([17, 15]), **options)
    check_against_onnxruntime(b, y)


@pytest.mark.parametrize("channels", [1, 2, 21])
@pytest.mark.parametrize("channels_last", [False, True])
def test_a_last_resize_writes_floats_itself(channels, channels_last):
    b = QdqBuilder()
    x, outputs = b.input((2, 8, 7, 10)), []
    for y in (b.conv(x, channels), b.node("Relu", b.sums(x, channels))):
        y = b.node("Resize", y, "", np.float32([1, 1, 1, 1]), mode="linear")
        y = b.node("Resize", y, "", "", np.array([2, channels, 30, 37]), mode="linear")
        outputs.append(b.node("Transpose", y, perm=[0, 2, 3, 1]) if channels_last else y)
    check_against_onnxruntime(b, *outputs)


def test_open_sizes_with_channels_last():
    b = QdqBuilder()
    x, sizes = b.input((1, 5, 6, 3), declared=[1, "h", "w", 3]), np.array([1, 9, 11, 3])
    last = b.node("Resize", x, "", "", sizes, mode="linear")
    check_against_onnxruntime(
        b, resized(b, x, "", sizes, mode="linear"), last, float_ops=["Resize"]
    )


def test_what_has_no_kernel_stays_in_float():
    b = QdqBuilder()
    cubic = resized(b, b.input((1, 3, 5, 5)), np.float32([1, 1, 2, 2]), mode="cubic")
    solid = resized(b, b.input((1, 3, 4, 4, 4)), np.float32([1, 1, 2, 2, 2]), mode="linear")
    check_against_onnxruntime(b, cubic, solid, float_ops=["Resize", "Resize"])


def sized_by_shapes(b, size):
    """As PyTorch exports interpolate(size=skip.shape[2:]), a shuffle and chunk."""
    skip = b.conv(b.input((1, 3, *size), declared=["n", 3, "h", "w"]), 8)
    low = b.conv(skip, 8, (3, 3), strides=[2, 2])
    spatial = b.node("Slice", b.node("Shape", skip), np.array([2]), np.array([4]))
    sizes = b.node("Concat", b.node("Shape", low, end=2), spatial, axis=0)
    y = b.add(resized(b, low, "", sizes, mode="linear"), b.same("Resize", low, "", "", sizes))
    y = b.same("Reshape", y, b.node("Concat", np.array([0, 2, 4]), spatial, axis=0))
    y = b.same("Reshape", b.same("Transpose", y, perm=[0, 2, 1, 3, 4]), sizes)
    half = b.node("Div", b.node("Gather", b.node("Shape", "x0"), np.array([3])), np.array([2]))
    return b.same("Slice", y, np.array([0]), half, np.array([3]))


def test_sizes_computed_from_shapes_stay_in_one_call():
    b = QdqBuilder()
    y = sized_by_shapes(b, (9, 12))
    check_against_onnxruntime(b, y)
    session = Session(b.model(y.codes))
    assert len(session._stages) == 1
    for height, width in [(9, 12), (14, 7)]:
        (codes,) = session.run({"x0": np.ones((1, 3, height, width), np.float32)}).values()
        assert codes.shape == (1, 8, height, width // 2)


def test_an_empty_output_is_refused_by_name():
    b = QdqBuilder()
    y = b.same("Resize", b.input((1, 3, 4, 4)), "", np.float32([1, 1, 0.1, 1]))
    with pytest.raises(ModelError, match=r"Resize\d+.*would have the shape"):
        Session(b.model(y)).run(b.feeds)
