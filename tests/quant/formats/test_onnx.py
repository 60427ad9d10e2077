import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx.reference import ReferenceEvaluator

from eightfold.quant import load_model, save_model
from eightfold.quant.formats import source_files
from eightfold.quant.passes import simplify
from eightfold.runtime import ModelError, Session
from eightfold.runtime.graph.nodes import constant_of
from support.onnx_text import saved, text_model
from support.oracles import assert_close, random_inputs, run_float, run_onnxruntime, run_openvino

CONV = {"w": (3, 4, 3, 3), "b": (3,)}


def operators(model):
    return [node.op_type for node in model.graph]


def check_standard_and_equal(proto, folder, oracle=None, tolerance=1e-4):
    model = load_model(saved(proto, folder))
    assert {node.domain for node in model.graph} == {""} and model.opset_imports[""] >= 13
    inputs = random_inputs(model)
    assert_close(run_float(model, inputs), run_onnxruntime(oracle or proto, inputs), tolerance)
    return model


@pytest.mark.parametrize(
    ("opset", "body", "constants"),
    [
        (7, 'y = Upsample<mode="nearest", scales=[1.0, 1.0, 1.5, 2.0]>(x)', {}),
        (7, "y = ImageScaler<scale=2.0, bias=[1.0, 2.0, 3.0, 4.0]>(x)", {}),
        (7, "y = Affine<alpha=2.0, beta=1.0>(x)", {}),
        (7, "y = BatchNormalization<spatial=0>(x, a, a, a, a)", {"a": (4, 6, 7)}),
        (8, "y = BatchNormalization<spatial=1>(x, a, a, a, a)", {"a": (4,)}),
        (9, 'y = Upsample<mode="linear">(x, s)', {"s": [1, 1, 1.5, 2]}),
        (9, "a = Slice<starts=[0, 1], ends=[1, 3]>(x) y = Clip<min=0.0>(a)", {}),
        (10, "y = Resize(x, s)", {"s": [1, 1, 0.6, 0.7]}),
        (10, "y = Pad<pads=[0, 0, 1, 1, 0, 0, 1, 1], value=2.0>(x)", {}),
        (
            11,
            'y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn", '
            'nearest_mode="floor">(x, r, s)',
            {"r": (0,), "s": [1, 1, 1.5, 2]},
        ),
        (12, "y = Softmax(x)", {}),
    ],
)
def test_old_opsets_keep_their_meaning(opset, body, constants, tmp_path):
    check_standard_and_equal(text_model(body, opset=opset, **constants), tmp_path)


def test_an_old_softmax_on_the_last_axis_stays_one_node(tmp_path):
    proto = text_model("s = Shape(x) a = Reshape(x, s) y = Softmax<axis=3>(a)", opset=9)
    assert operators(check_standard_and_equal(proto, tmp_path)) == ["Shape", "Reshape", "Softmax"]


@pytest.mark.parametrize("opset", [11, 19])
@pytest.mark.parametrize(
    "activation",
    [
        *(f'"{kind}"' for kind in ("Relu", "Tanh", "Sigmoid", "HardSwish")),
        '"LeakyRelu", activation_params=[2.0]',
        '"Clip", activation_params=[-1.0, 0.5]',
        '"HardSigmoid", activation_params=[2.0, 5.0]',
    ],
)
def test_fused_and_channels_last_convolutions(activation, opset, tmp_path):
    attributes = f"<pads=[1, 0, 1, 0], activation={activation}>"
    fused = f"y = com.microsoft.FusedConv{attributes}(x, w, b, z)"
    check_standard_and_equal(text_model(fused, opset=opset, z=(1, 3, 6, 5), **CONV), tmp_path)
    wrapped = "t = Transpose<perm=[0,3,1,2]>(x) c = com.microsoft.FusedConv{}(t, w, b) "
    bodies = (
        f"y = com.ms.internal.nhwc.Conv{attributes}(x, w, b)",
        wrapped.format(attributes) + "y = Transpose<perm=[0,2,3,1]>(c)",
    )
    proto, oracle = (text_model(body, "float[1,6,7,4]", opset, **CONV) for body in bodies)
    check_standard_and_equal(proto, tmp_path, oracle)


@pytest.mark.parametrize(
    "call",
    [
        'FusedGemm<transB=1, activation="LeakyRelu", activation_alpha=0.3>(x, w, b)',
        "QuickGelu(x)",
        "Gelu(x)",
        "BiasGelu(x, b)",
    ],
)
def test_other_fused_operators(call, tmp_path):
    proto = text_model(f"y = com.microsoft.{call}", "float[2,3]", w=(3, 3), b=(3,))
    check_standard_and_equal(proto, tmp_path)


def test_quantized_operators_become_qdq_that_runs_on_integers(tmp_path):
    rng = np.random.default_rng(0)
    proto = text_model(
        """
        q = com.microsoft.QuantizeLinear(x, s, z)
        c = QLinearConv<pads=[1,1,1,1]>(q, s, z, w, ws, wz, t, z, bias)
        a = com.microsoft.QLinearAdd(c, t, z, q, s, z, t, z)
        p = MaxPool<kernel_shape=[2,2]>(a)
        v = com.microsoft.QLinearAveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(p, t, z, s, z)
        j = com.microsoft.QLinearConcat<axis=1>(t, z, p, t, z, v, s, z)
        g = com.microsoft.QLinearGlobalAveragePool(j, t, z, t, z)
        f = Flatten(g)
        y = com.microsoft.QGemm<transB=1>(f, t, z, dense, ws, wz, bias)
        """,
        outputs="y, uint8[1,4,5,6] p",
        s=0.031,
        t=0.047,
        z=np.uint8(120),
        w=rng.integers(-60, 60, (4, 4, 3, 3), np.int8),
        dense=rng.integers(-60, 60, (4, 8), np.int8),
        ws=np.float32([3, 4, 5, 6]) / 1000,
        wz=np.zeros(4, np.int8),
        bias=rng.integers(-999, 999, 4, np.int32),
    )
    model = check_standard_and_equal(proto, tmp_path, tolerance=0.02)
    assert not Session(model).float_nodes


def test_quantized_pointwise_operators_and_matmul(tmp_path):
    proto = text_model(
        """
        q = QuantizeLinear(x, s, z)
        a = com.microsoft.QLinearSigmoid(q, s, z, s, z)
        b = com.microsoft.QLinearLeakyRelu<alpha=0.3>(q, s, z, s, z)
        c = com.microsoft.QLinearMul(a, s, z, b, s, z, s, z)
        d = QLinearMatMul(c, s, z, w, ws, wz, s, z)
        y = com.microsoft.QLinearSoftmax<axis=-1, opset=13>(d, s, z, share, none)
        """,
        s=0.031,
        z=np.uint8(120),
        w=np.arange(-10, 11, dtype=np.int8).reshape(7, 3),
        ws=np.float32([3, 4, 5]) / 100,
        wz=np.zeros(3, np.int8),
        share=1 / 256,
        none=np.uint8(0),
    )
    check_standard_and_equal(proto, tmp_path, tolerance=0.02)


@pytest.mark.parametrize(
    "body",
    [
        "y = QLinearConv(q, s, z, w, scales, zero, s, z)",
        "y = QLinearConv(q, s, z, w, s, zeros, s, z)",
        "y = QLinearMatMul(q, s, z, m, scales, zero, s, z)",
        "y = QLinearMatMul(q, s, z, m, scale_row, zero_row, s, z)",
        "c = QLinearConv(q, s, z, w, s, zero, s1, z1) y = MaxPool<kernel_shape=[2,2]>(c)",
        "y = com.microsoft.QLinearAdd(q, s, z, q, s, z, s)",
        "p = QuantizeLinear<output_dtype=3>(x, s) f = Flatten(p) "
        "y = com.microsoft.QLinearSigmoid(f, s, zero, s, z)",
    ],
)
def test_quantized_operators_broadcast_their_grids_and_keep_int8(body, tmp_path):
    rng, scales = np.random.default_rng(0), np.float32([3, 4, 5, 6]) / 1000
    proto = text_model(
        f"q = QuantizeLinear(x, s, z) {body}",
        opset=21,
        s=0.031,
        z=np.int8(3),
        s1=[0.031],
        z1=np.int8([3]),
        w=rng.integers(-60, 60, (4, 4, 1, 1), np.int8),
        m=rng.integers(-60, 60, (7, 4), np.int8),
        scales=scales,
        scale_row=scales[None],
        zero=np.int8(0),
        zeros=np.zeros(4, np.int8),
        zero_row=np.zeros((1, 4), np.int8),
    )
    assert not Session(check_standard_and_equal(proto, tmp_path, tolerance=0.02)).float_nodes


@pytest.mark.parametrize("suffix", [".onnx", ".xml"])
def test_half_precision_is_float32_inside_and_keeps_its_boundary(suffix, tmp_path):
    rng = np.random.default_rng(0)
    halves = {name: np.float16(rng.uniform(0.1, 1, shape)) for name, shape in CONV.items()}
    body = "c = Conv(x, w) y = BatchNormalization(c, b, b, b, b) z = Relu(y)"
    outputs = "float16[1,3,4,5] y, float16[1,3,4,5] z"
    proto = text_model(body, "float16[1,4,6,7]", outputs=outputs, **halves)
    first = load_model(saved(proto, tmp_path))
    save_model(first, tmp_path / f"m{suffix}")
    model = load_model(tmp_path / f"m{suffix}")
    assert sorted(operators(model)) == sorted(operators(first))
    ends = [*model.graph.inputs, *model.graph.outputs]
    assert [(v.name, v.dtype) for v in ends] == [(name, ir.DataType.FLOAT16) for name in "xyz"]
    assert {v.dtype for v in model.graph.initializers.values()} == {ir.DataType.FLOAT}
    assert sorted(operators(simplify(model))) == ["Cast", "Cast", "Cast", "Conv", "Relu"]
    inputs = random_inputs(model)
    expected = ReferenceEvaluator(proto).run(None, inputs)
    run = run_openvino if suffix == ".xml" else run_onnxruntime
    assert_close(run(tmp_path / f"m{suffix}", inputs), expected, 3e-3)


def test_functions_are_inlined_and_minus_one_is_an_open_size(tmp_path):
    proto = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17, "my": 1]>
        g (float[-1,3] x) => (float[-1,3] y) { y = my.Twice(x) }
        <domain: "my", opset_import: ["": 17]> Twice (a) => (b) { b = Add(a, a) }"""
    )
    assert str(check_standard_and_equal(proto, tmp_path).graph.inputs[0].shape) == "[None,3]"


@pytest.mark.parametrize(
    ("name", "form"),
    [("m.onnxtxt", "onnxtxt"), ("m.pbtxt", "textproto"), ("M.EXPECT", "textproto")],
)
def test_text_forms(name, form, tmp_path):
    proto, path = (
        text_model("y = Conv(x, w, b)", outputs="float[1,3,4,5] y", **CONV),
        tmp_path / name,
    )
    onnx.save(proto, path, form)
    text = path.read_text()
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    inputs = random_inputs(load_model(path))
    assert_close(run_float(load_model(path), inputs), run_onnxruntime(proto, inputs))
    path.write_text(text[: len(text) // 2])
    with pytest.raises(ModelError, match="not an ONNX model in text form"):
        load_model(path)


@pytest.fixture
def external(tmp_path):
    (tmp_path / "net").mkdir()
    path, proto = tmp_path / "net/m.onnx", text_model("y = Conv(x, w, b)", **CONV)
    onnx.save(proto, path, save_as_external_data=True, location="m.data", size_threshold=0)
    return path


def test_external_data_is_found_beside_the_model_and_held_in_memory(external):
    data = external.with_name("m.data")
    assert source_files(external) == [external, data]
    expected, model = onnx.load(external).graph.initializer[0], load_model(external)
    data.write_bytes(bytes(9))
    assert constant_of(model.graph.initializers["w"]).tobytes() == expected.raw_data
    with pytest.raises(ModelError, match=r"m\.data is too short"):
        load_model(external)
    data.unlink()
    with pytest.raises(ModelError, match=r"m\.data is missing"):
        load_model(external)


@pytest.mark.parametrize("location", ["../m.data", "{}/m.data", "link"])
def test_external_data_outside_the_folder_is_refused(location, external, tmp_path):
    external.with_name("m.data").rename(tmp_path / "m.data")
    external.with_name("link").symlink_to(tmp_path / "m.data")
    proto = onnx.load(external, load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = location.format(tmp_path)
    with pytest.raises(ModelError, match=r"'w'.*outside the model's folder"):
        load_model(saved(proto, external.parent))


@pytest.mark.parametrize(
    ("proto", "cause"),
    [
        (text_model("[odd] y = Magic(x)"), "node 'odd' has the unknown operator 'Magic'"),
        (text_model("y = my.Relu(x)"), "unknown operator 'my.Relu'"),
        (text_model("y = Conv(x)"), "node 'y' is not a valid Conv"),
        (text_model("y = Relu(ghost)"), "reads 'ghost', which nothing produces"),
        (text_model("y = Relu(x) = Abs(x)"), "Abs node has no outputs"),
        (text_model("a = Relu(x)"), "nothing produces the output 'y'"),
        (text_model("a = Relu(y) y = Relu(a)"), "cycle"),
        (text_model("y = Relu(x) y = Abs(x)"), "not valid ONNX"),
        (
            text_model("y = com.microsoft.QGemm(x, x, x, , x, x)"),
            "'y'.*input or a scale is missing",
        ),
        (text_model("y = Relu(x)", opset=999), "opset 999"),
        (text_model('y = com.microsoft.FusedConv<activation="Clip">(x, x)'), "takes 2 parameters"),
    ],
)
def test_a_faulty_graph_is_named(proto, cause, tmp_path):
    with pytest.raises(ModelError, match=cause):
        load_model(saved(proto, tmp_path))


@pytest.mark.parametrize("opset", [9, 19])
def test_cut_off_or_damaged_bytes_are_refused_or_read(opset, tmp_path):
    proto = text_model("c = Conv<pads=[1,1,1,1]>(x, w) y = Softmax(c)", opset=opset, w=(1, 4, 1, 1))
    whole, path = np.frombuffer(proto.SerializeToString(), np.uint8), tmp_path / "m.onnx"
    whole[: len(whole) // 2].tofile(path)
    with pytest.raises(ModelError, match="incomplete"):
        load_model(path)
    rng, refused = np.random.default_rng(0), 0
    for place in range(len(whole)):
        damaged = whole.copy()
        damaged[place] = rng.choice([0, 1, 8, 127, 255])
        damaged.tofile(path)
        try:
            load_model(path)
        except ModelError:
            refused += 1
    assert 0 < refused < len(whole)
