"""16-bit activations in .tflite files: LiteRT and our reader both give what onnxruntime does."""

import numpy as np
import pytest

from eightfold.quant import load_model, quantize, save_model
from eightfold.quant.output.saving import describe
from eightfold.quant.scheme.integer_io import with_integer_io
from eightfold.runtime import ModelError
from support import float_networks
from support.end_to_end import sqnr_db
from support.litert import Net, run_litert, unpack
from support.onnx_text import saved
from support.oracles import run_float, run_onnxruntime
from support.tflite_export import KERNELS, KINDS, float_tensors, operator_kinds, run_as_source
from support.wide_networks import WideBuilder, block

f32 = np.float32
DEPTHWISE, LOOKUP = "DEPTHWISE_CONV_2D", ["CAST", "ADD", "GATHER"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


def loaded(b, y, path):
    return load_model(saved(b.proto(y), path.parent))


def check(b, y, path, least_db=60):
    save_model(model := loaded(b, y, path), path)
    [wanted] = b.expected(y)
    for kernels in (*KERNELS, None):
        [got] = run_as_source(path, b.feeds, kernels)
        assert got.shape == wanted.shape
        assert sqnr_db(got, wanted) > least_db, kernels
    return model


def op(op_type, *operands, **attributes):
    return lambda b, x: b.node(op_type, x, *operands, **attributes)


def pool(op_type, kernel, **attributes):
    return op(op_type, kernel_shape=[kernel] * 2, strides=[2, 2], **attributes)


def resize(factor, **attributes):
    return op("Resize", "", f32([1, 1, factor, factor]), **attributes)


def with_other(op_type, **attributes):
    return lambda b, x: b.node(op_type, x, b.rounded(b.layer(x), -4, 4), **attributes)


def by_channel(b):
    return b.node("DequantizeLinear", b.rng.integers(-99, 99, (8, 1, 1), np.int8), f32(0.01))


def unit(op_type, **attributes):
    return lambda b, x: b.rounded(b.node(op_type, x, **attributes), -1, 1)


MIDDLES = {
    "grouped": (lambda b, x: b.layer(x, (8, 4, 3, 3), group=2), ["CONV_2D"]),
    "depthwise": (lambda b, x: b.layer(x, (16, 1, 3, 3), group=8, dilations=[2, 1]), [DEPTHWISE]),
    "padded": (lambda b, x: b.layer(x, pads=[2, 0, 0, 1]), ["PAD", "CONV_2D"]),
    "transposed": (
        lambda b, x: b.node("Relu", b.layer(x, (8, 4, 2, 2), "ConvTranspose", 1, strides=[2, 2])),
        ["TRANSPOSE_CONV"],
    ),
    "fused relu6": (lambda b, x: b.node("Clip", b.layer(x), f32(0), f32(6)), ["CONV_2D"]),
    "clip": (
        lambda b, x: b.node("Clip", b.layer(x), f32(-0.5), f32(1)),
        ["CONV_2D", "MAXIMUM", "MINIMUM"],
    ),
    "relu": (op("Relu"), ["MAXIMUM"]),
    "add": (with_other("Add"), ["CONV_2D", "ADD"]),
    "sub": (with_other("Sub"), ["CONV_2D", "SUB"]),
    "mul": (with_other("Mul"), ["CONV_2D", "MUL"]),
    "add by channel": (lambda b, x: b.node("Add", x, by_channel(b)), ["ADD"]),
    "sub by channel": (lambda b, x: b.node("Sub", by_channel(b), x), ["SUB"]),
    "mul by channel": (lambda b, x: b.node("Mul", x, by_channel(b)), ["MUL"]),
    "powers of two": (
        lambda b, x: b.rounded(b.node("Add", unit("Tanh")(b, x), unit("Sigmoid")(b, x)), -2, 2),
        ["TANH", "LOGISTIC", "ADD", "QUANTIZE"],
    ),
    "prelu": (
        lambda b, x: b.node("PRelu", x, b.normal(8, 1, 1) / 3),
        ["MAXIMUM", "MINIMUM", "MUL", "ADD"],
    ),
    "leaky": (op("LeakyRelu", alpha=0.1), ["LEAKY_RELU"]),
    "hard swish": (op("HardSwish"), [DEPTHWISE, "MUL"]),
    "hard sigmoid": (op("HardSigmoid", alpha=0.5), [DEPTHWISE, "MINIMUM"]),
    "silu": (lambda b, x: b.node("Mul", x, b.node("Sigmoid", x)), ["LOGISTIC", "MUL"]),
    "gelu": (op("Gelu"), ["QUANTIZE", "QUANTIZE", *LOOKUP, "MUL"]),
    "mish": (op("Mish"), LOOKUP),
    "softmax": (unit("Softmax", axis=1), ["SOFTMAX", "QUANTIZE"]),
    "concat": (with_other("Concat", axis=1), ["CONV_2D", "QUANTIZE", "CONCATENATION"]),
    "max pool": (pool("MaxPool", 3, pads=[1] * 4), ["PADV2", "MAX_POOL_2D"]),
    "average": (pool("AveragePool", 2), ["AVERAGE_POOL_2D"]),
    "average of the inside": (pool("AveragePool", 3, pads=[1] * 4), ["PAD", DEPTHWISE, "MUL"]),
    "mean": (op("GlobalAveragePool"), ["MEAN"]),
    "maximum": (op("GlobalMaxPool"), ["REDUCE_MAX"]),
    "bilinear": (resize(2, mode="linear"), ["RESIZE_BILINEAR"]),
    "bilinear by an odd ratio": (
        resize(5.5, mode="linear"),
        ["DEQUANTIZE", "RESIZE_BILINEAR", "QUANTIZE"],
    ),
    "nearest": (resize(2), ["RESIZE_NEAREST_NEIGHBOR"]),
    "reflect": (op("Pad", np.array([0, 0, 1, 2] * 2), mode="reflect"), ["MIRROR_PAD"]),
    "slice": (op("Slice", *np.array([[1], [7], [2], [2]])), ["STRIDED_SLICE"]),
    "tile": (op("Tile", np.array([1, 2, 1, 3])), ["TILE"]),
    "to space": (op("DepthToSpace", blocksize=2), ["RESHAPE", "TRANSPOSE", "RESHAPE"]),
    "to depth": (op("SpaceToDepth", blocksize=2), ["RESHAPE", "TRANSPOSE", "RESHAPE"]),
}


@pytest.mark.parametrize("name", MIDDLES)
def test_each_operator(name, path):
    b, (middle, kinds) = WideBuilder(), MIDDLES[name]
    check(b, b.rounded(middle(b, b.rounded(b.layer(b.image())))), path, least_db=55)
    assert operator_kinds(path) == ["QUANTIZE", "CONV_2D", *kinds, "DEQUANTIZE"]


def test_arg_max_compares_the_codes(path):
    b = WideBuilder()
    y = b.node("ArgMax", b.image(4, 9), axis=1)
    save_model(loaded(b, y, path), path)
    np.testing.assert_array_equal(run_as_source(path, b.feeds, "AUTO"), b.expected(y))


def test_a_mean_of_many_large_codes_does_not_overflow(path):
    b = WideBuilder()
    x = b.rounded(b.float_input(b.normal(1, 1, 300, 300) / 9 + 6))
    check(b, b.rounded(b.node("GlobalAveragePool", x)), path)


@pytest.mark.parametrize("shape", [(2, 4096), (2, 4096, 1, 1)])
def test_sums_and_a_bias_may_leave_int32(shape, path):
    b = WideBuilder()
    x = b.rounded(b.float_input(np.full((1, *shape[1:]), 6, f32)))
    weights = b.node("DequantizeLinear", np.full(shape, 63, "i1"), f32([1e-6, 2e-6]), axis=0)
    attributes = {"transB": 1} if len(shape) == 2 else {}
    sums = b.node("Gemm" if attributes else "Conv", x, weights, f32([3, -5]), **attributes)
    check(b, b.rounded(sums), path)


def test_operators_declare_their_int16_versions(path):
    """The numbers are those of LiteRT's op_version.cc."""
    b = WideBuilder()
    model = check(b, block(b), path)
    versions = {KINDS[code.builtinCode]: code.version for code in unpack(path).operatorCodes}
    wanted = {"QUANTIZE": 2, "ADD": 3, "MUL": 4, "CONV_2D": 4, DEPTHWISE: 5, "FULLY_CONNECTED": 7}
    assert versions.items() >= wanted.items() and len(float_tensors(path)) == 2
    assert any("layers have 16-bit activations" in line for line in describe(model, path))
    back = load_model(path)
    assert (back.opset_imports[""], back.ir_version) == (21, 10)


@pytest.mark.parametrize(
    ("kinds", "least_db"),
    [(["uint16"], 60), (["uint16", "uint8"], 28), (["uint8", "uint16", "uint8"], 28)],
)
def test_unsigned_activations_keep_their_16_bits_and_their_saturation(kinds, least_db, path):
    b = WideBuilder(*kinds)
    check(b, block(b), path, least_db)
    assert len(float_tensors(path)) == 2


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_integer_ends_have_8_bits(dtype, path):
    b = WideBuilder()
    y = b.node("Sigmoid", b.rounded(b.layer(b.image())))  # left for finishing to round
    model, warnings = with_integer_io(loaded(b, y, path), np.dtype(dtype), ([100], [50]))
    save_model(model, path)
    pixels, lowest = b.rng.integers(0, 256, (1, 8, 8, 8)), np.iinfo(dtype).min
    b.feeds["x0"] = f32((pixels - 100) / 50)
    for kernels in (*KERNELS, None):
        [codes] = run_as_source(path, {"x0": (pixels + lowest).astype(dtype)}, kernels)
        assert codes.dtype == dtype
        np.testing.assert_allclose((codes - f32(lowest)) / 256, b.expected(y)[0], 0, 1 / 256)
    assert not warnings and not float_tensors(path)


def test_a_leading_normalisation_becomes_a_16_bit_layer(path):
    b = WideBuilder()
    x = b.node("Sub", b.float_input(b.normal(1, 8, 4, 4) * 50 + 100), f32(100))
    check(b, b.rounded(b.layer(b.rounded(b.node("Div", x, f32(50))))), path)
    assert operator_kinds(path) == ["QUANTIZE", DEPTHWISE, "CONV_2D", "DEQUANTIZE"]


def test_unsigned_16_bit_codes_are_refused_as_an_output(path):
    b = WideBuilder()
    y = b.node("QuantizeLinear", b.layer(b.image()), f32(1e-3), np.uint16(5))
    with pytest.raises(ModelError, match="only as int16 with a zero point of 0"):
        save_model(loaded(b, y, path), path)


@pytest.mark.parametrize("bias", [np.int32([9000, -70000]), np.int64([2**33, -70000])])
def test_another_tools_16x8_file_is_read_and_written_back(bias, path):
    net, rng, scales = Net(), np.random.default_rng(0), f32([1e-7, 1e-3])
    x = net.input((1, 4, 4, 3), "i2", grid=(1e-3, 0, 0))
    weights = net.constant(rng.integers(-127, 128, (2, 1, 1, 3), np.int8), (scales, 0, 0))
    operands = x, weights, net.constant(bias, (scales * f32(1e-3), 0, 0))
    y = net.tensor((1, 4, 4, 2), "i2", grid=(5e-4, 0, 0))
    net.op("CONV_2D", *operands, out=y, stride_h=1, stride_w=1)
    source, codes = (
        net.save(path.with_stem("source"), y),
        rng.integers(-3e4, 3e4, (1, 4, 4, 3), "i2"),
    )
    save_model(model := load_model(source), path)
    save_model(model, path.with_suffix(".onnx"))
    wanted = run_litert(source, [codes])
    np.testing.assert_allclose(run_litert(path, [codes]), wanted, 0, 1)
    np.testing.assert_allclose(
        run_onnxruntime(path.with_suffix(".onnx"), {"t0": codes}), wanted, 0, 1
    )


@pytest.mark.parametrize("network", ["mobilenet_v3", "efficientnet", "shufflenet"])
def test_quantize_writes_a_full_integer_file_that_litert_runs_as_planned(network, path):
    b = float_networks.FloatBuilder()
    model, [x] = b.model(*getattr(float_networks, network)(b)), b.samples(1, seed=1)
    result = quantize(model, b.samples(8), output=path, effort="fast", activations="16", threads=1)
    [got], [planned] = run_as_source(path, x, "AUTO"), run_float(result.model, x)
    assert sqnr_db(got, planned) > 50 and len(float_tensors(path)) == 2
