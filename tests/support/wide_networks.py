"""QDQ graphs with 16-bit activations, built by hand so that no test depends on a plan."""

import numpy as np
from onnx import helper

from .oracles import run_onnxruntime
from .qdq import QdqBuilder

f32 = np.float32


class WideBuilder(QdqBuilder):
    """Tensors are names. `kinds` gives the type of each rounding in turn, and then repeats."""

    def __init__(self, *kinds):
        super().__init__(opset=21)
        self.kinds, self.scales = kinds or ("int16",), {}

    def rounded(self, name, low=-6, high=7, kind=None):
        dtype = np.dtype(kind or self.kinds[len(self.scales) % len(self.kinds)])
        if dtype == np.int16:
            scale, zero = max(-low, high) / 32768, 0
        else:
            scale = (high - low) / np.iinfo(dtype).max
            zero = round(-low / scale)
        operands = f32(scale), dtype.type(zero)
        result = self.node(
            "DequantizeLinear", self.node("QuantizeLinear", name, *operands), *operands
        )
        self.scales[result] = operands[0]
        return result

    def image(self, *shape):
        return self.rounded(self.float_input(self.normal(*(shape or (1, 8, 8, 8)))))

    def normal(self, *shape):
        return self.rng.normal(size=shape).astype(f32)

    def layer(self, x, shape=(8, 8, 1, 1), op_type="Conv", axis=0, whole_bias=False, **attributes):
        """The sums, which have the spread of `x`."""
        count, codes = shape[axis], self.rng.integers(-63, 64, shape, np.int8)
        scales = f32(self.rng.uniform(0.5, 1, count) / 37 / np.sqrt(codes.size / count))
        weights = self.node("DequantizeLinear", codes, scales, np.zeros(count, "i1"), axis=axis)
        bias = self.normal(count) / 4
        if whole_bias or self.scales[x] > 1e-3:  # as 8 bits have
            steps = self.scales[x] * scales
            bias = self.node("DequantizeLinear", np.int32(bias / steps), steps, axis=0)
        return self.node(op_type, x, weights, bias, **attributes)

    def proto(self, *outputs):
        proto = super().proto(*outputs)
        proto.ir_version = helper.find_min_ir_version_for(proto.opset_import)
        return proto

    def expected(self, *outputs):
        return run_onnxruntime(self.proto(*outputs), self.feeds)


def block(b):
    """A residual block, a gate, a join and a classifier. Unsigned ranges stand for its Relus."""

    def rectified(name):
        is_signed = b.kinds == ("int16",)
        return b.rounded(b.node("Relu", name) if is_signed else name, 0, 6)

    x = rectified(b.layer(b.image(), (8, 8, 3, 3), pads=[1] * 4, whole_bias=True))
    y = b.rounded(b.node("HardSwish", b.rounded(b.layer(x, (8, 1, 3, 3), group=8, pads=[1] * 4))))
    y = rectified(b.node("Add", x, b.rounded(b.layer(y), -1, 3)))
    pooled = b.rounded(b.node("GlobalAveragePool", y), 0, 3)
    gate = b.rounded(b.node("Sigmoid", b.rounded(b.layer(pooled))), 0, 1)
    y = b.rounded(b.node("Concat", b.rounded(b.node("Mul", y, gate), 0, 6), x, axis=1), 0, 6)
    y = b.rounded(b.node("MaxPool", y, kernel_shape=[2, 2], strides=[2, 2]), 0, 6)
    y = b.rounded(b.node("Flatten", y), 0, 6)
    return b.rounded(b.layer(y, (40, 256), "Gemm", transB=1))
