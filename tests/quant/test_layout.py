import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

from eightfold.quant.formats.common.shaped_builder import ShapedBuilder, sizes
from eightfold.quant.passes.layout import cancel_transposes
from eightfold.runtime.graph.building import empty_model
from support.oracles import assert_close, random_inputs, run_float


class ChannelsLast(ShapedBuilder):
    """An NHWC model as converters leave it, with Transposes around each convolution."""

    def __init__(self, shape=(2, 5, 7, 4)):
        self.model = empty_model("test")
        self.x = ir.val("x", ir.DataType.FLOAT, ir.Shape(shape))
        self.model.graph.inputs.append(self.x)
        self.random = np.random.default_rng(0)
        super().__init__(self.model.graph)

    def noise(self, *shape):
        return self.constant(self.random.normal(size=shape), dtype="f4")

    def conv(self, x, channels=6):
        y = self.op(
            "Conv", self.transpose(x, (0, 3, 1, 2)), self.noise(channels, sizes(x)[3], 1, 1)
        )
        return self.transpose(y, (0, 2, 3, 1))

    def rounded(self, x, scale=0.125, **axis):
        grid = self.constant(scale, dtype="f4"), self.constant(np.full_like(scale, 128), dtype="u1")
        return self.op(
            "DequantizeLinear", self.op("QuantizeLinear", x, *grid, **axis), *grid, **axis
        )

    def cancelled(self, *outputs):
        """The operators left by the pass, once it is shown to have changed no result."""
        self.graph.outputs.extend(outputs)
        inputs = random_inputs(self.model, free_size=5)
        interface = [(value.name, str(value.shape)) for value in outputs]
        expected = ReferenceEvaluator(ir.to_proto(self.model)).run(None, inputs)
        cancel_transposes(self.model)
        onnx.checker.check_model(ir.to_proto(self.model), full_check=True)
        assert [(value.name, str(value.shape)) for value in self.graph.outputs] == interface
        assert_close(run_float(self.model, inputs), expected)
        return [node.op_type for node in self.graph]


def shuffle(net, x):
    *outer, channels = sizes(x)
    swapped = net.transpose(net.reshape(x, [*outer, 2, channels // 2]), (0, 1, 2, 4, 3))
    return net.reshape(swapped, [*outer, channels])


def excite(net, x):
    pooled = net.op("ReduceMean", x, net.ints([1, 2]), keepdims=0)
    gate = net.op("Sigmoid", net.op("MatMul", pooled, net.noise(sizes(x)[3], sizes(x)[3])))
    return net.op("Mul", x, net.reshape(gate, [-1, 1, 1, sizes(x)[3]]))


def split_and_swap(net, x):
    parts = net.node("Split", [x], outputs=2, axis=-1, num_outputs=2).outputs
    return net.op("Concat", *parts[::-1], axis=3)


def bilinear(net, x):
    return net.op("Resize", x, None, net.constant([1, 2, 2, 1], dtype="f4"), mode="linear")


BETWEEN = {
    "bias": lambda net, x: net.op("Add", x, net.noise(sizes(x)[3])),
    "map": lambda net, x: net.op("Sub", net.noise(*sizes(x)[1:3], 1), x),
    "quantized constant": lambda net, x: net.op(
        "Mul",
        x,
        net.op(
            "DequantizeLinear",
            net.constant(range(sizes(x)[3]), dtype="i1"),
            net.constant(np.linspace(0.1, 1, sizes(x)[3]), dtype="f4"),
            axis=0,
        ),
    ),
    "swish": lambda net, x: net.op("Mul", x, net.op("Sigmoid", x)),
    "residual": lambda net, x: net.op("Add", x, net.conv(x, sizes(x)[3])),
    "prelu": lambda net, x: net.op("PRelu", x, net.noise(1, 1, sizes(x)[3])),
    "pad": lambda net, x: net.op("Pad", x, net.ints([0, 1, 2, 0, 0, 0, 1, 2])),
    "pad axes": lambda net, x: net.op("Pad", x, net.ints([1, 2]), None, net.ints([-2])),
    "slice": lambda net, x: net.op("Slice", x, net.ints([0, 0, -2]), net.ints([9, 2, 99])),
    "concat constant": lambda net, x: net.op("Concat", x, net.noise(2, *sizes(x)[1:3], 2), axis=3),
    "softmax": lambda net, x: net.op("Softmax", x),
    "centre": lambda net, x: net.op("Sub", x, net.op("ReduceMax", x, net.ints([1]))),
    "tile": lambda net, x: net.op("Tile", x, net.ints([1, 2, 1, 1])),
    "gather": lambda net, x: net.op("Gather", x, net.ints([1, 0]), axis=3),
    "resize": bilinear,
    "resize axes": lambda net, x: net.op(
        "Resize", x, None, net.constant([3, 2], dtype="f4"), axes=[2, 1]
    ),
    "split": split_and_swap,
    "shuffle": shuffle,
    "excite": excite,
}
ROUNDING = {
    "rounded": lambda net, x: net.rounded(x),
    "rounded per channel": lambda net, x: net.rounded(x, np.linspace(0.1, 1, 6), axis=-1),
}


@pytest.mark.parametrize("name", [*BETWEEN, *ROUNDING])
def test_no_transpose_is_left_between_convolutions(name):
    net = ChannelsLast()
    left = net.cancelled(net.conv((BETWEEN | ROUNDING)[name](net, net.conv(net.x))))
    assert left[0] == left[-1] == "Transpose"
    assert left.count("Transpose") == (3 if name == "shuffle" else 2)
    assert not cancel_transposes(net.model)


def test_the_transposes_that_remain_move_to_the_boundary():
    net = ChannelsLast(("batch", "height", "width", 3))
    x = net.transpose(net.op("Mul", net.x, net.noise(3)), (0, 3, 1, 2))
    y = net.op("Relu", net.op("Conv", net.op("Neg", x), net.noise(2, 3, 1, 1)))
    left = net.cancelled(net.op("Sigmoid", net.transpose(y, (0, 2, 3, 1))))
    assert left == ["Transpose", "Mul", "Neg", "Conv", "Relu", "Sigmoid", "Transpose"]


def test_an_input_that_is_also_a_residual_is_transposed_once():
    net = ChannelsLast()
    left = net.cancelled(net.conv(net.op("Add", net.conv(net.x, 4), net.x)))
    assert left == ["Transpose", "Conv", "Add", "Conv", "Transpose"]


@pytest.mark.parametrize("transposed", [0, 1])
def test_a_transpose_before_a_dense_layer_folds_into_its_weights(transposed):
    net = ChannelsLast(("batch", 5, 7, 4))
    flat = net.reshape(net.op("Relu", net.conv(net.x)), [-1, 210])
    weights = net.noise(3, 210) if transposed else net.noise(210, 3)
    left = net.cancelled(net.op("Gemm", flat, weights, transB=transposed))
    assert left == ["Transpose", "Conv", "Relu", "Flatten", "Gemm"]


def test_a_flatten_that_is_also_an_output_keeps_its_order():
    net = ChannelsLast()
    flat = net.reshape(net.conv(net.x), [2, 210])
    assert net.cancelled(flat, net.op("MatMul", flat, net.noise(210, 3))).count("Transpose") == 2


def test_a_flatten_that_a_dense_layer_adds_keeps_its_order():
    net = ChannelsLast()
    flat = net.reshape(net.conv(net.x), [2, 210])
    left = net.cancelled(net.op("Gemm", net.noise(2, 210), net.noise(210, 210), flat))
    assert left.count("Transpose") == 2


def test_a_bias_stays_next_to_its_matmul():
    net = ChannelsLast()
    y = net.op("Add", net.noise(3), net.op("MatMul", net.x, net.noise(4, 3)))
    assert net.cancelled(net.conv(y)) == ["MatMul", "Add", "Transpose", "Conv", "Transpose"]


def test_a_matmul_stays_next_to_its_rounding():
    net = ChannelsLast()
    y = net.rounded(net.op("Relu", net.op("MatMul", net.x, net.noise(4, 3))))
    y = net.op("Conv", net.rounded(net.transpose(y, (0, 3, 1, 2))), net.noise(2, 3, 1, 1))
    assert net.cancelled(y)[:5] == [
        "MatMul",
        "Relu",
        "QuantizeLinear",
        "DequantizeLinear",
        "Transpose",
    ]


def test_a_transpose_of_axes_of_size_one_becomes_a_reshape():
    net = ChannelsLast(("batch", 5, 7, 1))
    assert net.cancelled(net.conv(net.x, 1)) == ["Reshape", "Conv", "Reshape"]


def test_a_shape_is_still_reported_in_the_old_order():
    net = ChannelsLast(("batch", 5, 7, 4))
    inner = net.op("Relu", net.conv(net.x))
    assert net.cancelled(net.conv(inner), net.op("Shape", inner, start=1)).count("Transpose") == 2


def test_outputs_that_come_to_the_same_tensor_keep_their_names():
    net = ChannelsLast()
    there = [net.transpose(net.x, (0, 3, 1, 2)) for _ in range(2)]
    back = net.transpose(there[0], (0, 2, 3, 1))
    assert sorted(net.cancelled(*there, back)) == ["Identity", "Identity", "Transpose"]


ANYWHERE = {
    **{name: BETWEEN[name] for name in ("bias", "map", "swish", "residual", "pad", "slice")},
    **{name: BETWEEN[name] for name in ("softmax", "centre", "excite")},
    "conv": lambda net, x: net.conv(x),
    "turn": lambda net, x: net.transpose(x, [0, *(1 + net.random.permutation(3)).tolist()]),
    "row sums": lambda net, x: net.op(
        "Add",
        x,
        net.op("Unsqueeze", net.op("ReduceSum", x, net.ints([1]), keepdims=0), net.ints([1])),
    ),
    "lower rank": lambda net, x: net.op(
        "Add", x, net.op("ReduceMean", x, net.ints([0, 1]), keepdims=0)
    ),
}


@given(
    st.lists(st.tuples(st.sampled_from(list(ANYWHERE)), st.integers(1, 3)), min_size=1, max_size=12)
)
def test_random_graphs_keep_their_results_and_settle(steps):
    net = ChannelsLast()
    values = [net.conv(net.x)]
    for name, back in steps:
        values.append(ANYWHERE[name](net, values[-min(back, len(values))]))
    net.cancelled(*dict.fromkeys(value for value in values if not value.uses()))
    assert not all(cancel_transposes(net.model) for _ in range(4))
