"""The operators between convolutions, on every ISA and against onnxruntime."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from onnx import helper

from eightfold.runtime import Session
from support.operator_checks import check_against_onnxruntime
from support.operator_networks import conv_transpose, shuffle
from support.qdq import QdqBuilder

seeds = st.integers(0, 2**16)
channel_counts = st.sampled_from([1, 2, 3, 4, 5, 16, 17, 24, 48, 70])


def split(b, x, count, *sizes, **attributes):
    names = [f"{x.name}.part{index}" for index in range(count)]
    b.nodes.append(
        helper.make_node("Split", [x.name, *map(b.constant, sizes)], names, **attributes)
    )
    return [b.round(name, x.scale, x.zero) for name in names]


@settings(max_examples=60)
@given(seeds, st.sampled_from([1, 2, 2]), channel_counts, channel_counts, st.integers(1, 3))
def test_conv_transpose(seed, rank, depth, filters, group):
    b = QdqBuilder(seed)
    kernel, strides, dilations = b.rng.integers(1, [[6], [5], [4]], (3, rank))
    size, pads = b.rng.integers(1, 9, rank), b.rng.integers(0, 4, (2, rank))
    extra = b.rng.integers(0, strides)
    whole = (size - 1) * strides + (kernel - 1) * dilations + 1 + extra
    assume((whole > pads.sum(0)).all())
    margins = [
        {"pads": pads.ravel().tolist()},
        {"auto_pad": str(b.rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))},
        {"output_shape": (whole - b.rng.integers(0, np.minimum(whole, strides - extra))).tolist()},
    ][seed % 3]
    window = {"strides": strides.tolist(), "dilations": dilations.tolist(), **margins}
    x = b.input((1 + seed % 2, depth * group, *size.tolist()))
    rounded, last = (
        conv_transpose(
            b, x, filters * group, kernel.tolist(), group, output_padding=extra.tolist(), **window
        )
        for _ in range(2)
    )
    clamped = b.round(b.node("Clip", rounded, np.float32(0), np.float32(0.8)), 0.01)
    check_against_onnxruntime(b, clamped, last)


def test_depthwise_conv_transpose_feeds_a_conv():
    b = QdqBuilder()
    x = b.input((1, 3, 9, 8))
    y = conv_transpose(b, x, 3, (4, 4), group=3, strides=[2, 2], pads=[1] * 4)
    y = b.round(y, 0.01, channels=3)
    check_against_onnxruntime(b, y, b.conv(y, 8, (3, 3), pads=[1] * 4), b.add(y, b.conv(y, 3)))


@pytest.mark.parametrize("group", [1, 4, 20])
def test_conv1d(group):
    b = QdqBuilder(group)
    x = b.input((2, 20, 37))
    window = {"group": group, "strides": [2], "dilations": [3], "pads": [4, 1]}
    check_against_onnxruntime(b, b.conv(x, 20, (5,), **window), b.sums(x, 40, (3,), **window))


@pytest.mark.parametrize("op_type", ["Mul", "Sub", "Add"])
@pytest.mark.parametrize("channels", [3, 16, 24, 40, 130])
def test_broadcasting(op_type, channels):
    b = QdqBuilder(channels)
    x, outputs = b.input((2, channels, 5, 7)), []
    others = [(2, channels, 5, 7), (2, channels, 1, 1), (channels, 1, 1), (2, 1, 5, 7), (7,), (1,)]
    for other in [b.input(shape, 0.013) for shape in [*others, (2, channels, 5, 1)]]:
        outputs += [b.round(b.node(op_type, *pair), 0.0231) for pair in [(x, other), (other, x)]]
    crossed = b.node(op_type, b.input((2, channels, 5, 1)), b.input((2, channels, 1, 7), 0.013))
    check_against_onnxruntime(b, *outputs, b.round(crossed, 0.0231))


def test_sub_fuses_into_a_conv_on_either_side():
    b = QdqBuilder()
    x = b.input((1, 20, 6, 6))
    pairs = [(x, b.conv(x, 20)), (b.conv(x, 20), x), (x, b.sums(x, 20)), (b.sums(x, 20), x)]
    check_against_onnxruntime(b, *(b.round(b.node("Sub", *pair), 0.0313) for pair in pairs))


@pytest.mark.parametrize(
    ("shape", "slopes"),
    [
        ((2, 19, 5, 6), (19, 1, 1)),
        ((2, 3, 5, 6), (1, 3, 1, 1)),
        ((2, 19, 5, 6), (19, 5, 6)),
        ((2, 5, 70), (70,)),
        ((3, 70), (70,)),
    ],
)
def test_prelu(shape, slopes):
    b = QdqBuilder()
    y = b.node("PRelu", b.input(shape), b.rng.normal(0, 0.7, slopes).astype(np.float32))
    check_against_onnxruntime(b, b.round(y, 0.0171))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((3, 40), -1), ((2, 5, 4, 6), 1), ((2, 3, 9, 9), -1), ((7,), 0), ((4, 3), 0)],
)
def test_softmax(shape, axis):
    b = QdqBuilder()
    y = b.round(b.node("Softmax", b.input(shape, 0.04), axis=axis), 1 / 256, 0)
    check_against_onnxruntime(b, y)


@pytest.mark.parametrize("keepdims", [0, 1])
@pytest.mark.parametrize("axes", [[2, 3], [-1], [1], [1, 2], [0], [3, 0, 2], None])
def test_reduce_mean(axes, keepdims):
    b = QdqBuilder()
    x = b.input((3, 19, 5, 7))
    y = b.node("ReduceMean", x, *[np.array(axes)] * bool(axes), keepdims=keepdims)
    check_against_onnxruntime(b, b.round(y, 0.00713))


@pytest.mark.parametrize("shape", [(2, 70, 5, 3), (1, 3, 9)])
def test_global_max_pool(shape):
    b = QdqBuilder()
    check_against_onnxruntime(b, b.same("GlobalMaxPool", b.input(shape)), differing=0)


@settings(max_examples=40)
@given(seeds, channel_counts)
def test_slice(seed, channels):
    b = QdqBuilder(seed)
    shape = np.array([2, channels, 6, 7])
    axes = b.rng.permutation(4)[: 1 + seed % 3]
    low, backwards = b.rng.integers(0, shape[axes]), b.rng.random(len(axes)) < 0.3
    starts = np.where(backwards, 2**62, low - shape[axes] * (seed % 2))
    ends = np.where(backwards, low - shape[axes] - 1, low + b.rng.integers(1, 80, len(axes)))
    steps = b.rng.integers(1, 4, len(axes)) * np.where(backwards, -1, 1)
    y = b.same("Slice", b.input(shape.tolist()), starts, ends, axes - 4 * (seed % 2), steps)
    check_against_onnxruntime(b, y, differing=0)


def test_split():
    b = QdqBuilder()
    x, y = b.input((2, 58, 4, 5)), b.input((2, 6, 7, 5))
    parts = split(b, x, 3, np.array([5, 36, 17]), axis=1) + split(b, y, 3, axis=-2, num_outputs=3)
    check_against_onnxruntime(b, *parts, differing=0)


@pytest.mark.parametrize(("channels", "groups"), [(116, 2), (24, 3), (240, 8), (4, 2)])
def test_a_channel_shuffle_is_one_step(channels, groups):
    b = QdqBuilder()
    y = shuffle(b, b.input((2, channels, 5, 6)), groups, (5, 6))
    check_against_onnxruntime(b, y, differing=0)
    kernels = [layer.kernel for layer in Session(b.model(y))._time_layers(b.feeds)]
    assert kernels == ["quantize", "select_channels", "dequantize"]


@pytest.mark.parametrize("channels", [1, 3, 4, 20])
@pytest.mark.parametrize("block", [2, 3])
def test_depth_and_space(channels, block):
    b = QdqBuilder()
    deep, wide = b.input((2, channels * block**2, 4, 5)), b.input((2, channels, 6, 12))
    outputs = [b.same("DepthToSpace", deep, blocksize=block, mode=mode) for mode in ("DCR", "CRD")]
    check_against_onnxruntime(b, *outputs, b.same("SpaceToDepth", wide, blocksize=block))


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad_after_and_before_a_move(mode):
    b = QdqBuilder()
    x = b.same("Transpose", b.input((1, 5, 6, 7)), perm=[0, 1, 3, 2])
    y = b.same("Pad", x, np.array([0, 0, 2, 1, 0, 0, 3, 2]), mode=mode)
    check_against_onnxruntime(b, b.same("Transpose", y, perm=[0, 2, 1, 3]), differing=0)


@pytest.mark.parametrize("leading", [(1, 9), (2, 9), (2, 3, 5)])
def test_matmul_on_tokens(leading):
    b = QdqBuilder()
    x = b.input((*leading, 24))
    first, _ = b.weights(x, b.rng.integers(-127, 128, (24, 40)), axis=1)
    hidden = b.round(b.node("Relu", b.node("MatMul", x, first)), 0.01, 0)
    second, _ = b.weights(hidden, b.rng.integers(-127, 128, (40, 24)), axis=1)
    check_against_onnxruntime(b, hidden, b.node("MatMul", hidden, second))
