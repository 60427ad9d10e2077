"""For each quantized operator, a seeded draw of its attributes, between two convolutions."""

import numpy as np
import onnx
from onnx import helper

from .float_networks import FloatBuilder

f32, ints = np.float32, np.array
DEPTH = 8


def pick(b, *choices):
    return choices[b.rng.integers(len(choices))]


def pair(b, low, high):
    return b.rng.integers(low, high + 1, 2).tolist()


def window(b, dilates=True):
    kernel = pair(b, 1, 3)
    own = {"kernel_shape": kernel, "strides": pair(b, 1, 3)}
    if b.rng.random() < 0.3:
        own["strides"] = np.minimum(own["strides"], kernel).tolist()
        return own | {"auto_pad": pick(b, "SAME_UPPER", "SAME_LOWER", "VALID")}
    own["pads"] = [int(b.rng.integers(size)) for size in kernel * 2]
    return own | pick(b, {}, {"dilations": [1, 1]}, {"dilations": pair(b, 1, 1 + dilates)})


def conv(b, x):
    own, group = window(b), pick(b, 1, 2, DEPTH)
    shape = (pick(b, 8, 16), DEPTH // group, *own["kernel_shape"])
    weights = b.normal(*shape, spread=np.prod(shape[1:]) ** -0.5)
    return b.node("Conv", x, weights, b.normal(shape[0], spread=0.3), group=group, **own)


def conv_transpose(b, x):
    own, group = window(b), pick(b, 1, 1, 2, DEPTH)
    if "pads" in own:
        own["output_padding"] = [int(b.rng.integers(stride)) for stride in own["strides"]]
    weights = b.normal(DEPTH, 8 // group, *own["kernel_shape"], spread=0.4)
    return b.node("ConvTranspose", x, weights, b.normal(8, spread=0.3), group=group, **own)


def pool(op_type):
    def draw(b, x):
        own = window(b, dilates=b.rng.random() < 0.3)
        own |= {"ceil_mode": pick(b, 0, 1)} if "pads" in own else {}
        own |= {"count_include_pad": pick(b, 0, 1)} if op_type == "AveragePool" else {}
        return b.node(op_type, x, **own)

    return draw


def gemm(b, x):
    transposed = pick(b, 0, 1)
    own = {"transB": transposed, "alpha": pick(b, 1.0, 0.5), "beta": pick(b, 1.0, 2.0)}
    weights, rows = b.normal(DEPTH, 4, spread=0.4), b.reshape(x, -1, DEPTH)
    y = b.node("Gemm", rows, weights.T if transposed else weights, b.normal(4), **own)
    return b.reshape(y, 1, 4, -1, 1)


def resize(b, x):
    mode = pick(b, "nearest", "linear")
    places = pick(b, "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
    own = {"mode": mode, "coordinate_transformation_mode": places}
    if mode == "nearest":
        own["nearest_mode"] = pick(b, "floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    by_scales = ["", f32([1, 1, pick(b, 0.5, 2, 3), pick(b, 1, 2)])]
    by_sizes = ["", "", ints([1, DEPTH, *pair(b, 4, 20)])]
    return b.node("Resize", x, *pick(b, by_scales, by_sizes), **own)


def pad(b, x):
    mode, sides = pick(b, "constant", "constant", "reflect", "edge"), b.rng.integers(0, 3, 4)
    fill = [f32(pick(b, 0, 0.5))] if mode == "constant" else []
    return b.node("Pad", x, ints([0, 0, *sides[:2], 0, 0, *sides[2:]]), *fill, mode=mode)


def sliced(b, x):
    start, end, step = pick(b, (1, 7, 1), (0, 99, 2), (-2, 0, -1), (-1, -99, -3))
    return b.node("Slice", x, *(ints([n]) for n in (start, end, pick(b, 1, 2, -1), step)))


def split(b, x):
    names, axis = [f"{x}.first", f"{x}.second"], pick(b, 1, 2, -1)
    b.nodes.append(helper.make_node("Split", [x], names, axis=axis, num_outputs=2))
    return b.node("Concat", *names[::-1], axis=axis)


def arithmetic(op_type):
    def draw(b, x):
        other = b.layer(x, DEPTH, DEPTH)
        pooled = b.node("GlobalAveragePool", other)
        operands = [x, pick(b, other, pooled, f32(1.5), b.normal(DEPTH, 1, 1))]
        return b.node(op_type, *operands[:: pick(b, 1, -1)])

    return draw


def function(op_type, **choices):
    return lambda b, x: b.node(op_type, x, **{k: pick(b, *own) for k, own in choices.items()})


def norm(op_type, size, count=2, **choices):
    def draw(b, x):
        gain, shift = 1 + b.normal(size, spread=0.2), b.normal(size, spread=0.2)
        own = {key: pick(b, *values) for key, values in choices.items()}
        return b.node(op_type, x, *[gain, shift][:count], epsilon=pick(b, 1e-5, 1e-2), **own)

    return draw


def squeezed(b, x):
    axis = ints([pick(b, 0, 1, 2, -1)])
    return b.node("Squeeze", b.node("Abs", b.node("Unsqueeze", x, axis)), axis)


HEIGHT, WIDTH = 11, 10
PLAIN = "Abs Erf GlobalAveragePool GlobalMaxPool HardSwish Mish Neg Relu Sigmoid Softplus Tanh"
DRAWS = {
    **{name: function(name) for name in PLAIN.split()},
    **{name: arithmetic(name) for name in ("Add", "Sub", "Mul")},
    **{name: pool(name) for name in ("AveragePool", "MaxPool")},
    **dict.fromkeys(("Squeeze", "Unsqueeze"), squeezed),
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "Gemm": gemm,
    "MatMul": lambda b, x: b.node("MatMul", x, b.normal(WIDTH, pick(b, 1, 7), spread=0.3)),
    "Resize": resize,
    "Pad": pad,
    "Slice": sliced,
    "Split": split,
    "Concat": lambda b, x: b.node("Concat", x, b.layer(x, DEPTH, DEPTH), axis=pick(b, 1, 2, -1)),
    "Reshape": lambda b, x: b.reshape(x, *pick(b, (0, 4, -1, 5), (1, 0, WIDTH, -1))),
    "Flatten": lambda b, x: b.reshape(b.node("Flatten", x, axis=pick(b, 0, 1, 3)), 1, 4, -1, 2),
    "Transpose": function("Transpose", perm=([0, 1, 3, 2], [0, 2, 3, 1], [0, 3, 1, 2])),
    "DepthToSpace": function("DepthToSpace", blocksize=[2], mode=("DCR", "CRD")),
    "SpaceToDepth": lambda b, x: b.node(
        "SpaceToDepth", b.node("Pad", x, ints([0, 0, 1, 0, 0, 0, 0, 0])), blocksize=2
    ),
    "ReduceMean": lambda b, x: b.node("ReduceMean", x, ints(pick(b, [1], [2], [-1], [3, 2]))),
    "PRelu": lambda b, x: b.node("PRelu", x, b.normal(*pick(b, [1], [DEPTH, 1, 1]), spread=0.5)),
    "Clip": lambda b, x: b.node("Clip", x, f32(pick(b, 0, -1, 0.2)), f32(pick(b, 1, 6, np.inf))),
    "Elu": function("Elu", alpha=(1.0, 0.3)),
    "Gelu": function("Gelu", approximate=("none", "tanh")),
    "HardSigmoid": function("HardSigmoid", alpha=(0.2, 1 / 6), beta=(0.5, 0.3)),
    "LeakyRelu": function("LeakyRelu", alpha=(0.01, 0.3, 1.5, -0.2)),
    "Swish": function("Swish", alpha=(1.0, 1.7)),
    "LayerNormalization": norm("LayerNormalization", WIDTH),
    "RMSNormalization": norm("RMSNormalization", WIDTH, count=1),
    "InstanceNormalization": norm("InstanceNormalization", DEPTH),
    "GroupNormalization": norm("GroupNormalization", DEPTH, num_groups=(1, 2, 4)),
}
_OPSETS = {"Swish": 24, "RMSNormalization": 23}


def sandwich(op_type, seed):
    """The builder and the output."""
    b = FloatBuilder(seed, opset=_OPSETS.get(op_type, 21))
    then = None if seed % 2 else "Relu"  # OpenVINO's kernels differ with the zero point
    y = DRAWS[op_type](b, b.layer(b.image(size=(HEIGHT, WIDTH)), 3, DEPTH, 3, then=then))
    (output,) = onnx.shape_inference.infer_shapes(b.proto(y), data_prop=True).graph.output
    return b, b.layer(y, output.type.tensor_type.shape.dim[1].dim_value, 4)
