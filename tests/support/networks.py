"""Small QDQ networks that between them reach every kernel and every way of scheduling one.

Each takes a QdqBuilder and returns its outputs.
"""

import numpy as np

from .operator_networks import decoder
from .token_kernels import encoder_block, image_norms, masked_text

PAD1, PAD2 = [1] * 4, [2] * 4


def residual_network(b):
    """A pixel prologue, a streamed stem and pool, Winograd, fused additions and a float head."""
    x = b.float_input(b.rng.normal(size=(1, 3, 150, 134)).astype(np.float32))
    x = b.node("Pad", x, np.array([0, 0, 3, 3, 0, 0, 2, 2]))
    x = b.node("Mul", x, np.float32([58, 57, 56]).reshape(3, 1, 1))
    x = b.round(b.node("Add", x, np.float32([124, 116, 104]).reshape(1, 3, 1, 1)), 1, 0, 3)
    stem = b.conv(x, 64, (7, 7), strides=[2, 2])
    pooled = b.same("MaxPool", stem, kernel_shape=[3, 3], strides=[2, 2], pads=PAD1)
    y = b.conv(b.conv(pooled, 35, (3, 3), pads=PAD1), 64, (3, 3), pads=PAD1)
    block = b.add(y, pooled)
    short = b.same("AveragePool", block, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
    y = b.add(b.conv(short, 80), b.conv(block, 80, (3, 3), strides=[2, 2], pads=PAD1))
    y = b.add(b.sums(y, 80, (3, 3), pads=PAD1), y)
    features = b.same("Flatten", b.round(b.node("GlobalAveragePool", y), 0.004, channels=80))
    weights = b.weights(features, b.rng.integers(-127, 128, (10, 80)))
    return [b.node("Gemm", features, *weights, transB=1), block.codes]


def inverted_bottlenecks(b):
    """Expand, depthwise and project, large enough to be streamed in strips."""
    x = b.conv(b.input((1, 3, 121, 130)), 24, (3, 3), strides=[2, 2], pads=[0, 0, 1, 1])
    outputs = []
    for width, kernel, stride in [(100, 3, 1), (144, 5, 1), (96, 3, 2), (250, 5, 2), (72, 5, 1)]:
        y = b.conv(x, width, zero=0)
        window = {"strides": [stride] * 2, "pads": [kernel // 2] * 4}
        codes = b.rng.integers(-64, 65, (width, 1, kernel, kernel))  # which keep the pair rule
        y = b.conv(b.conv(y, width, (kernel, kernel), group=width, codes=codes, **window), 24)
        x = b.add(x, y) if stride == 1 else y
        outputs.append(x.codes)
    return [*outputs, x]


def odd_chain(b):
    """Thirty layers with odd channel counts. Every layer is an output."""
    layers = [b.input((2, 5, 13, 11))]
    for filters in [7, 19, 33, 3, 65, 17, 1, 31, 49, 9, 81, 15, 21, 5, 67]:
        kernel = int(b.rng.choice([1, 3]))
        layers.append(b.conv(layers[-1], filters, (kernel, kernel), pads=[kernel // 2] * 4))
        layers.append(b.conv(layers[-1], filters, (3, 3), group=filters, pads=PAD1))
    return [layer.codes for layer in layers]


def odds_and_ends(b):
    """Groups, dilation, concatenation, broadcasting and rearrangement, on a batch."""
    x, gate = b.input((3, 12, 9, 10)), b.input((3, 12, 1, 1))
    grouped = b.conv(x, 18, (3, 2), group=3, dilations=[2, 3], pads=[2, 1, 2, 2])
    doubled = b.conv(b.add(gate, x), 24, (5, 5), group=12, pads=PAD2)
    y = b.round(b.node("Concat", grouped, x, doubled, axis=1), 0.025, channels=54)
    y = b.same("Pad", y, np.array([0, 0, 1, -1, 0, 0, 0, 2]))
    y = b.same("Transpose", y, perm=[0, 2, 3, 1])
    rows = b.same("Reshape", y, np.array([0, -1, 54]))
    weights, _ = b.weights(rows, b.rng.integers(-127, 128, (54, 7)), axis=1)
    return [b.node("MatMul", rows, weights), y, grouped]


def large_batch(b):
    """Too large for the cache, so each image takes several layers alone. Some tensors outlive
    those, and the layer with many weights takes the whole batch."""
    first = x = b.conv(b.input((9, 3, 32, 30)), 32, (3, 3), pads=PAD1)
    for _ in range(2):
        x = b.add(b.conv(b.conv(x, 32, (3, 3), group=32, pads=PAD1), 32), x)
    kept = b.conv(x, 32)
    x = b.add(b.conv(b.add(kept, x), 32), kept)
    x = b.add(b.conv(x, 32, (9, 9), pads=[4] * 4), first)
    x = b.add(b.conv(b.add(b.conv(x, 32), x), 32), x)
    return [b.add(x, kept), kept.codes]


def wide_margins(b):
    """A streamed chain in which the first and last of three threads read only padding."""
    x = b.same("Resize", b.input((1, 5, 64, 64)), "", np.float32([1, 1, 2, 1]))
    return [b.conv(x, 4, pads=[140, 0, 140, 0])]


def gated_blocks(b):
    """Hard-swish, SiLU and Mish as gates: streamed, on an image, and on pixels of any width."""
    x = b.gate(b.input((1, 3, 70, 61)), "Sigmoid")
    x = b.gate(b.conv(x, 72))
    x = b.gate(b.conv(x, 72, (3, 3), group=72, pads=PAD1), "Softplus", "Tanh")
    x = b.gate(b.conv(x, 12, strides=[5, 5]), "Sigmoid")
    return [x.codes, b.gate(b.conv(x, 270)).codes, b.gate(b.conv(x, 300), "Sigmoid").codes]


def mixed_widths(b):
    """Streamed layers, pools and moves, where every second tensor or so has 16 bits."""
    b.wide = 1
    x = b.input((1, 3, 67, 72))
    x = b.conv(b.conv(x, 24, (3, 3), strides=[2, 2], pads=PAD1), 24, (3, 3), group=24, pads=PAD1)
    x = b.conv(b.round(b.node("HardSwish", x), 0.012, 40, 24), 40, (3, 3), pads=PAD1)
    pooled = b.same("MaxPool", x, kernel_shape=[3, 3], strides=[3, 3], pads=PAD1)
    slopes = b.rng.normal(0, 0.5, (40, 1, 1)).astype(np.float32)
    y = b.same("Resize", b.same("PRelu", pooled, slopes), "", np.float32([1, 1, 2, 1]))
    y = b.same("Resize", y, "", np.float32([1, 1, 0.7, 1.5]), mode="linear")
    b.wide = 0.5
    excited = b.conv(b.round(b.node("GlobalAveragePool", y), 0.004, channels=40), 40)
    y = b.round(b.node("Mul", y, b.round(b.node("Sigmoid", excited), 1 / 256, 0)), 0.01, 99, 40)
    y = b.add(b.sums(y, 40), b.gate(y, "Sigmoid"))
    return [x.codes, y, *odds_and_ends(b)]


def volumes(b):
    """Convolutions and pools with three spatial axes."""
    x = b.conv(b.input((2, 3, 5, 12, 11)), 20, (3, 3, 3), pads=[1] * 6)
    x = b.add(x, b.conv(x, 20, (3, 3, 3), group=20, pads=[1] * 6))
    x = b.same("MaxPool", x, kernel_shape=[2, 2, 2], strides=[1, 2, 2])
    return [b.same("AveragePool", x, kernel_shape=[3, 2, 2], pads=[1, 0, 0] * 2), x.codes]


def random_wide_layer(b):
    b.wide = 0.7
    return random_layer(b)


def random_layer(b):
    """One window of random sizes, under each operator that has one."""
    depth, filters = (int(n) for n in b.rng.choice([1, 2, 3, 5, 16, 17, 40, 64, 70], 2))
    kernel, strides, dilations = b.rng.integers(1, [[6], [4], [3]], (3, 2))
    if b.rng.random() < 0.3:
        kernel, strides, dilations = np.array([[3, 3], [1, 1], [1, 1]])
    x = b.input((1, depth, *((kernel - 1) * dilations + b.rng.integers(1, 24, 2)).tolist()))
    window = {"strides": strides.tolist(), "dilations": dilations.tolist()}
    window["pads"] = b.rng.integers(0, 3, 4).tolist()
    kernel = kernel.tolist()
    pooled = b.same("MaxPool", x, kernel_shape=kernel, **window)
    return [
        b.add(b.conv(x, filters, kernel, **window), b.conv(pooled, filters)).codes,
        b.sums(x, filters, kernel, **window),
        b.conv(x, depth, kernel, group=depth, **window),
        b.same("AveragePool", x, kernel_shape=kernel, **window).codes,
    ]


NETWORKS = [residual_network, inverted_bottlenecks, odd_chain, odds_and_ends, decoder, wide_margins]
# With those that are not meant for every file format.
KERNEL_NETWORKS = [*NETWORKS, gated_blocks, mixed_widths, volumes]
KERNEL_NETWORKS += [encoder_block, image_norms, masked_text, large_batch]
