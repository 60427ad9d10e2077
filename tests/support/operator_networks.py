"""QDQ networks for the operators that lie between convolutions. See networks.py."""

import numpy as np


def conv_transpose(b, x, filters, kernel, group=1, **attributes):
    """With no rounding after it, and its weights laid out as the quantizer writes them."""
    codes = b.rng.integers(-128, 128, (filters, x.channels // group, *kernel))
    if group == 1:
        weights, bias = b.weights(x, codes.swapaxes(0, 1), axis=1)
    else:
        weights, bias = b.weights(x, codes)
        weights = b.node("Reshape", weights, np.array([group, -1, *codes.shape[1:]]))
        weights = b.node("Transpose", weights, perm=[0, 2, 1, *range(3, codes.ndim + 1)])
        weights = b.node("Reshape", weights, np.array([x.channels, -1, *kernel]))
    return b.node("ConvTranspose", x, weights, bias, group=group, **attributes)


def shuffle(b, x, groups, size):
    y = b.same("Reshape", x, np.array([0, groups, -1, *size]))
    y = b.same("Transpose", y, perm=[0, 2, 1, 3, 4])
    return b.same("Reshape", y, np.array([0, -1, *size]))


def decoder(b):
    """Tables, gates, shuffles and every way of growing an image, large enough to be streamed."""
    x = b.conv(b.input((2, 3, 75, 90)), 40, (3, 3), pads=[1] * 4)
    x = b.round(b.node("Mul", x, b.node("Sigmoid", x)), 0.01, 30, 40)
    gate = b.conv(b.round(b.node("GlobalMaxPool", x), x.scale, x.zero, 40), 40)
    gate = b.round(b.node("HardSigmoid", gate), 1 / 255, 0)
    x = shuffle(b, b.round(b.node("Mul", x, gate), 0.006, 30, 40), 4, (75, 90))
    x = b.conv(x, 48)
    slopes = b.rng.normal(0, 0.5, (48, 1, 1)).astype(np.float32)
    x = b.round(b.node("PRelu", x, slopes), 0.015, channels=48)
    small = b.same("Resize", x, "", np.float32([1, 1, 0.3, 0.7]), mode="linear")
    large = b.same("Resize", b.conv(x, 33), "", np.float32([1, 1, 2, 1.5]), mode="linear")
    large = b.same("Resize", large, "", np.float32([1, 1, 0.4, 1.2]))
    grown = conv_transpose(b, small, 20, (4, 3), strides=[2, 3], pads=[1, 0, 1, 2])
    grown = b.round(grown, 0.01, channels=20)
    scores = b.round(b.node("Softmax", b.conv(grown, 5), axis=1), 1 / 256, 0)
    grouped = conv_transpose(b, b.conv(x, 48), 48, (3, 3), group=48, strides=[2, 2])
    mask = conv_transpose(b, b.conv(x, 48), 1, (2, 2), strides=[2, 2])
    floats = b.node("Resize", b.sums(x, 21), "", np.float32([1, 1, 1.5, 1.1]), mode="linear")
    return [floats, large.codes, scores.codes, b.round(grouped, 0.01).codes, mask]
