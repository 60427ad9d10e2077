"""Every pass keeps what the graph computes, by onnxruntime with no optimisations of its own."""

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest
from onnx_ir.passes import common

from eightfold.quant import load_model, passes
from eightfold.quant.passes import simplify
from eightfold.runtime.graph.shapes import infer_shapes
from support.float_networks import FloatBuilder
from support.onnx_text import saved, text_model
from support.oracles import assert_close, random_inputs, run_onnxruntime
from support.random_graphs import random_graph

f32 = np.float32


def operators_after_simplifying(b, *outputs):
    simplified = simplify(b.model(*outputs))
    x = b.samples(1)[0]
    expected = run_onnxruntime(b.proto(*outputs), x)
    assert_close(run_onnxruntime(ir.to_proto(simplified), x), expected, 1e-5)
    assert [value.name for value in simplified.graph.outputs] == list(outputs)
    return [node.op_type for node in simplified.graph]


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_agree_after_every_pass(seed):
    model = random_graph(seed)
    x = random_inputs(model)
    expected = run_onnxruntime(ir.to_proto(model), x)
    assert_close(run_onnxruntime(ir.to_proto(simplify(model)), x), expected)
    for rewrite in (*passes._PASSES, passes.spell_batch_norm_as_conv):
        infer_shapes(model)
        if rewrite(model):
            common.RemoveUnusedNodesPass()(model)
            assert_close(run_onnxruntime(ir.to_proto(model), x), expected)


@pytest.mark.parametrize(("op_type", "group"), [("Conv", 1), ("Conv", 2), ("ConvTranspose", 2)])
def test_batch_norm_folds_in_each_of_its_spellings(op_type, group):
    b = FloatBuilder()
    y = b.node(op_type, b.image(4), b.normal(4, 4 // group, 3, 3), group=group)
    y = b.node("Mul", b.normal(4, 1, 1), b.batch_norm(y, 4))
    y = b.node("Sub", b.normal(1, 4, 1, 1), b.node("Add", y, f32(2)))
    assert operators_after_simplifying(b, b.node("Div", y, f32(3))) == [op_type]


def test_a_constant_along_the_width_is_not_taken_for_channels():
    b = FloatBuilder()
    y = b.node("Mul", b.layer(b.image(size=(4, 4)), 3, 4), b.normal(4))
    assert operators_after_simplifying(b, y) == ["Conv", "Mul"]


def test_shared_weights_and_a_second_reader_are_respected():
    b = FloatBuilder()
    x, weights = b.image(), b.constant(b.normal(4, 3, 1, 1))
    folded, kept = b.batch_norm(b.node("Conv", x, weights), 4), b.node("Conv", x, weights)
    scaled = b.node("Mul", kept, f32(2))
    assert operators_after_simplifying(b, folded, kept, scaled) == ["Conv", "Conv", "Mul"]


def test_a_dense_layer_becomes_one_gemm():
    b = FloatBuilder()
    assert operators_after_simplifying(b, b.batch_norm(b.classify(b.image(), 3), 10)) == [
        "GlobalAveragePool",
        "Flatten",
        "Gemm",
    ]


@pytest.mark.parametrize(("fill", "left"), [(0, ["Conv"]), (1, ["Pad", "Conv"])])
def test_only_zero_padding_folds(fill, left):
    b = FloatBuilder()
    padded = b.node("Pad", b.image(), np.array([0, 0, 0, 1, 0, 0, 2, 1]), f32(fill))
    assert operators_after_simplifying(b, b.layer(padded, 3, 4, 3, stride=2)) == left


def test_clamps_fuse():
    b = FloatBuilder()
    y = b.node("Min", b.node("Max", f32(0), b.node("Relu", b.image())), f32(0.5))
    assert operators_after_simplifying(b, y) == ["Clip"]


@pytest.mark.parametrize("by_abs", [True, False])
def test_a_spelled_out_prelu_fuses(by_abs):
    b = FloatBuilder()
    x, slope = b.image(), b.normal(3, 1, 1)
    if by_abs:
        negative = b.node("Mul", b.node("Mul", slope, b.node("Sub", x, b.node("Abs", x))), f32(0.5))
    else:
        negative = b.node("Mul", -slope, b.node("Relu", b.node("Neg", x)))
    assert operators_after_simplifying(b, b.node("Add", b.node("Relu", x), negative)) == ["PRelu"]


def test_a_flatten_by_shape_arithmetic_keeps_its_batch_open():
    b = FloatBuilder()
    x = b.image(declared=["n", 3, 16, 16])
    batch = b.node("Slice", b.node("Shape", x), np.array([0]), np.array([1]))
    y = b.node("Reshape", x, b.node("Concat", batch, np.array([-1]), axis=0))
    assert operators_after_simplifying(b, y) == ["Reshape"]


ABS = "r = Relu(x) n = Neg(x) q = Relu(n) y = Add(r, q)"
ROWS = "s = Shape(x) n = Slice(s, zero, one) m = Mul(n, k) t = Concat<axis=0>(m, rest) "
BACKWARDS = "s = Shape(x) t = Slice(s, far, far, zero, back) y = Expand(k, t)"
STEP = "g (int64 i, bool go) => (bool on, float[2,4] a) { on = Identity(go) a = Relu(x) }"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("body", "x", "y"),
    [
        ("y = ReduceMean(x, axes)", "float[1,2,2,2,2,2]", "y"),
        (ABS, "double[2,4]", "y"),
        (ABS, "int32[2,4]", "y"),
        ("y = Min(x, top)", "float[2,4]", "y"),
        (ROWS + "y = Reshape(x, t)", "float[n,4,3]", "float[n,6] y"),
        (ROWS + "y = Reshape(x, t)", "float[n,4,3]", "float[1,6] y"),
        (BACKWARDS, "float[3,n]", "y"),
        (f'y = Loop<body={STEP}>(k, "")', "float[2,4]", "y"),
    ],
)
def test_a_rewrite_stops_where_it_would_not_hold(body, x, y, tmp_path):
    bounds = {"zero": [0], "one": [1], "far": [-9], "back": [-1], "top": np.inf}
    proto = text_model(body, x, outputs=y, axes=[2, 3, 4, 5], k=2, rest=[6], **bounds)
    model = simplify(load_model(saved(proto, tmp_path)))
    inputs = random_inputs(model)
    assert_close(run_onnxruntime(ir.to_proto(model), inputs), run_onnxruntime(proto, inputs))


@pytest.mark.parametrize("name", ["resnet18-flowers", "efficientnet-lite0-flowers"])
def test_reference_models_fold_to_float_rounding(reference_models, name):
    model = load_model(reference_models / f"{name}.onnx")
    folded, x = simplify(model), random_inputs(model)
    assert {"BatchNormalization", "Pad", "Concat"}.isdisjoint(n.op_type for n in folded.graph)
    expected = run_onnxruntime(reference_models / f"{name}.onnx", x)
    assert_close(run_onnxruntime(ir.to_proto(folded), x), expected, 2e-5)


@pytest.mark.parametrize("kind", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, "])
@pytest.mark.parametrize("how", ["strides=[3,3]", "strides=[2,3], pads=[1,0,1,1]"])
def test_onnxruntime_infers_the_true_size_of_a_pool_that_drops_a_window(kind, how, tmp_path):
    body = f"y = {kind}kernel_shape=[2,2], {how}, ceil_mode=1>(x)"
    proto = text_model(body, "float[1,4,7,6]")
    model = simplify(load_model(saved(proto, tmp_path)))
    x, written = random_inputs(model), ir.to_proto(model)
    assert_close(run_onnxruntime(written, x), expected := run_onnxruntime(proto, x))
    del written.graph.value_info[:]
    written.graph.output[0].type.tensor_type.ClearField("shape")
    session = onnxruntime.InferenceSession(written.SerializeToString())
    assert tuple(session.get_outputs()[0].shape) == expected[0].shape


def text_operators(tmp_path, body, x, **constants):
    """Those left by `simplify`, which must keep the result at any batch."""
    proto = text_model(body, x, **constants)
    simplified = simplify(load_model(saved(proto, tmp_path)))
    sizes = [size.dim_value or 3 for size in proto.graph.input[0].type.tensor_type.shape.dim]
    feeds = {"x": np.random.default_rng(0).normal(size=sizes).astype(f32)}
    expected = run_onnxruntime(proto, feeds)
    assert_close(run_onnxruntime(ir.to_proto(simplified), feeds), expected, 1e-5)
    return [node.op_type for node in simplified.graph]


NORMED = {name: (4,) for name in ("gain", "shift", "mean", "variance", "bias")}
NORMED |= {"w": (4, 4), "filters": (4, 4, 4), "one": (1, 4, 2), "three": (3, 4, 2)}


@pytest.mark.parametrize(
    ("before", "folds"),
    [
        ("p = MatMul(x, w) t = Flatten<axis=2>(p)", True),
        ("p = MatMul(x, w) s = Add(p, bias) t = Transpose<perm=[0,2,1]>(s)", True),
        ("p = Conv(x, filters) t = Flatten(p)", True),
        ("p = MatMul(x, w) s = Transpose<perm=[0,2,1]>(p) t = Flatten<axis=2>(s)", False),
        ("p = Conv<pads=[2,1]>(x, filters) t = Flatten<axis=2>(p)", False),
        ("p = MatMul(x, w) t = Flatten<axis=2>(p) other = Relu(p)", False),
        ("p = Conv(x, one) s = Conv(x, three) t = Concat<axis=1>(p, s)", True),
        ("p = Conv(x, one) c = Conv(x, three) s = Relu(c) t = Concat<axis=1>(p, s)", False),
        ("p = Conv(x, filters) s = Conv(x, filters, bias) t = Concat<axis=2>(p, s)", False),
    ],
)
def test_a_batch_norm_folds_through_moves_that_keep_the_channels(before, folds, tmp_path):
    body = f"{before} y = BatchNormalization(t, gain, shift, mean, variance)"
    outputs = "y, other" if "other" in before else "y"
    found = text_operators(tmp_path, body, "float[n,4,4]", outputs=outputs, **NORMED)
    remains = found.count("BatchNormalization") + found.count("Conv") - before.count("Conv")
    assert remains == (not folds)


@pytest.mark.parametrize("is_first", [False, True])
def test_a_batch_norm_folds_into_the_next_dense_layer_unless_it_scales_the_input(
    is_first, tmp_path
):
    body = "t = Relu(x)" if is_first else "p = Gemm(x, w) t = Relu(p)"
    body += " s = BatchNormalization(t, gain, shift, mean, variance) y = Gemm(s, w, bias)"
    found = text_operators(tmp_path, body, "float[n,4]", **NORMED)
    assert ("BatchNormalization" in found) == is_first


@pytest.mark.parametrize(("stride", "first"), [(4, 0), (3, 0), (4, 1)])
def test_as_strided_in_order_is_dropped_with_an_open_batch(stride, first, tmp_path):
    body = """
        sizes = Shape<end=1>(x) n = Squeeze(sizes) images = Range(first, n, one)
        starts = Mul(images, stride) column = Unsqueeze(starts, axes) at = Add(column, within)
        flat = Reshape(x, all) same = Gather(flat, at) y = Relu(same)
    """
    numbers = {"first": first, "one": 1, "stride": stride, "axes": [1, 2], "all": [-1]}
    within = np.arange(4).reshape(1, 4, 1)
    found = text_operators(tmp_path, body, "float[n,4,1]", within=within, **numbers)
    assert ("Gather" not in found) == ((stride, first) == (4, 0))


@pytest.mark.parametrize(("other", "is_dropped"), [("x", True), ("row", False)])
def test_a_gate_is_not_expanded_with_an_open_batch(other, is_dropped, tmp_path):
    body = f"""
        n = Shape<end=1>(x) sizes = Concat<axis=0>(n, rest) gate = GlobalAveragePool(x)
        row = ReduceMax(x, two) whole = Expand(gate, sizes) y = Mul({other}, whole)
    """
    found = text_operators(tmp_path, body, "float[n,4,5,6]", rest=[4, 5, 6], two=[2])
    assert ("Expand" not in found) == is_dropped


@pytest.mark.parametrize(
    ("fill", "after", "window", "folds"),
    [
        (-np.inf, 1, "strides=[2,2]", True),
        (np.finfo(f32).min, 1, "ceil_mode=1", True),
        (-np.inf, 1, "strides=[2,2], ceil_mode=1", False),
        (-np.inf, 1, "pads=[0,0,2,2]", False),
        (-np.inf, -1, "strides=[2,2]", False),
        (-1, 1, "strides=[2,2]", False),
    ],
)
def test_padding_that_never_wins_folds_into_a_max_pool(fill, after, window, folds, tmp_path):
    body = f"t = Pad(x, pads, fill) y = MaxPool<kernel_shape=[3,3], {window}>(t)"
    constants = {"pads": [0, 0, 1, 0, 0, 0, after, after], "fill": f32(fill)}
    if "pads" in window:  # a window of padding alone would be infinite
        constants["fill"] = np.finfo(f32).min
    assert ("Pad" not in text_operators(tmp_path, body, "float[1,2,6,7]", **constants)) == folds
