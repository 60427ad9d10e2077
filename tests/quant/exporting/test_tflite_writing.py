"""Written .tflite files, checked in LiteRT with its reference kernels and with XNNPACK."""

import numpy as np
import onnx
import pytest

from eightfold.quant import load_model, quantize, save_model
from eightfold.runtime import ModelError, Session
from support.commands import write_cnn
from support.end_to_end import sqnr_db
from support.float_networks import FloatBuilder
from support.litert import Net, full_range_inputs, run_litert, unpack
from support.onnx_text import saved, text_model
from support.oracles import assert_close, random_inputs, run_float
from support.pictures import write_pictures
from support.random_graphs import random_graph
from support.tflite_export import KERNELS, KINDS, float_tensors, operator_kinds, run_as_source

f32 = np.float32
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


def export(b, outputs, path, effort="fast", **options):
    """Checks that the file is as close to float in LiteRT as the plan is on our kernels."""
    model, x = b.model(*outputs), b.samples(1, seed=1)[0]
    result = quantize(model, b.samples(12), output=path, effort=effort, threads=1, **options)
    wanted, planned = run_float(model, x), Session(result.model).run(x).values()
    for kernels in (*KERNELS, None):
        for got, plan, exact in zip(run_as_source(path, x, kernels), planned, wanted, strict=True):
            assert got.shape == exact.shape
            assert sqnr_db(got, exact) > max(sqnr_db(plan, exact) - 4, 12), kernels
    return result


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


@pytest.mark.parametrize("seed", range(16))
def test_a_random_float_graph_keeps_its_function(seed, path):
    model = random_graph(seed)
    save_model(model, path)
    x = random_inputs(model)
    for kernels in (*KERNELS, None):
        assert_close(run_as_source(path, x, kernels), run_float(model, x))


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("y = Pow(x, two)", 19),
        ("y = Resize(x, , , wide)", 19),  # in float32, 41 * (6 / 246) falls short of 1
        ("d = Cast<to=7>(x) n = Mul(d, two) y = Cast<to=1>(n)", 19),
        ("m = ReduceMax<keepdims=0>(x) y = Flatten<axis=0>(m)", 19),
        ('y = SpaceToDepth<blocksize=2, mode="CRD">(x)', 28),
    ],
)
def test_rare_spellings_keep_their_function(body, opset, path):
    if opset > onnx.defs.onnx_opset_version():
        pytest.skip("needs a newer onnx")
    proto = text_model(body, "float[1,3,4,6]", opset, two=2, wide=[1, 3, 4, 246])
    model = load_model(saved(proto, path.parent))
    save_model(model, path)
    x = random_inputs(model)
    assert_close(run_as_source(path, x, KERNELS[0]), run_float(model, x))


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_a_resize_that_keeps_its_aspect_has_one_scale(policy, path):
    body = f'y = Resize<axes=[2,3], keep_aspect_ratio_policy="{policy}">(x, , , box)'
    model = load_model(saved(text_model(body, "float[1,3,16,7]", box=[40, 12]), path.parent))
    save_model(model, path)
    x = random_inputs(model)
    assert_close(run_as_source(path, x, KERNELS[0]), run_float(model, x))


@pytest.mark.parametrize(("start", "step", "row"), [(1, 2**62, 1), (-2, -(2**62), 2)])
def test_a_slice_may_step_further_than_int32(start, step, row, path):
    proto = text_model(
        "y = Slice(x, start, step, axes, step)", "float[4,3]", start=[start], step=[step], axes=[0]
    )
    save_model(load_model(saved(proto, path.parent)), path)
    x = np.arange(12, dtype=f32).reshape(4, 3)
    assert_close(run_as_source(path, {"x": x}, KERNELS[0]), [x[row : row + 1]])


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("y = Slice(x, one, two, one, one)", [[2], [5]]),
        ("y = ReduceSum(x, zero)", [[5, 7, 9]]),
        ("y = ReduceMax(x, one)", [[3], [6]]),
    ],
)
def test_a_scalar_stands_for_a_list_of_one(body, wanted, path):
    proto = text_model(body, "float[2,3]", zero=0, one=1, two=2)
    save_model(load_model(saved(proto, path.parent)), path)
    [y] = run_as_source(path, {"x": np.array([[1, 2, 3], [4, 5, 6]], f32)}, KERNELS[0])
    assert y.tolist() == wanted


@pytest.mark.parametrize("middle", ["ReduceMean(t, one)", "Slice(t, one, three, one)"])
def test_a_scalar_list_survives_the_removal_of_transposes(middle, path):
    body = f"t = Transpose<perm=[0,2,3,1]>(x) m = {middle} y = Transpose<perm=[0,3,1,2]>(m)"
    save_model(load_model(saved(text_model(body, one=1, three=3), path.parent)), path)
    x = np.random.default_rng(0).random((1, 4, 6, 7), f32)
    wanted = x.mean(2, keepdims=True) if "Mean" in middle else x[:, :, 1:3]
    assert_close(run_as_source(path, {"x": x}, KERNELS[0]), [wanted])


def test_padding_a_scalar_leaves_it_as_it_is(path):
    body = "m = ReduceMax<keepdims=0>(x) y = Pad(m, none)"
    proto = text_model(body, "float[4]", none=np.zeros(0, "i8"))
    save_model(load_model(saved(proto, path.parent)), path)
    [y] = run_as_source(path, {"x": np.array([1, 7, 3, 2], f32)}, KERNELS[0])
    assert y == 7


@pytest.mark.parametrize(
    "body",
    [
        "y = ConvTranspose<dilations=[268435456,1]>(x, w)",
        'y = Pad<mode="edge">(x, pads)',
        "y = Resize(x, , , sizes)",
    ],
)
def test_a_few_bytes_cannot_ask_for_gigabytes_of_constants(body, path):
    constants = {"w": (1, 1, 3, 3), "pads": [0] * 7 + [2**30], "sizes": [1, 1, 1, 2**30]}
    model = load_model(saved(text_model(body, "float[1,1,1,1]", **constants), path.parent))
    with pytest.raises(ModelError, match=r"node 'y'.*bytes of indices or zero weights"):
        save_model(model, path)


@pytest.mark.parametrize("size", ["4,14", "12,3"])
def test_a_transposed_convolution_that_shrinks_by_output_shape_is_named(size, path):
    body = f"y = ConvTranspose<output_shape=[{size}], strides=[2,2]>(x, w)"
    with pytest.raises(ModelError, match=r"node 'y'.*output_shape is smaller than its input"):
        save_model(load_model(saved(text_model(body, w=(4, 2, 3, 3)), path.parent)), path)


@pytest.mark.parametrize(
    "reader",
    [
        "y = Softmax(u)",
        "y = ArgMax(u)",
        "y = Gather(u, pads)",
        "y = Pad(u, pads)",
        "y = BatchNormalization(u, c, c, c, c)",
        "y = DepthToSpace<blocksize=2>(u)",
        "q = QuantizeLinear(u, s) d = DequantizeLinear(q, s) y = Softmax(d)",
    ],
)
def test_an_unknown_operator_is_blamed_and_not_those_that_read_it(reader, path):
    proto = text_model(f"u = com.microsoft.Odd(x) {reader}", pads=[1] * 8, c=(4,), s=0.1)
    with pytest.raises(ModelError, match=r"express node 'u' \(Odd\): there is no such operator\. "):
        save_model(load_model(saved(proto, path.parent)), path)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("d = Cast<to=2>(x) y = Add(d, d)", "uint8"),
        ("d = Cast<to=7>(x) y = Div(d, two)", "int64"),
        ("d = Cast<to=7>(x) y = Abs(d)", "int64"),
        ("d = Cast<to=11>(x) y = Softmax(d)", "float64"),
        ("d = Cast<to=11>(x) y = ReduceSum(d)", "float64"),
        ("d = Cast<to=6>(x) y = MatMul(d, whole)", "int32"),
        ("d = Cast<to=6>(x) y = MatMul(d, d)", "int32"),
    ],
)
def test_what_litert_has_no_kernel_for_is_refused(body, cause, path):
    constants = {"two": 2, "whole": np.eye(2, dtype="i4")}
    model = load_model(saved(text_model(body, "float[2,2]", **constants), path.parent))
    with pytest.raises(ModelError, match=f"cannot express node 'y'.*{cause}"):
        save_model(model, path)


@pytest.mark.parametrize(
    ("body", "kind", "version"),
    [
        ("y = Conv(x, w)", "CONV_2D", 1),
        ("y = Conv<group=2>(x, halves)", "CONV_2D", 6),
        ("y = Conv<group=4, dilations=[1,2]>(x, single)", "DEPTHWISE_CONV_2D", 2),
        ("y = ConvTranspose(x, w)", "TRANSPOSE_CONV", 3),
        ("t = ConvTranspose(x, w) y = Relu(t)", "TRANSPOSE_CONV", 4),
        ("y = MatMul(x, matrix)", "FULLY_CONNECTED", 5),
    ],
)
def test_an_operator_declares_the_version_that_brought_its_options(body, kind, version, path):
    """The numbers are those of LiteRT's op_version.cc."""
    shapes = {"w": (4, 4, 1, 1), "halves": (4, 2, 1, 1), "single": (4, 1, 2, 2), "matrix": (7, 3)}
    model = load_model(saved(text_model(body, **shapes), path.parent))
    save_model(model, path)
    assert {KINDS[c.builtinCode]: c.version for c in unpack(path).operatorCodes}[kind] == version
    x = random_inputs(model)
    assert_close(run_as_source(path, x, "AUTO"), run_float(model, x))


@pytest.mark.parametrize(
    ("mean", "std", "opening"),
    [
        (0, 1, [("Sub", 127), ("Div", 128)]),
        (MEAN, STD, [("Mul", np.divide(STD, 128)), ("Add", np.subtract(MEAN, 127) / 128)]),
    ],
)
def test_pixels_keep_their_own_steps_through_a_normalisation_in_the_graph(mean, std, opening, path):
    write_cnn(source := path.with_suffix(".onnx"), opening=opening)
    write_pictures(images := path.parent / "images", [f"{index}.png" for index in range(8)])
    quantize(source, images, output=path, mean=mean, std=std, threads=1)
    graph = unpack(path).subgraphs[0]
    stem = graph.operators[operator_kinds(path).index("CONV_2D")]
    grid = graph.tensors[stem.inputs[0]].quantization
    assert (grid.scale[0], grid.zeroPoint[0]) == (pytest.approx(1 / 128, 1e-5), 127 - 128)


def test_a_layer_may_read_a_quantized_constant(path):
    body = """c = DequantizeLinear(k, s) m = MatMul(c, c) q = QuantizeLinear(m, s)
        d = DequantizeLinear(q, s) y = Add(x, d)"""
    model = load_model(
        saved(text_model(body, "float[2,2]", k=np.eye(2, dtype="i1"), s=1.0), path.parent)
    )
    save_model(model, path)
    x = random_inputs(model)
    assert_close(run_as_source(path, x, KERNELS[0]), run_float(model, x))


def hard_swish(b, x):
    gate = b.node("Clip", b.node("Add", x, f32(3)), f32(0), f32(6))
    return b.node("Div", b.node("Mul", x, gate), f32(6))


def pool(kind, kernel, **attributes):
    return lambda b, x: b.node(kind, x, kernel_shape=[kernel] * 2, strides=[2, 2], **attributes)


def grow(**attributes):
    shape = (8, 8 // attributes.get("group", 1), 3, 3)
    return lambda b, x: b.node("ConvTranspose", x, b.normal(*shape, spread=0.2), **attributes)


def resize(factor, **attributes):
    return lambda b, x: b.node("Resize", x, "", f32([1, 1, factor, factor]), **attributes)


DEPTHWISE = "DEPTHWISE_CONV_2D"
MIDDLES = {
    "relu6": (lambda b, x: b.node("Clip", x, f32(0), f32(6)), []),
    "hard swish": (hard_swish, [DEPTHWISE, "MUL"]),
    "scaled hard swish": (
        lambda b, x: b.node("Add", b.node("Mul", hard_swish(b, x), f32(-0.7)), f32(0.2)),
        [DEPTHWISE, "MUL", DEPTHWISE],
    ),
    "hard sigmoid": (lambda b, x: b.node("HardSigmoid", x), [DEPTHWISE]),
    "silu": (lambda b, x: b.activate(x, "SiLU"), ["LOGISTIC", "MUL"]),
    "sigmoid": (lambda b, x: b.node("Sigmoid", x), ["LOGISTIC"]),
    "tanh": (lambda b, x: b.node("Tanh", x), ["TANH"]),
    "leaky": (lambda b, x: b.node("LeakyRelu", x, alpha=0.1), ["LEAKY_RELU"]),
    "leaky and negative": (lambda b, x: b.node("LeakyRelu", x, alpha=-0.3), ["LEAKY_RELU"]),
    "erf": (lambda b, x: b.node("Erf", x), ["CAST", "ADD", "GATHER"]),
    "prelu": (lambda b, x: b.node("PRelu", x, b.normal(8, 1, 1, spread=0.3)), ["PRELU"]),
    "max pool": (pool("MaxPool", 3, pads=[1] * 4), ["PADV2", "MAX_POOL_2D"]),
    "rescaling average": (pool("AveragePool", 2), [DEPTHWISE]),
    "average of the inside": (pool("AveragePool", 3, pads=[1] * 4), ["PAD", DEPTHWISE, "MUL"]),
    "same transposed": (grow(strides=[2, 2], pads=[0, 0, 1, 1]), ["TRANSPOSE_CONV"]),
    "grouped transposed": (
        grow(strides=[2, 2], pads=[1] * 4, group=2, dilations=[2, 1]),
        ["TRANSPOSE_CONV", "SLICE"],
    ),
    "bilinear": (resize(2, mode="linear"), ["RESIZE_BILINEAR"]),
    "nearest": (resize(2), ["RESIZE_NEAREST_NEIGHBOR"]),
    "nearest at other places": (resize(1.3, nearest_mode="ceil"), ["GATHER", "GATHER"]),
    "pixel shuffle": (
        lambda b, x: b.node("DepthToSpace", b.layer(x, 8, 32), blocksize=2, mode="CRD"),
        ["CONV_2D", "GATHER", "DEPTH_TO_SPACE"],
    ),
}


@pytest.mark.parametrize("name", MIDDLES)
def test_an_operator_between_layers_is_integer(name, path):
    b, (middle, kinds) = FloatBuilder(), MIDDLES[name]
    export(b, [b.layer(middle(b, b.layer(b.image(), 3, 8, 3)), 8, 4)], path)
    assert operator_kinds(path) == ["QUANTIZE", "CONV_2D", *kinds, "CONV_2D", "DEQUANTIZE"]


def test_a_concatenation_has_one_grid_even_when_equalised(path):
    b = FloatBuilder()
    x = b.layer(b.image(), 3, 8, 3, then="Relu")
    capped = b.node("Clip", b.layer(b.node("Mul", x, f32(5)), 8, 8), f32(0), f32(6))
    joined = b.node("Concat", x, capped, b.layer(x, 8, 8, then="Sigmoid"), b.layer(x, 8, 8), axis=1)
    export(b, [b.layer(joined, 32, 4)], path, effort="default")
    graph = unpack(path).subgraphs[0]
    concat = graph.operators[operator_kinds(path).index("CONCATENATION")]
    grids = [graph.tensors[at].quantization for at in (*concat.inputs, *concat.outputs)]
    assert len({(grid.scale[0], grid.zeroPoint[0]) for grid in grids}) == 1


def test_a_flatten_needs_no_transpose_and_softmax_has_its_fixed_grid(path):
    b = FloatBuilder()
    features = b.node("Flatten", b.layer(b.image(size=(4, 6)), 3, 8, 3, then="Relu"))
    export(b, [b.node("Softmax", b.dense(features, 192, 5))], path)
    kinds = ["QUANTIZE", "CONV_2D", "RESHAPE", "FULLY_CONNECTED", "SOFTMAX", "DEQUANTIZE"]
    assert operator_kinds(path) == kinds and len(float_tensors(path)) == 2
    graph = unpack(path).subgraphs[0]
    grid = graph.tensors[graph.operators[4].outputs[0]].quantization
    assert (grid.scale[0], grid.zeroPoint[0]) == (1 / 256, -128)


def test_a_segmenter_is_integer_to_its_end_and_scored_in_its_own_layout(path):
    b = FloatBuilder()
    mask = resize(2, mode="linear")(b, b.layer(b.image(3, (4, 4)), 3, 8, 3))
    model = b.model(b.node("Sigmoid", mask))  # 8x8x8, so shapes do not tell the layout
    report = quantize(model, b.samples(8), b.samples(2), output=path, effort="fast").report
    assert report.outputs[0].sqnr_db > 35 and not report.float_ops
    assert len(float_tensors(path)) == 2 and "NHWC" in str(report)


def test_a_detectors_head_and_kept_layers_stay_float_and_are_listed(path):
    b = FloatBuilder()
    x = b.layer(b.layer(b.image(), 3, 8, 3, then="Relu"), 8, 8, then="Relu")
    boxes = b.node("Mul", b.node("Exp", b.layer(x, 8, 4)), f32(100))
    head = b.node("Concat", boxes, b.layer(x, 8, 2, then="Sigmoid"), axis=1)
    kept = [node for node in b.model(head).graph if node.op_type == "Conv"][1]
    report = export(b, [head], path, keep_float=kept.name or kept.outputs[0].name).report
    assert {op.op_type for op in report.float_ops} >= {"Conv", "Exp", "Sigmoid", "Concat"}
    assert "float operators: 1 CONV_2D, 1 EXP, 1 MUL, 1 LOGISTIC, 1 CONCATENATION" in str(report)


def test_a_signal_with_one_spatial_axis(path):
    b = FloatBuilder()
    x = b.node("Conv", b.float_input(np.zeros((1, 4, 20), f32)), b.normal(6, 4, 3), pads=[2, 0])
    x = b.node("MaxPool", x, kernel_shape=[2], strides=[2])
    export(b, [b.node("Conv", x, b.normal(5, 6, 1))], path)


def test_what_tflite_lacks_is_named_before_any_sample_is_read(path):
    b = FloatBuilder()
    y = b.node("Erf", b.node("Sin", b.layer(b.image(), 3, 8)))

    def samples():
        yield from b.samples(1)  # opening a source may look at its first
        pytest.fail("calibration started")

    with pytest.raises(ModelError, match=r"TFLite cannot express node '.*' \(Erf\)"):
        quantize(b.model(y), samples(), output=path)
    assert not path.exists()


@pytest.mark.parametrize("name", ["conv_fc_mnist_srq_a8w8", "micro_speech_quantized"])
def test_another_tools_int8_file_gives_the_same_bytes_once_rewritten(name, shared, path):
    source = next((shared / "formats").rglob(f"{name}.tflite"))
    save_model(model := load_model(source), path)
    x = list(full_range_inputs(model, free=1).values())
    np.testing.assert_array_equal(run_litert(path, x), run_litert(source, x))


def test_a_custom_operator_is_written_back(path):
    net = Net()
    y = net.op("LOGISTIC", net.input((1, 4)), out=net.tensor((1, 4)))
    source = net.save(path.with_stem("source"), net.op("Mine", y, custom=b"abc"))
    save_model(load_model(source), path)
    written = unpack(path)
    assert written.operatorCodes[1].customCode == b"Mine"
    assert bytes(written.subgraphs[0].operators[1].customOptions) == b"abc"
