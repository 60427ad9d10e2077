"""Operators with seeded attributes, as functions from a builder and a 1x8x8x8 map to results."""

import numpy as np

from .float_networks import FloatBuilder

f32 = np.float32


def _pick(b, *choices):
    return choices[b.rng.integers(len(choices))]


def _pairs(b, low, high, count=2):
    return b.rng.integers(low, high + 1, count).tolist()


def functions(b, x):
    for name in ("Elu", "Gelu", "HardSwish", "HardSigmoid", "Mish", "Softplus", "Sigmoid", "Tanh"):
        yield b.node(name, x)
    yield from (b.activate(x, name) for name in ("SiLU", "Abs", "Neg", "Erf"))
    yield b.node("Gelu", x, approximate="tanh")
    yield b.node("Elu", x, alpha=b.rng.uniform(0.2, 0.9))
    yield b.node("LeakyRelu", x, alpha=b.rng.uniform(0.01, 0.5))
    yield b.node("PRelu", x, b.normal(8, 1, 1, spread=0.3))
    for low, high in ((0, np.inf), (-np.inf, 1), (-1, 1), (0, 6), (0.5, 2)):
        yield b.node("Clip", x, f32(low), f32(high))
    yield b.node("Clip", b.layer(x, 8, 8), f32(0), f32(np.inf))


def windows(b, x):
    for group in (1, 1, 2, 8, 8):
        kernel = _pairs(b, 1, 3)
        window = {"strides": _pairs(b, 1, 3), "pads": _pairs(b, 0, 2, 4), "group": group}
        weights = b.normal(8, 8 // group, *kernel, spread=0.3)
        y = b.node("Conv", x, weights, b.normal(8), dilations=_pairs(b, 1, 2), **window)
        yield b.activate(y, _pick(b, "Relu", None))
    yield b.layer(x, 8, 8, 5, stride=4)
    for kernel in (2, 3, 4):
        window = {"strides": [2, 2], "pads": _pairs(b, 0, 1, 4)}
        y = b.node("ConvTranspose", x, b.normal(8, 8, kernel, kernel, spread=0.3), **window)
        yield b.activate(y, "Relu" if kernel % 2 else None)
    for kind in ("MaxPool", "AveragePool") * 3:
        window = {"kernel_shape": _pairs(b, 2, 3), "strides": _pairs(b, 1, 3)}
        window |= {"count_include_pad": _pick(b, 0, 1)} if kind == "AveragePool" else {}
        yield b.node(kind, x, pads=_pairs(b, 0, 1, 4), ceil_mode=_pick(b, 0, 1), **window)
    yield from (b.node(kind, x) for kind in ("GlobalAveragePool", "GlobalMaxPool"))


def moves(b, x):
    yield b.node("Concat", *(b.layer(x, 8, 8) for _ in range(12)), axis=_pick(b, 2, 3))
    for mode in ("constant", "reflect", "edge", "wrap"):
        pads = [0, 0, *_pairs(b, 0, 2), 0, 0, *_pairs(b, 1, 2)]
        yield b.node("Pad", x, np.array(pads), mode=mode)
    steps = np.array(_pairs(b, 1, 3))
    yield b.node("Slice", x, np.array(_pairs(b, 0, 2)), np.array([8, 7]), np.array([2, 3]), steps)
    for mode in ("DCR", "CRD"):
        yield b.node("DepthToSpace", b.layer(x, 8, 32), blocksize=2, mode=mode)
    yield b.node("SpaceToDepth", b.layer(x, 8, 2), blocksize=2)
    for mode in ("nearest", "linear"):
        yield b.node("Resize", x, "", np.array([1, 1, 2, 2], f32), mode=mode)
    blocks = b.reshape(b.layer(x, 8, 32), 1, 8, 2, 2, 8, 8)
    yield b.reshape(b.node("Transpose", blocks, perm=[0, 1, 4, 2, 5, 3]), 1, 8, 16, 16)
    y = b.layer(x, 8, 8)
    yield from (b.node(kind, x, y) for kind in ("Add", "Sub", "Mul"))
    yield b.excite(x, 8, "Relu", "Sigmoid")
    rows = b.dense(b.node("Flatten", x), 512, 32)
    yield b.reshape(b.dense(b.node("Relu", rows), 32, 32), 1, 8, 2, 2)


def rare(b, x):
    """Those that the NPU lacks, or that are not quantized."""
    yield b.node("Tile", x, np.array([1, 1, *_pairs(b, 2, 13)]))
    yield b.node("Expand", b.node("GlobalAveragePool", x), np.array([1, 8, 3, 5]))
    for mode, sampling in (("nearest", "asymmetric"), ("linear", "align_corners")):
        sizes = np.array([1, 8, *_pairs(b, 3, 13)])
        yield b.node("Resize", x, "", "", sizes, mode=mode, coordinate_transformation_mode=sampling)
    for kind in ("ReduceMin", "ReduceMax", "ReduceMean", "ReduceSum"):
        yield b.node(kind, x, np.array(_pick(b, [2], [3], [2, 3])))
    above = b.node("Add", b.node("Abs", x), f32(0.5))
    yield from (b.node("Pow", above, f32(power)) for power in (2, -1, 0.5, 1.5))
    yield b.node("Softmax", x, axis=_pick(b, 1, 2, 3))
    yield b.node("Pad", x, np.array([0, 0, 1, 2, 0, 0, 2, 1]), f32(0.7))
    yield b.node("Mul", x, b.node("Cast", b.node("Greater", x, f32(0)), to=1))
    yield b.node("Where", b.node("Less", x, f32(0)), f32(0), x)
    yield b.node("Max", x, b.layer(x, 8, 8))
    yield b.node("MatMul", x, b.layer(x, 8, 8))
    five = b.reshape(x, 1, 8, 2, 4, 8)
    yield b.reshape(b.node("Mul", five, b.node("ReduceMean", five, np.array([4]))), 1, 8, 8, 8)
    cut = b.node("Slice", five, np.array([3]), np.array([-9]), np.array([3]), np.array([-2]))
    yield b.reshape(cut, 1, 8, 4, 8)


def swept(family, seed=0):
    """A builder, and a model with one output for each of the family's results."""
    b = FloatBuilder(seed, opset=20)
    x = b.layer(b.image(size=(8, 8)), 3, 8, 3)
    return b, b.model(*(b.layer(y, 8, 4) for y in list(family(b, x))))
