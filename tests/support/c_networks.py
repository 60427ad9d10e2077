"""QDQ networks for the C export. Each takes a QdqBuilder and returns its outputs."""

import numpy as np

from .operator_networks import conv_transpose, shuffle

PAD1 = [1] * 4


def every_kernel(b):
    """One input, and every integer kernel at sizes that leave odd ends."""
    x = b.float_input(b.rng.normal(size=(2, 13, 11, 3)).astype(np.float32))
    x = b.node("Pad", b.node("Transpose", x, perm=[0, 3, 1, 2]), np.array([0, 0, 1, 0] * 2))
    x = b.node("Mul", x, np.float32([58, 57, 56]).reshape(3, 1, 1))
    x = b.round(b.node("Add", x, np.float32([124, 116, 104]).reshape(3, 1, 1)), 1, 0, 3)
    x = b.conv(b.conv(x, 15, (3, 3), pads=[0, 1, 0, 1]), 15, (3, 3), group=15, pads=PAD1)
    wide = b.conv(x, 15, (3, 2), group=15, dilations=[2, 3], strides=[2, 1], pads=[2, 4, 1, 0])
    x = b.add(b.sums(x, 15, (3, 3), group=3, pads=PAD1), b.add(x, b.conv(x, 15)))
    gate = b.conv(b.round(b.node("GlobalAveragePool", x), 0.004, channels=15), 15)
    gated = b.round(b.node("Mul", x, b.round(b.node("Sigmoid", gate), 1 / 256, 0)), 0.02)
    masked = b.round(b.node("Mul", b.conv(x, 1), b.add(gate, x)), 0.03)
    x = b.round(b.node("Concat", gated, masked, axis=1), 0.025, channels=30)
    slopes = b.rng.normal(0, 0.5, (30, 1, 1)).astype(np.float32)
    x = b.round(b.node("PRelu", shuffle(b, x, 2, (13, 11)), slopes), 0.015, channels=30)
    x = b.same("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=PAD1)
    x = b.same("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
    x = b.same("Resize", x, "", np.float32([1, 1, 1.8, 2]), mode="linear")
    x = b.round(conv_transpose(b, x, 5, (3, 3), strides=[2, 2]), 0.005, channels=5)
    scores = b.round(b.node("Softmax", x, axis=1), 1 / 256, 0)
    return [scores, wide, b.same("Pad", x, np.array([0, 1, 2, 0, 0, 0, 0, -3]))]


def extreme_scales(b):
    """Ratios far above and below 1, dead filters, and a bias at the end of int32."""
    x = b.input((1, 8, 5, 5), codes=b.rng.integers(126, 131, (1, 8, 5, 5)), zero=128)
    scales = [1e-30, 1e-10, 1e-3, 0.24, 0.25, 0.5, 3, 1e12]
    bias = [2**31 - 1, -(2**31), 0, 1, -1, 3, 0, 0]
    codes = b.rng.integers(-2, 3, (8, 8, 1, 1))
    tiny = b.input((1, 8, 5, 5), scale=1e-9)
    return [
        b.conv(x, 8, codes=codes, scale=scales, bias=bias),
        b.conv(x, 8, group=8, codes=codes[:, :1], scale=scales, bias=bias),
        b.round(b.node("Add", x, tiny), 1e-9),
        b.round(b.node("Sub", x, tiny), 1e3),
        b.round(b.node("Mul", x, b.same("Transpose", x, perm=[0, 1, 3, 2])), 1e-12),
    ]


def moves(b):
    """Rearrangements of other ranks, and outputs that are an input or each other."""
    x, line = b.input((1, 8, 6, 4)), b.input((2, 3, 17))
    weights, _ = b.weights(line, b.rng.integers(-127, 128, (17, 5)), axis=1)
    constant = b.node("DequantizeLinear", np.uint8([3, 200, 90, 7]), np.float32(0.01), np.uint8(99))
    flat = b.same("Flatten", x)
    return [
        b.same("DepthToSpace", x, blocksize=2, mode="CRD"),
        b.same("SpaceToDepth", x, blocksize=2),
        b.same("Slice", x, *np.array([[5, 1], [0, 7], [2, 1], [-2, 3]])),
        b.same("Pad", x, np.array([0, 0, 2, 1, 0, 0, 1, 2]), mode="reflect"),
        b.same("Resize", x, "", np.float32([1, 1, 2, 2.6])),
        b.round(b.node("Concat", x, b.conv(x, 8), axis=2), 0.02),
        b.round(b.node("ReduceMean", x, np.array([1, 3]), keepdims=0), 0.005),
        b.round(b.node("Add", x, constant), 0.03),
        b.round(b.node("Softmax", line), 1 / 256, 0),
        b.round(b.node("MatMul", line, weights), 0.02),
        b.conv(line, 9, (4,), strides=[2], pads=[2, 1]),
        b.same("Resize", line, "", np.float32([1, 1, 1.5]), mode="linear"),
        flat,
        b.same("Identity", flat),
        x,
    ]


def detector_head(b):
    """Float layers before the integer ones, and every float kernel after them."""

    def normal(*shape):
        return b.rng.normal(0, 0.3, shape).astype(np.float32)

    x = b.node("Div", b.float_input(normal(1, 4, 9, 8)), np.float32(0.3))
    x = b.node("Conv", x, normal(6, 2, 3, 3), normal(6), group=2, strides=[2, 1], pads=PAD1)
    x = b.conv(b.round(b.node("LeakyRelu", x, alpha=0.1), 0.02, channels=6), 12)
    rows = b.node("Reshape", b.node("Transpose", x, perm=[0, 2, 3, 1]), np.array([1, -1, 12]))
    centre, size, scores = (
        b.node("Slice", rows, *np.array([[start], [end], [2]]))
        for start, end in ((0, 2), (2, 4), (4, 12))
    )
    centre = b.node("Add", b.node("Sigmoid", centre), normal(40, 2))
    size = b.node("Mul", b.node("Exp", size), normal(1, 40, 1))
    boxes = b.node("Concat", b.node("Sub", centre, size), normal(1, 40, 1), size, axis=2)
    mask = b.node("Resize", b.node("Tanh", x), "", np.float32([1, 1, 2, 1.5]), mode="linear")
    lengths = b.node(
        "Sqrt", b.node("ReduceSum", b.node("Pow", rows, np.float32(2)), np.array([-1]))
    )
    pooled = b.node("Flatten", b.node("GlobalAveragePool", b.node("HardSwish", mask)))
    return [
        b.node("Clip", boxes, np.float32(-1), np.float32(2)),
        b.node("Softmax", scores, axis=1),
        b.node("LogSoftmax", b.node("MatMul", scores, normal(8, 3))),
        b.node("Pad", b.node("Resize", mask, "", np.float32([1, 1, 2, 2])), np.array([0, 1] * 4)),
        b.node("Log", lengths),
        b.node("Div", rows, b.node("ReduceL2", rows, np.array([1, 2]))),
        b.node("Gemm", pooled, normal(5, 12), normal(5), transB=1, alpha=2.0),
        b.node("Max", b.node("Neg", b.node("Abs", size)), b.node("HardSigmoid", centre), centre),
        b.node("ReduceMax", b.node("PRelu", boxes, normal(5)), np.array([1]), keepdims=0),
        b.node("Resize", b.sums(x, 3), "", np.float32([1, 1, 1.5, 2]), mode="linear"),
    ]


def swept_layer(b):
    """One random window, under each kernel that has code for several instruction sets.

    Counts lie below, at and above the widths of their blocks, and a window may see only padding.
    """
    rng, counts = b.rng, [1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 31, 32, 35]
    groups = int(rng.choice([1, 1, 1, 2, 3]))
    depth, filters = (groups * int(n) for n in rng.choice(counts, 2))
    kernel, strides, dilations = rng.integers(1, [[5], [4], [4]], (3, 2))
    pads = rng.integers(0, 4, 4)
    if rng.random() < 0.35:
        kernel, strides, pads = np.ones(2, int), rng.choice([1, 1, 1, 2], 2), pads // 3
    size = np.maximum((kernel - 1) * dilations - pads[:2] - pads[2:], 0) + rng.integers(1, 6, 2)
    zeros = rng.choice([0, 255, *rng.integers(1, 255, 3)], 2).tolist()
    x = b.input((int(rng.integers(1, 3)), depth, *size.tolist()), zero=zeros[0])
    window = {"strides": strides.tolist(), "dilations": dilations.tolist(), "pads": pads.tolist()}
    kernel = kernel.tolist()
    sums = b.sums(x, filters, kernel, groups, **window)
    if rng.random() < 0.2:
        y = sums
    elif rng.random() < 0.3:
        y = b.round(b.node("Clip", sums, np.float32(-0.5), np.float32(0.9)), 0.02)
    else:
        y = b.round(sums, 0.02, zeros[1])
    each = b.conv(x, depth, kernel, group=depth, **window)
    pooled = b.same("MaxPool", each, kernel_shape=[2, 2], pads=[1, 0, 0, 1])
    return [y, each, b.add(each, pooled)]


def every_shift(b):
    """Ratios from 2^-35 to 2^31, each with sums of the size that it keeps in range, and ties."""
    x = b.input((1, 67, 3, 3), scale=1, codes=b.rng.integers(127, 130, (1, 67, 3, 3)), zero=128)
    exponents = np.arange(-35, 32)
    ratios = np.ldexp(b.rng.choice([1, 1.5, 1.9999999], 67), exponents)
    bias = (b.rng.integers(-300, 300, 67) / 2 / ratios).clip(-(2**31) + 99, 2**31 - 99)
    codes = b.rng.integers(-1, 2, (67, 67, 1, 1)) * (b.rng.random((67, 67, 1, 1)) < 0.1)
    gentle = np.minimum(ratios, 0.24)
    return [
        b.round(b.sums(x, 67, codes=codes, scale=ratios, bias=bias), 1),
        b.round(b.sums(x, 67, codes=codes, scale=gentle, bias=bias), 1),
        b.round(b.sums(x, 67, group=67, codes=100, scale=ratios, bias=bias), 1, 0),
        b.round(b.sums(x, 67, group=67, codes=1, scale=ratios, bias=bias), 1, 255),
    ]
