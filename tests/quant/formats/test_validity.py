"""A graph that no runtime would run is refused as it is read. Fuzzing found most of these."""

import numpy as np
import onnx
import pytest

from eightfold.quant import load_model, save_model
from eightfold.quant.cli import main
from eightfold.quant.passes import simplify
from eightfold.runtime import ModelError, Session
from support.onnx_text import saved, text_model
from support.oracles import assert_close, random_inputs, run_float, run_onnxruntime

W = (4, 4, 3, 3)
BRANCH = "g () => (float[1,4,6,7] a) { b = Relu(x) }"
STEP = "g (int64 i, bool go, float[1,4,6,7] s) => (bool on, float[1,4,6,7] a)"


def branches(nodes, outputs="float[1,4,6,7] a"):
    other = "h () => (float[1,4,6,7] e) { e = Neg(x) }"
    return f"y = If<then_branch=g () => ({outputs}) {{ {nodes} }}, else_branch={other}>(c)"


def loop(nodes):
    return f"y = Loop<body={STEP} {{ on = Identity(go) {nodes} }}>(n, c, x)"


def case(body, cause, **options):
    return pytest.param(body, options, cause, id=f"{body} {cause}")


@pytest.mark.parametrize(
    ("body", "options", "cause"),
    [
        case("y = Conv<strides=[0,1]>(x, w)", "0 in its strides", w=W),
        case("y = Conv<dilations=[1]>(x, w)", "2 dilations", w=W),
        case("y = Conv<pads=[0,0,0,-1]>(x, w)", "-1 in its pads", w=W),
        case('y = Conv<auto_pad="same">(x, w)', "auto_pad is 'same'", w=W),
        case("y = Conv<kernel_shape=[2,2]>(x, w)", "kernel_shape", w=W),
        case("y = Conv(x, w)", "take 3 channels", w=(4, 3, 3, 3)),
        case("y = Conv(x, w)", "larger than its padded input", w=(4, 4, 7, 7)),
        case(
            "y = AveragePool<kernel_shape=[7,7], strides=[7,7], count_include_pad=1>(x)",
            "runtimes differ",
        ),
        case("y = Conv(x, w, b)", "bias must have 4", w=W, b=(3,)),
        case("y = ConvTranspose(x, w)", "take 3 channels", w=(3, 4, 3, 3)),
        case("y = com.microsoft.FusedConv<strides=1.0>(x, w)", "Mismatched attribute", w=W),
        case("y = Gemm(x, w, b)", "bias does not fit", x="float[1,4]", w=(4, 3), b=(4,)),
        case("y = Add(x, c)", "Incompatible dimensions", c=(5,)),
        case("y = Add(x, c)", "inconsistent type", c=[1]),
        case('y = Min(x, "", c)', "left out", c=()),
        case("y = Affine<beta=inf>(x)", r"\(Affine\) is malformed", x="int64[1]", opset=7),
        case("y = PRelu(x, c)", "slopes", c=(4,)),
        case("y = BatchNormalization(x, c, c, c, c)", "each channel", c=(3,)),
        case("y = LayerNormalization(x, c)", "does not fit its input", c=(4,)),
        case("y = LayerNormalization(x, c, d)", "does not fit its input", c=(7,), d=(4,)),
        case("y = RMSNormalization(x, c)", "does not fit its input", c=(4,), opset=23),
        case("y = GroupNormalization<num_groups=2>(x, c, d)", "differ", c=(4,), d=(3,), opset=21),
        case("y = QuantizeLinear(x, s)", "scales do not fit axis 1", s=(3,)),
        case("y = Transpose<perm=[0,1,2]>(x)", "not an order"),
        case("y = Reshape(x, s)", "cannot become", s=[5, -1]),
        case("s = Shape(x) t = Add(s, s) y = Reshape(x, t)", r"cannot become \[2, 8, 12, 14\]"),
        case("y = Slice(x, a, a, b)", "4 in its axes", a=[1], b=[4]),
        case("y = Gather(x, i)", "1 in its indices", i=[1]),
        case('y = Pad<mode="">(x, p)', "mode is ''", p=[0] * 8),
        case('y = Resize(x, "", s)', "resizes by", s=[1.0, 1, 1, np.nan]),
        case("y = ArgMax(x)", "axes", x="float"),
        case("y = Softmax<axis: int = @other>(x)", "has no value"),
        case("y = Relu(x)", "gives FLOAT, but 'y' is INT64", outputs="int64[1,4,6,7] y"),
        case("y = Relu<body=g () => (float a) { a = Relu(x) }>(x)", "not a valid Relu"),
        case("c = Constant<int=1>() y = Add(x, c)", "not a valid Constant"),
        case(f"y = If<then_branch={BRANCH}, else_branch={BRANCH}>(c)", "output 'a'", c=True),
        case(branches('[inner] a = Min(x, "", x)'), "'inner'.*left out", c=True),
        case(branches("a, b = Split<num_outputs=1>(x)"), "has 2 outputs", c=True),
        case(branches("a = Relu(x)", outputs=""), "0 inputs and 1 outputs", c=True),
        case(loop("a = LpPool<kernel_shape=[1,1], strides=[0,0]>(s)"), "strides", n=2, c=True),
        case("y = Loop<body=g () => () {}>(n)", r"\(Loop\).*input size 1", n=2),
        case("y = If<then_branch=1, else_branch=2>(c)", "Mismatched attribute", c=True),
        case("y = Scan<body=g (s) => (a) { a = Relu(s) }>(x)", "'num_scan_inputs' is missing"),
        case(
            'y = Scan<num_scan_inputs=1, body=g (s) => (a) { a = Relu(s) }>("", x)',
            "Scan of opset 8",
            opset=8,
        ),
    ],
)
def test_a_fault_is_named_with_its_file(body, options, cause, tmp_path):
    with pytest.raises(ModelError, match=f"source.onnx: .*{cause}"):
        load_model(saved(text_model(body, **options), tmp_path))


@pytest.mark.parametrize(
    "body",
    [
        loop('b = Resize(s, "", k) a = Add(b, x)'),
        branches("a = Reshape(x, odd)", outputs="a"),  # never taken
        "y = Scan<num_scan_inputs=1, body=g (float[4,6,7] s) => (a) { a = Relu(s) }>(x)",
        # One part of the Split is computed before the other.
        "p, q = Split<num_outputs=2>(two) a = Reshape(x, p) t = Mul(p, q) y = Reshape(a, t)",
        "s = Shape(x) t = Slice(s, none, none) y = Reshape(x, t)",
    ],
)
def test_an_unusual_graph_is_read_and_simplified(body, tmp_path):
    constants = {"n": 2, "k": [1.0] * 4, "odd": [5, 1, 1, 1], "two": [-1, 1]}
    constants |= {"c": "Loop" in body, "none": np.zeros(0, np.int64)}
    proto = text_model(body, "float[1,4,6,7]" if "Shape" not in body else "float[m,4]", **constants)
    model = simplify(load_model(saved(proto, tmp_path)))
    inputs = random_inputs(model)
    assert_close(run_float(model, inputs), run_onnxruntime(proto, inputs))


@pytest.mark.parametrize(("opset", "source"), [(18, "absent"), (-2, "a")])
def test_a_function_that_cannot_be_inlined_is_named(opset, source, tmp_path):
    proto = text_model("y = own.f(x)", outputs="float[1,4,6,7] y")
    proto.opset_import.add(domain="own", version=1)
    head = f'<domain: "own", opset_import: ["": {opset}]> f (a) => (b)'
    proto.functions.append(onnx.parser.parse_function(f"{head} {{ b = Relu({source}) }}"))
    with pytest.raises(ModelError, match=r"source\.onnx: its functions cannot be inlined"):
        load_model(saved(proto, tmp_path))


def test_an_input_that_is_declared_twice_may_have_an_open_size(tmp_path):
    proto = text_model("y = Relu(x)", "float[1] x, float[-3]")
    assert not load_model(saved(proto, tmp_path)).graph.inputs[1].shape.is_static()


def test_a_custom_operator_needs_its_options_in_tflite(tmp_path):
    proto = text_model("y = org.tflite.Own(x)", outputs="float[1] y")
    proto.opset_import.add(domain="org.tflite", version=1)
    with pytest.raises(ModelError, match="lacks its custom_options"):
        save_model(load_model(saved(proto, tmp_path)), tmp_path / "m.tflite")


def test_an_input_needs_a_type(tmp_path):
    proto = text_model("y = Relu(x)")
    proto.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.UNDEFINED
    with pytest.raises(ModelError, match="input 'x' has no type"):
        load_model(saved(proto, tmp_path))


@pytest.mark.parametrize("read", [load_model, Session])
def test_weights_saved_without_values_are_not_taken_for_zeros(read, tmp_path):
    proto = text_model("y = Conv(x, w)", w=(2, 4, 1, 1))
    proto.graph.initializer[0].ClearField("raw_data")
    with pytest.raises(ModelError, match="tensor 'w' has no values"):
        read(saved(proto, tmp_path))


def test_the_data_of_a_constant_node_must_fit_its_shape(tmp_path):
    proto = text_model("y = Constant<value=float[2] {1, 2}>()")
    proto.graph.node[0].attribute[0].t.dims[0] = 3
    with pytest.raises(ModelError, match="does not fit its shape"):
        load_model(saved(proto, tmp_path))


@pytest.mark.parametrize("dtype", ["float", "float16"])
def test_a_stale_declared_shape_is_corrected(dtype, tmp_path):
    body = "a = Identity(x) y = ReduceMax<keepdims=0>(a, axes)"
    proto = text_model(body, f"{dtype}[1,4,6,7]", outputs=f"{dtype}[8,4,1] y", axes=[2, 3])
    element = proto.graph.input[0].type.tensor_type.elem_type
    proto.graph.value_info.append(onnx.helper.make_tensor_value_info("a", element, [8, 4]))
    model = load_model(saved(proto, tmp_path))
    assert model.graph.outputs[0].shape == [1, 4]
    save_model(model, tmp_path / "m.tflite")


def test_a_pool_with_ceil_mode_has_the_size_that_runtimes_give_it(tmp_path):
    pool = "p = MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)"
    proto = text_model(f"{pool} y = Reshape(p, s)", "float[1,1,5,5]", outputs="float[9] y", s=[9])
    assert load_model(saved(proto, tmp_path)).graph.outputs[0].shape == [9]


def test_a_size_of_zero_in_an_input_may_be_filled_in(tmp_path):
    source = saved(text_model("y = Conv(x, w)", "float[0,4,0,0]", w=W), tmp_path)
    assert main(["convert", str(source), str(tmp_path / "m.tflite"), "--input-shape=1,4,5,5"]) == 0
    assert load_model(tmp_path / "m.tflite").graph.outputs[0].shape == [1, 3, 3, 4]


def test_sizes_that_are_filled_in_later_are_checked_too(tmp_path):
    model = load_model(saved(text_model("y = Reshape(x, s)", "float[n,3]", s=[2, 3]), tmp_path))
    with pytest.raises(ModelError, match=r"m.tflite: .*cannot become \[2, 3\]"):
        save_model(model, tmp_path / "m.tflite")


@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool"])
def test_a_pool_that_overhangs_by_less_than_its_stride_is_read_as_onnxruntime_runs_it(
    tmp_path, pool
):
    body = f"a = Conv(x, w) b = {pool}<kernel_shape=[3,3], strides=[2,2]>(a) y = Conv(b, w)"
    path = saved(text_model(body, x="float[1,4,2,2]", w=(4, 4, 1, 1)), tmp_path)
    outputs = Session(load_model(path)).run({"x": np.ones((1, 4, 2, 2), np.float32)})
    assert outputs["y"].shape == (1, 4, 1, 1)


def test_a_layer_that_tflite_refuses_is_named_though_its_activation_could_be_fused(tmp_path):
    proto = text_model("c = Conv(x, w) y = Relu(c)", x="float[1,2,4,4,4]", w=(2, 2, 1, 1, 1))
    with pytest.raises(ModelError, match="more than two spatial axes"):
        save_model(load_model(saved(proto, tmp_path)), tmp_path / "net.tflite")


def test_a_norm_that_lists_an_axis_twice_is_recognised(tmp_path):
    body = "s = Mul(x, x) m = ReduceMean(s, axes) v = Add(m, e) r = Sqrt(v) y = Div(x, r)"
    proto = text_model(body, axes=[3, -1], e=1e-5)
    model = simplify(load_model(saved(proto, tmp_path)))
    assert [node.op_type for node in model.graph] == ["RMSNormalization"]
    inputs = random_inputs(model)
    assert_close(run_float(model, inputs), run_onnxruntime(proto, inputs))


@pytest.mark.parametrize("ending", [".c", ".tflite"])
@pytest.mark.parametrize(
    ("epsilon", "scale"), [(np.nan, 0.1), (-1, 0.1), (1e-5, np.nan), (1e-5, 0.0)]
)
def test_an_impossible_epsilon_or_scale_names_its_node(epsilon, scale, ending, tmp_path):
    body = f"""[odd] a = QuantizeLinear(x, s, z) b = DequantizeLinear(a, s, z)
        [odd_norm] n = LayerNormalization<epsilon={epsilon:f}>(b, g)
        c = QuantizeLinear(n, t, z) y = DequantizeLinear(c, t, z)"""
    proto = text_model(body, opset=21, s=scale, t=0.1, z=np.int16(0), g=(7,))
    with pytest.raises(ModelError, match="'odd"):
        save_model(load_model(saved(proto, tmp_path)), tmp_path / f"m{ending}")


def test_a_branch_that_is_never_taken_may_resize_by_infinity(tmp_path):
    proto = text_model(branches("a = Resize(x, s)"), opset=10, c=False, s=[1, 1, np.inf, 0.5])
    model = load_model(saved(proto, tmp_path))
    inputs = random_inputs(model)
    assert_close(run_float(model, inputs), [-inputs["x"]])
