"""Seeded random CNN-like graphs, for checking that a pass or a format keeps what they compute."""

import numpy as np
import onnx_ir as ir

from eightfold.quant.formats.common.inference import infer_outputs
from eightfold.runtime.graph.building import Builder, empty_model

ACTIVATIONS = ("Relu", "Sigmoid", "Tanh", "HardSwish", "HardSigmoid", "LeakyRelu", "Elu", "Abs")


def random_graph(seed, steps=10):
    """A float model with one NCHW input `x`, static shapes and one or two outputs."""
    return _Grower(np.random.default_rng(seed)).grow(steps)


class _Grower:
    """Each step takes an NCHW value and returns one, or None if it does not suit that shape."""

    def __init__(self, rng):
        self.rng = rng
        self.model = empty_model("random")
        self.builder = Builder(self.model.graph, reserved=["x"])
        self.values = []

    def grow(self, steps):
        shape = [
            self.pick(1, 1, 2),
            self.pick(1, 3, 4, 8),
            self.between(7, 14),
            self.between(7, 14),
        ]
        x = ir.val("x", ir.DataType.FLOAT, shape)
        self.model.graph.inputs.append(x)
        self.values.append(x)
        kinds = [self.conv] * 4 + [self.activation] * 2 + [self.affine, self.combine] * 2
        kinds += [self.conv_transpose, self.pool, self.pad, self.resize, self.concat, self.split]
        kinds += [self.crop, self.shuffle, self.excite, self.channels_last, self.batch_norm]
        while len(self.values) <= steps:
            if (y := self.pick(*kinds)(self.values[-1])) is not None:
                self.values.append(y)
        outputs = [self.pick(self.classify, self.activation)(self.values[-1])]
        if self.chance():
            outputs.append(self.pick(*self.values[1:]))
        self.model.graph.outputs.extend(outputs)
        return self.model

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def chance(self):
        return self.pick(True, False)

    def floats(self, *shape, spread=1.0, centre=0.0):
        return self.builder.constant(self.rng.normal(centre, spread, shape), dtype=np.float32)

    def ints(self, *items):
        return self.builder.constant(items, dtype=np.int64)

    def node(self, op_type, *inputs, **attributes):
        node = self.builder.node(op_type, inputs, **attributes)
        infer_outputs(node)
        return node

    def op(self, op_type, *inputs, **attributes):
        return self.node(op_type, *inputs, **attributes).outputs[0]

    def conv(self, x):
        channels = x.shape[1]
        groups = self.pick(1, 1, channels, 2 - channels % 2)
        outputs, dilation = groups * self.between(1, max(2, 8 // groups)), self.pick(1, 1, 2)
        kernel, pads = [self.pick(1, 2, 3, 3) for _ in "hw"], [self.between(0, 1) for _ in "tlbr"]
        if (max(kernel) - 1) * dilation >= min(x.shape[2:]):
            return None
        spread = (channels // groups * np.prod(kernel)) ** -0.5
        weights = self.floats(outputs, channels // groups, *kernel, spread=spread)
        bias = [self.floats(outputs)] if self.chance() else []
        padding = {"pads": pads}
        if dilation == 1 and min(kernel) > 1 and self.chance():
            padding = {"auto_pad": self.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
        geometry = {"strides": [self.pick(1, 1, 1, 2)] * 2, "dilations": [dilation] * 2}
        return self.op("Conv", x, weights, *bias, group=groups, **geometry, **padding)

    def conv_transpose(self, x):
        channels, stride = x.shape[1], self.pick(1, 2)
        if not 2 < min(x.shape[2:]) <= max(x.shape[2:]) < 16:
            return None
        groups, kernel = self.pick(1, 2 - channels % 2), self.between(2, 4)
        weights = self.floats(channels, 3, kernel, kernel, spread=(channels * kernel) ** -0.5)
        return self.op(
            "ConvTranspose",
            *(x, weights, self.floats(3 * groups))[: self.pick(2, 3)],
            group=groups,
            strides=[stride] * 2,
            pads=[self.between(0, 1) for _ in "tlbr"],
            output_padding=[self.between(0, stride - 1)] * 2,
        )

    def activation(self, x):
        kind = self.pick(*ACTIVATIONS, "Relu", "Clip", "PRelu", "SiLU")
        if kind == "Clip":
            return self.op(kind, x, self.floats(spread=0), self.floats(spread=0, centre=6))
        if kind == "PRelu":
            return self.op(kind, x, self.floats(x.shape[1], 1, 1))
        return self.op("Mul", x, self.op("Sigmoid", x)) if kind == "SiLU" else self.op(kind, x)

    def affine(self, x):
        shape = self.pick((), (x.shape[1], 1, 1), (1, x.shape[1], 1, 1), (x.shape[3],))
        kind, other = (
            self.pick("Add", "Sub", "Mul", "Div"),
            self.floats(*shape, spread=0.2, centre=1),
        )
        return self.op(kind, *((x, other) if kind == "Div" or self.chance() else (other, x)))

    def batch_norm(self, x):
        scale, bias, mean = (self.floats(x.shape[1]) for _ in range(3))
        variance = self.floats(x.shape[1], spread=0.1, centre=1)
        return self.op("BatchNormalization", x, scale, bias, mean, variance, epsilon=1e-3)

    def combine(self, x):
        other = self.pick(*(value for value in self.values if value.shape == x.shape))
        kinds = ("Add", "Max") if other is x else ("Add", "Add", "Sub", "Max", "Min")
        return self.op(self.pick(*kinds), x, other)

    def concat(self, x):
        other = self.pick(*(value for value in self.values if value.shape[2:] == x.shape[2:]))
        return self.op("Concat", x, other, axis=self.pick(1, -3)) if x.shape[1] < 16 else None

    def split(self, x):
        if x.shape[1] < 2:
            return None
        first = self.between(1, x.shape[1] - 1)
        parts = self.node("Split", x, self.ints(first, x.shape[1] - first), axis=1, outputs=2)
        return self.op("Concat", self.activation(parts.outputs[1]), parts.outputs[0], axis=1)

    def pool(self, x):
        if min(x.shape[2:]) < 3:
            return None
        kernel = self.pick(2, 3)
        geometry = {"kernel_shape": [kernel] * 2, "strides": [self.pick(1, 2)] * 2}
        geometry |= {"pads": [self.between(0, kernel - 2)] * 4, "ceil_mode": self.pick(0, 1)}
        if self.chance():
            return self.op("MaxPool", x, **geometry)
        return self.op("AveragePool", x, count_include_pad=self.pick(0, 1), **geometry)

    def pad(self, x):
        top, left, bottom, right = (self.between(0, min(2, min(x.shape[2:]) - 1)) for _ in "tlbr")
        mode = self.pick("constant", "constant", "reflect", "edge")
        return self.op("Pad", x, self.ints(0, 0, top, left, 0, 0, bottom, right), mode=mode)

    def resize(self, x):
        if not 1 < min(x.shape[2:]) <= max(x.shape[2:]) < 12:
            return None
        target = [self.builder.constant([1, 1, 2, 2], dtype=np.float32)]
        if self.chance():
            target = [None, self.ints(*x.shape[:2], *(2 * size for size in x.shape[2:]))]
        if self.chance():
            sampling = {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
        else:
            coordinates = self.pick("half_pixel", "align_corners", "asymmetric")
            sampling = {"mode": "linear", "coordinate_transformation_mode": coordinates}
        return self.op("Resize", x, None, *target, **sampling)

    def crop(self, x):
        axis = self.between(1, 3)
        if x.shape[axis] < 4:
            return None
        start, stop, step = self.pick((1, 2**62, 1), (0, -1, 2), (-1, -(2**62), -1))
        return self.op("Slice", x, *map(self.ints, (start, stop, axis, step)))

    def shuffle(self, x):
        if x.shape[1] % 2:
            return None
        grouped = self.op("Reshape", x, self.ints(0, 2, -1, *x.shape[2:]))
        swapped = self.op("Transpose", grouped, perm=[0, 2, 1, 3, 4])
        y = self.op(
            "Reshape", swapped, self.op("Shape", x) if self.chance() else self.ints(*x.shape)
        )
        y.shape = x.shape
        return y

    def excite(self, x):
        weights = self.floats(x.shape[1], x.shape[1], 1, 1, spread=0.3)
        gate = self.op("Conv", self.op("GlobalAveragePool", x), weights)
        return self.op("Mul", x, self.op(self.pick("Sigmoid", "HardSigmoid"), gate))

    def channels_last(self, x):
        moved = self.op("Add", self.op("Transpose", x, perm=[0, 2, 3, 1]), self.floats(x.shape[1]))
        return self.op("Transpose", self.op(self.pick(*ACTIVATIONS), moved), perm=[0, 3, 1, 2])

    def classify(self, x):
        if self.chance():
            features = self.op("Flatten", self.op("GlobalAveragePool", x))
        else:
            features = self.op("ReduceMean", x, self.ints(2, 3), keepdims=0)
        if self.chance():
            y = self.op("Gemm", features, self.floats(5, x.shape[1]), self.floats(5), transB=1)
        else:
            y = self.op(
                "Add", self.op("MatMul", features, self.floats(x.shape[1], 5)), self.floats(5)
            )
        return self.op("Softmax", y) if self.chance() else y
