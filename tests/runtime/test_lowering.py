"""The reference means what the graph means, as onnxruntime reads it."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper

from eightfold.runtime import ModelError, Session
from eightfold.runtime.arithmetic import fused_multiply_add
from support.networks import PAD1
from support.operator_checks import check_against_onnxruntime
from support.qdq import QdqBuilder


def grid(x):
    return x.scale, np.uint8(x.zero)


def run_qlinear(b, *outputs):
    proto = b.proto(*outputs)
    proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return onnxruntime.InferenceSession(proto.SerializeToString()).run(None, b.feeds)


@pytest.mark.parametrize("group", [1, 4, 32])
def test_conv_equals_qlinearconv_bit_for_bit(group):
    b = QdqBuilder(group)
    x = b.input((1, 32, 60, 60))
    # Seven bits, because onnxruntime saturates on wider weights where there is no VNNI.
    codes = b.rng.integers(-64, 64, (32, 32 // group, 3, 3)).astype(np.int8)
    scale, bias = b.rng.uniform(5e-4, 2e-3, 32).astype(np.float32), b.rng.integers(-999, 999, 32)
    y = b.conv(x, 32, (3, 3), group=group, codes=codes, scale=scale, bias=bias, pads=PAD1)
    (ours,) = b.check(y.codes)
    operands = (x.codes, *grid(x), codes, scale, np.zeros(32, np.int8), *grid(y), np.int32(bias))
    (theirs,) = run_qlinear(b, b.node("QLinearConv", *operands, group=group, pads=PAD1))
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("seed", range(5))
def test_add_agrees_with_qlinearadd_on_every_pair_of_codes(seed):
    b = QdqBuilder(seed)
    codes = np.arange(256)
    x = b.input((1, 1, 256, 256), b.rng.uniform(0.01, 0.03), codes=codes)
    y = b.input((1, 1, 256, 256), b.rng.uniform(0.01, 0.03), codes=codes[:, None])
    total = b.add(x, y)
    (ours,) = b.check(total.codes)
    operands = (x.codes, *grid(x), y.codes, *grid(y), *grid(total))
    (theirs,) = run_qlinear(b, b.node("QLinearAdd", *operands, domain="com.microsoft"))
    # onnxruntime fuses its multiply-adds on some CPUs and not on others, which moves near ties.
    assert np.count_nonzero(ours != theirs) <= 4


def test_fused_multiply_add_rounds_once():
    # The product is a tie between two floats, and the addend is too small for float64 to keep.
    a = np.float32([1 + 2**-12] * 2)
    result = fused_multiply_add(a, a, np.float32([2**-80, -(2**-80)]))
    assert result.tolist() == [1 + 2**-11 + 2**-23, 1 + 2**-11]


@pytest.mark.parametrize(("count_include_pad", "corner"), [(1, 0.25), (0, 1)])
def test_average_pool_never_counts_the_overhang_of_ceil_mode(count_include_pad, corner):
    b = QdqBuilder()
    x = b.input((1, 1, 6, 6), scale=1 / 36, zero=0, codes=36)
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": PAD1, "ceil_mode": 1}
    (y,) = b.check(b.same("AveragePool", x, count_include_pad=count_include_pad, **window))
    assert y.shape == (1, 1, 4, 4)
    assert y[0, 0, -1, -1] == pytest.approx(corner)


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize(
    "window",
    [
        {"pads": [0, 1, 2, 1], "strides": [2, 1]},
        {"auto_pad": "SAME_UPPER", "strides": [2, 2]},
        {"auto_pad": "SAME_LOWER", "strides": [2, 3]},
        {"auto_pad": "VALID"},
        {"pads": PAD1, "dilations": [2, 3]},
    ],
)
def test_windows(window, signed):
    b = QdqBuilder(signed=signed)
    x = b.input((2, 6, 12, 13))
    pool = {"kernel_shape": [3, 3], "ceil_mode": "pads" in window, **window}
    average = b.round(b.node("AveragePool", x, **pool), 0.0173)
    convs = b.conv(x, 4, (3, 2), group=2, **window), b.sums(x, 5, (3, 3), **window)
    check_against_onnxruntime(b, *convs, b.same("MaxPool", x, **pool), average)


@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize(
    "window",
    [
        {"strides": [4, 4]},
        {"strides": [7, 1], "pads": [1, 0, 0, 2]},
        {"strides": [7, 7], "auto_pad": "VALID"},
    ],
)
def test_pool_that_overhangs_its_input_by_less_than_a_stride(window, ceil_mode):
    # From opset 19, what onnxruntime counts here changes with its level of optimization.
    b = QdqBuilder(opset=13)
    x = b.input((2, 6, 4, 9))
    pool = {"kernel_shape": [7, 7], "ceil_mode": ceil_mode, **window}
    averages = (b.node("AveragePool", x, count_include_pad=n, **pool) for n in (0, 1))
    rounded = [b.round(average, 0.0073) for average in averages]
    check_against_onnxruntime(b, b.same("MaxPool", x, **pool), *rounded)


@pytest.mark.parametrize(("op_type", "stride"), [("MaxPool", 3), ("Conv", 7)])
def test_window_that_gives_onnxruntime_no_output_is_refused(op_type, stride):
    b = QdqBuilder()
    x = b.input((1, 1, 4, 4))
    weights = b.weights(x, np.ones((1, 1, 7, 7))) if op_type == "Conv" else ()
    y = b.same(op_type, x, *weights, kernel_shape=[7, 7], strides=[stride] * 2)
    with pytest.raises(ModelError, match="more than the padded input"):
        Session(b.model(y)).run(b.feeds)


def test_average_whose_sum_is_beyond_int32():
    b = QdqBuilder()
    codes = np.uint8([255, 0]).reshape(2, 1, 1)
    x = b.float_input(np.broadcast_to(codes, (1, 2, 2910, 2910)))
    y = b.node("GlobalAveragePool", b.node("DequantizeLinear", x, np.float32(1), np.uint8(1)))
    y = b.round(y, 1, 1)
    for isa in (None, "reference"):
        assert Session(b.model(y), isa=isa).run(b.feeds)[y.name].ravel().tolist() == [254, -1]


def test_one_spatial_axis():
    b = QdqBuilder()
    y = b.conv(b.input((2, 5, 40)), 18, (3,), pads=[1, 2], strides=[2])
    check_against_onnxruntime(b, y, b.same("MaxPool", y, kernel_shape=[2], strides=[2]))


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge"])
def test_moves(mode):
    b = QdqBuilder()
    x = b.input((2, 6, 4, 5))
    check_against_onnxruntime(
        b,
        b.same("Pad", x, np.array([0, 1, 2, 0, 0, 0, 1, 3]), mode=mode),
        b.same("Flatten", x, axis=2),
        b.same("Squeeze", b.same("Unsqueeze", x, np.array([1, -1])), np.array([1])),
        b.same("Reshape", x, np.array([0, 3, -1])),
        *(
            b.round(b.node("Concat", x, b.input((2, 6, 4, 5), 0.011), axis=i), 0.017)
            for i in (0, 1, -1)
        ),
        b.round(b.node("ReduceMean", x, np.array([-1, 2]), keepdims=0), 0.0031),
    )


def test_graph_with_float_biases_and_few_roundings():
    """As NNCF writes: no rounding before an addition, after a max-pool, or at the end."""
    b = QdqBuilder()
    x = b.input((1, 8, 9, 9))
    weights, _ = b.weights(x, b.rng.integers(-127, 128, (8, 8, 3, 3)))
    pooled = b.node("MaxPool", x, kernel_shape=[3, 3], pads=PAD1)
    conv = b.node("Conv", pooled, weights, pads=PAD1)
    biased = b.node("Add", conv, b.rng.normal(size=(1, 8, 1, 1)).astype(np.float32))
    y = b.round(b.node("Relu", b.node("Add", biased, x)), 0.02, channels=8)
    check_against_onnxruntime(b, y, b.node("Relu", b.sums(x, 3)))


def test_float_bias_too_large_for_int32_is_kept():
    b = QdqBuilder()
    x = b.input((1, 4, 3, 3))
    weights, _ = b.weights(x, b.rng.integers(-127, 128, (2, 4, 1, 1)), scale=[1e-12, 1e-3], bias=0)
    (y,) = b.check(b.round(b.node("Conv", x, weights, np.float32([3, 0])), 0.05, 100))
    assert y[0, 0] == pytest.approx(3)


@pytest.mark.parametrize("zero", [0, 128, 200, 255])
def test_unsigned_weights_with_a_zero_point(zero):
    b = QdqBuilder(zero)
    x = b.input((1, 20, 16, 16))
    outputs = []
    for group in (1, 20):
        codes = b.rng.integers(0, 256, (20, 20 // group, 3, 3)).astype(np.uint8)
        weights = b.node("DequantizeLinear", codes, np.float32(1e-3), np.uint8(zero))
        outputs.append(b.node("Conv", x, weights, group=group, pads=PAD1))
    check_against_onnxruntime(b, *outputs)


@pytest.mark.parametrize("shape", [(1, 33), (5, 33), (2, 7, 33), (33,)])
def test_dense_layers(shape):
    b = QdqBuilder()
    x = b.input(shape)
    weights, bias = b.weights(x, b.rng.integers(-127, 128, (33, 18)), axis=1)
    outputs = [b.node("Add", b.node("MatMul", x, weights), bias)]
    outputs.append(b.round(b.node("MatMul", x, weights), 0.02))
    if len(shape) == 2:
        outputs.append(b.round(b.node("Gemm", x, weights, bias), 0.02))
    check_against_onnxruntime(b, *outputs)


def test_float_operator_between_convolutions_with_a_skip_over_it():
    b = QdqBuilder()
    x = b.conv(b.input((1, 5, 8, 8)), 7)
    y = b.conv(b.round(b.node("LRN", x, size=3), 0.02, channels=7), 7)
    total = b.add(y, x)
    b.check(total, float_ops=["LRN"])
    assert len(Session(b.model(total))._stages) == 3


def test_branch_of_an_if_reads_a_quantized_value():
    b = QdqBuilder()
    y, flag = b.conv(b.input((1, 3, 4, 4)), 3), b.float_input(np.array([True]))
    branches = {
        key: helper.make_graph(
            [helper.make_node(op_type, [y.name], [key])],
            key,
            [],
            [helper.make_tensor_value_info(key, 1, None)],
        )
        for key, op_type in [("then_branch", "Neg"), ("else_branch", "Abs")]
    }
    chosen, plain = b.check(b.node("If", flag, **branches), y, float_ops=["If"])
    np.testing.assert_array_equal(chosen, -plain)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_eight_bit_input_and_outputs_that_need_no_work(dtype):
    b = QdqBuilder(signed=dtype == np.int8)
    codes = b.float_input(b.rng.integers(-128, 128, (1, 3, 4, 5)).astype(dtype))
    x = b.node("DequantizeLinear", codes, np.float32(0.1), dtype(7))
    doubled = b.round(b.node("Add", x, x), 0.23)
    check_against_onnxruntime(b, doubled, x, codes, b.node("Neg", np.float32([2])))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"strides": [0, 1]}, "below 1"),
        ({"pads": [1, 1]}, "do not suit 2 spatial axes"),
        ({"group": 3}, "cannot form 3 groups"),
        ({"group": 2}, "it needs 8 channels"),
        ({"dilations": [9, 9]}, "more than the padded input"),
        ({"pads": [2**19] * 4}, "1 GiB"),
        ({"strides": [2**40, 1]}, "32 bits"),
    ],
)
def test_malformed_convolution_is_refused(attributes, message):
    b = QdqBuilder()
    x = b.input((1, 4, 6, 6))
    y = b.node("Conv", x, *b.weights(x, np.ones((4, 4, 3, 3))), **attributes)
    with pytest.raises(ModelError, match=message):
        Session(b.model(y)).run(b.feeds)


@pytest.mark.parametrize("scale", [0, -1, np.nan, np.inf])
def test_unusable_scale_is_refused(scale):
    b = QdqBuilder()
    y = b.round(b.sums(b.input((1, 4, 2, 2)), 4), scale)
    with pytest.raises(ModelError, match="has a scale of"):
        Session(b.model(y))


@pytest.mark.parametrize(
    ("zeros", "top", "groups", "float_ops"),
    [
        (np.uint8(0), 6, 8, []),
        (np.int8(-20), None, 8, []),
        (np.uint8(0), 6, 1, ["Conv"]),
        (np.uint8(0), 1, 8, ["QuantizeLinear", "DequantizeLinear", "Conv"]),
        (np.arange(8, dtype=np.uint8), None, 8, ["QuantizeLinear", "DequantizeLinear", "Conv"]),
    ],
)
def test_a_scale_for_each_channel_before_a_depthwise_convolution(zeros, top, groups, float_ops):
    b = QdqBuilder()
    x = b.sums(b.input((2, 5, 9, 9)), 8)
    x = b.node("Clip", x, np.float32(0), np.float32(top)) if top else x
    channel_grid = np.linspace(0.003, 0.02, 8, dtype=np.float32), np.broadcast_to(zeros, 8)
    x = b.node("DequantizeLinear", b.node("QuantizeLinear", x, *channel_grid), *channel_grid)
    codes = b.rng.integers(-60, 60, (16, 8 // groups, 3, 3), np.int8)
    weights = b.node("DequantizeLinear", codes, np.float32(0.004), np.int8(0))
    bias = b.rng.normal(size=16).astype(np.float32)
    y = b.round(b.node("Conv", x, weights, bias, group=groups, pads=PAD1), 0.03)
    check_against_onnxruntime(b, y, float_ops=float_ops, differing=0.02)


def test_space_to_depth_undoes_depth_to_space_in_mode_crd():
    b = QdqBuilder(opset=28)
    x = b.input((1, 12, 3, 5))
    spread = b.same("DepthToSpace", x, blocksize=2, mode="CRD")
    before, after = b.check(x, b.same("SpaceToDepth", spread, blocksize=2, mode="CRD"))
    np.testing.assert_array_equal(after, before)


@pytest.mark.parametrize("shape", [(6,), (2, 4, 6), (2, 3, 4, 6)])
def test_gemm_of_any_rank_acts_on_the_last_axis(shape):
    b = QdqBuilder(opset=29)
    x, codes = b.input(shape, declared=list(shape)), b.rng.integers(-99, 99, (6, 4))
    y = b.node("Gemm", x, b.weights(x, codes, axis=1, scale=[1, 2, 3, 4], bias=0)[0])
    real, found = b.check(x, y)
    np.testing.assert_allclose(found, real @ (codes * [1, 2, 3, 4]), atol=1e-3)
