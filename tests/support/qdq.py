"""Builds seeded QDQ graphs, and compares every instruction set with the numpy reference."""

import itertools
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

from eightfold.runtime import Session, available_isas


@dataclass(frozen=True)
class Quantized:
    """A dequantized tensor, with the name of the codes that it came from."""

    name: str
    codes: str
    scale: np.float32
    zero: int
    channels: int
    finer: int = 1  # 256 with 16 bits, where `scale` and `zero` are those of its high byte


class QdqBuilder:
    """Scales are chosen so that outputs spread over the codes and sometimes saturate.

    `wide` is the chance that a tensor gets 16 bits. It may be changed between two tensors.
    """

    def __init__(self, seed=0, signed=False, opset=19, wide=0):
        self.rng = np.random.default_rng(seed)
        self.signed, self.opset = signed, opset
        self.wide, self._widths = wide, np.random.default_rng(seed)
        self.nodes, self.initializers, self.inputs = [], [], []
        self.feeds = {}
        self._numbers = itertools.count()

    def constant(self, array, dtype=None):
        name = f"c{next(self._numbers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(array, dtype), name))
        return name

    def node(self, op_type, *inputs, **attributes):
        """Inputs are tensors, names, or arrays to be made constants. Returns the output's name."""
        names = [
            x.name if isinstance(x, Quantized) else x if isinstance(x, str) else self.constant(x)
            for x in inputs
        ]
        name = f"{op_type}{next(self._numbers)}"
        self.nodes.append(helper.make_node(op_type, names, [name], name, **attributes))
        return name

    def float_input(self, array, declared=None):
        name = f"x{len(self.inputs)}"
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, kind, declared or array.shape))
        self.feeds[name] = array
        return name

    def input(self, shape, scale=0.02, zero=None, codes=None, declared=None):
        zero = self.any_zero() if zero is None else zero
        codes = self.rng.integers(0, 256, shape) if codes is None else np.broadcast_to(codes, shape)
        if self.wide:
            codes = codes + self.rng.uniform(-0.5, 0.5, shape)
        real = (codes - np.float32(zero)).astype(np.float32) * np.float32(scale)
        channels = shape[1] if len(shape) > 1 else 1
        return self.round(self.float_input(real, declared), scale, zero, channels)

    def any_zero(self):
        return int(self.rng.integers(90, 166))

    def round(self, name, scale, zero=None, channels=0):
        zero = self.any_zero() if zero is None else zero
        grid = np.float32(scale), np.int8(zero - 128) if self.signed else np.uint8(zero)
        finer = 256 if self._widths.random() < self.wide else 1
        if finer > 1:
            self.opset, fine = max(self.opset, 21), zero * 256 + zero * 37 % 256
            grid = grid[0] / finer, np.int16(fine - 32768) if self.signed else np.uint16(fine)
        codes = self.node("QuantizeLinear", name, *grid)
        real = self.node("DequantizeLinear", codes, *grid)
        return Quantized(real, codes, np.float32(scale), zero, channels, finer)

    def same(self, op_type, x, *inputs, **attributes):
        """An operator whose output keeps the grid of its input."""
        return self.round(self.node(op_type, x, *inputs, **attributes), x.scale, x.zero, x.channels)

    def weights(self, x, codes, axis=0, bias=None, scale=None):
        """The names of weights and of their bias, which bring `x` to a spread of about 1."""
        count = codes.shape[axis]
        if scale is None:
            spread = 74 * x.scale * np.sqrt(codes.size / count) * max(codes.std(), 1)
            scale = self.rng.uniform(0.5, 1.5, count) / spread
        scale = np.broadcast_to(np.float32(scale), count)
        if bias is None:
            bias = self.rng.normal(0, 0.3, count) / (x.scale * scale)
        bias = (np.broadcast_to(bias, count) * x.finer).astype(np.int32)
        step = x.scale / x.finer * scale
        zeros = np.zeros(count, np.int8)
        return (
            self.node("DequantizeLinear", codes.astype(np.int8), scale, zeros, axis=axis),
            self.node("DequantizeLinear", bias, step, zeros.astype(np.int32), axis=0),
        )

    def sums(self, x, filters, kernel=(1, 1), group=1, codes=None, bias=None, scale=None, **window):
        """A Conv with no rounding after it."""
        shape = (filters, x.channels // group, *kernel)
        if codes is None:  # sometimes narrow, as trained weights are, and sometimes past every rule
            codes = self.rng.normal(0, self.rng.choice([20, 30, 99]), shape).clip(-128, 127).round()
        codes = np.broadcast_to(codes, shape)
        return self.node("Conv", x, *self.weights(x, codes, 0, bias, scale), group=group, **window)

    def conv(self, x, filters, kernel=(1, 1), zero=None, **options):
        return self.round(self.sums(x, filters, kernel, **options), 0.02, zero, filters)

    def add(self, a, b, zero=None):
        channels = max(x.channels for x in (a, b) if isinstance(x, Quantized))
        return self.round(self.node("Add", a, b), self.rng.uniform(0.02, 0.04), zero, channels)

    def gate(self, x, *chain, rank=2, bias=None):
        """x times a gate: a 1x1 depthwise Conv of x, then a chain of pointwise operators."""
        scale = self.rng.uniform(0.3, 2, x.channels) / 64 / (1 if chain else 3)
        bias = (0 if chain else 0.5) / (x.scale * scale) if bias is None else bias
        name = self.sums(x, x.channels, (1,) * rank, x.channels, 64, bias, scale)
        if chain:
            name = self.round(name, 0.04)
        for op_type in chain:
            name = self.node(op_type, name)
        product = self.node("Mul", x, self.round(name, 1 / 255, 0))
        return self.round(product, 0.012, 40, x.channels)

    def proto(self, *outputs):
        names = [x.name if isinstance(x, Quantized) else x for x in outputs]
        results = [onnx.ValueInfoProto(name=name) for name in names]
        graph = helper.make_graph(self.nodes, "test", self.inputs, results, self.initializers)
        return helper.make_model(
            graph, ir_version=9, opset_imports=[helper.make_opsetid("", self.opset)]
        )

    def model(self, *outputs):
        return ir.from_proto(self.proto(*outputs))

    def check(self, *outputs, float_ops=()):
        """The reference's outputs, once every instruction set has given the same."""
        return check_isas(self.model(*outputs), self.feeds, float_ops)


def check_isas(model, feeds, float_ops=(), thread_counts=(1, 2)):
    reference = Session(model, isa="reference")
    assert [node.op_type for node in reference.float_nodes] == list(float_ops)
    expected = reference.run(feeds)
    for isa, threads in itertools.product(available_isas(), thread_counts):
        session = Session(model, threads, isa)
        for _ in range(2):  # the second run finds the first one's leavings in its memory
            for name, array in session.run(feeds).items():
                where = f"{name} on {isa} with {threads} threads"
                np.testing.assert_array_equal(array, expected[name], where, strict=True)
    return list(expected.values())
