"""Every change of opset, against onnxruntime or ONNX's reference running the source."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx.reference import ReferenceEvaluator

from eightfold.quant import load_model, quantize, save_model
from eightfold.quant.passes import simplify
from eightfold.quant.passes.opsets import with_opset
from eightfold.runtime.graph.operator_versions import PORTABLE_OPSET
from support.onnx_text import saved, text_model
from support.oracles import assert_close, random_inputs, run_float, run_onnxruntime

NEWEST = onnx.defs.onnx_opset_version()
UPGRADES = (13, 17, 20, 21, 23)  # on reading, and for norms, GELU and 16 bits
X, HALF, ODD = "float[1,4,6,7]", "float16[1,4,6,7]", "float[1,4,7,7]"
POOL = "kernel_shape=[2,3], strides=[2,2]"
STATISTICS = {"a": (4,), "b": (4,)}
ROWS = np.int64([[[[0, 2, 1, 5, 4, 3, 0]]]])
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"


def case(first, last, body, x=X, outputs="y", **constants):
    return pytest.param(range(first, last + 1), body, x, outputs, constants, id=f"{x} {body}")


OLD = [
    case(7, 8, 'y = Upsample<mode="linear", scales=[1.0, 1.0, 1.5, 2.0]>(x)'),
    case(9, 9, "y = Upsample(x, s)", s=[1, 1, 1.5, 2.3]),
    case(7, 9, "y = Slice<starts=[-3, 1], ends=[99, -1], axes=[3, 1]>(x)"),
    case(7, 9, "y, i = TopK<k=2, axis=1>(x)", outputs="y, i"),
    case(10, 12, "y, i = TopK(x, k)", outputs="y, i", k=[3]),
    *(
        case(7, 10, f"y = Clip<{bound}>(x)", x)
        for bound in ("min=0.2", "max=0.3")
        for x in (X, HALF)
    ),
    *(
        case(7, 10, "y = Pad<pads=[0,0,1,2,0,0,-1,1], value=2.0>(x)", x)
        for x in (X, "double[1,4,6,7]")
    ),
    case(7, 10, 'y = Pad<pads=[0,0,1,2,0,0,2,1], mode="reflect">(x)'),
    case(11, 19, 'y = Pad<mode="edge">(x, p)', p=[0, 0, 1, 2, 0, 0, 2, 1]),
    case(7, 11, "y, mask = Dropout<ratio=0.3>(x)"),
    case(9, 10, "y = Scatter<axis=2>(x, i, u)", i=ROWS, u=(1, 1, 1, 7)),
    case(11, 18, "y = ScatterElements<axis=2>(x, i, u)", i=ROWS, u=(1, 1, 1, 7)),
    case(11, 18, "y = ScatterND(x, i, u)", i=[[0, 2]], u=(1, 6, 7)),
    case(11, 13, "y = GatherND(x, i)", i=[[0, 2], [0, 1]]),
    *(
        case(7, 13, f"y = {op}{axis}(x)")
        for op in ("Softmax", "LogSoftmax", "Hardmax")
        for axis in ("", "<axis=2>", "<axis=3>")
    ),
    case(11, 12, "s = Shape(x) a = Reshape(x, s) y = Softmax<axis=-2>(a)"),
    case(7, 12, "a = Unsqueeze<axes=[1, 5]>(x) b = Squeeze<axes=[0]>(a) y = Squeeze(b)"),
    case(7, 12, "y, z = Split<axis=3, split=[2, 5]>(x)", outputs="y, z"),
    case(7, 17, "y, z = Split<axis=1>(x)", outputs="y, z"),
    *(
        case(7, 12 if op == "Sum" else 17, f"a = Abs(x) y = Reduce{op}{how}(a)")
        for op in REDUCTIONS.split()
        for how in ("<axes=[3, 1], keepdims=0>", *[""] * (op in ("Sum", "Mean")))
    ),
    case(7, 13, "y = ArgMax<axis=2>(x) z = ArgMin<keepdims=0>(x)", outputs="y, z"),
    case(7, 15, "y = BatchNormalization<epsilon=0.1>(x, a, b, b, a)", **STATISTICS),
    case(7, 19, f"y = AveragePool<{POOL}, pads=[1,0,0,2], count_include_pad=1>(x)"),
    case(7, 19, f'y = AveragePool<{POOL}, auto_pad="SAME_LOWER">(x)', ODD),
    *(
        case(
            10,
            19,
            f"y = AveragePool<{POOL}, ceil_mode=1, pads={pads}, count_include_pad={n}>(x)",
            ODD,
        )
        for pads in ([0, 0, 0, 0], [1, 1, 1, 0])
        for n in (0, 1)
    ),
    case(7, 12, f"y = MaxPool<{POOL}, pads=[1,0,0,2]>(x)"),
    case(10, 12, f"y, i = MaxPool<{POOL}, ceil_mode=1, pads=[1,1,1,1]>(x)", ODD, "y, i"),
    case(7, 18, f"y = LpPool<{POOL}, p=3>(x)"),
    case(7, 11, 'y = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, w)', w=(2, 4, 2, 2)),
    *(
        case(7, 11, f"y = ConvTranspose<{how}, strides=[2,2]>(x, w)", w=(4, 2, 3, 3))
        for how in ('auto_pad="SAME_UPPER"', "output_shape=[12, 14]")
    ),
    case(7, 13, "f = Flatten<axis=3>(x) y = Gemm<transB=1, beta=0.5>(f, w, b)", w=(3, 7), b=(3,)),
    case(7, 13, "a = DepthToSpace<blocksize=2>(x) y = SpaceToDepth<blocksize=2>(a)"),
    case(9, 13, "y = MeanVarianceNormalization(x)", outputs=f"{X} y"),
    case(
        7,
        7,
        "a = Relu(x) y = LpNormalization<axis=1, p=1>(a) z = LpNormalization(a)",
        outputs="y, z",
    ),
    case(9, 11, "y = OneHot(i, d, v)", i=[2, 1, 0], d=np.int64(4), v=[0.5, 2]),
    case(7, 21, "s = Shape(x) h = Cast<to=10>(x) y = Reshape(h, s)", outputs=f"{HALF} y"),
    case(15, 21, "y = CastLike(x, i)", i=[1]),
    case(10, 21, "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)", s=0.1, z=np.int8(3)),
    *(
        case(7, 14, f"y = {op}<hidden_size=2>(x, w, r)", "float[3,1,5]", w=(1, n, 5), r=(1, n, 2))
        for op, n in (("RNN", 2), ("GRU", 6), ("LSTM", 8))
    ),
    case(11, 19, 'y = Resize<mode="cubic">(x, r, s)', r=(0,), s=[1, 1, 0.6, 1.5]),
    *(
        case(
            11,
            12,
            f'y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn"{how}>(x, r, s)',
            r=(0,),
            s=[1, 1, 0.5, 1.5],
        )
        for how in ("", ', nearest_mode="floor"')
    ),
    case(18, 20, "y = GroupNormalization<num_groups=2, epsilon=0.1>(x, a, b)", a=(2,), b=(2,)),
    case(11, 12, "y = Resize(x, r, r, s)", r=(0,), s=[1, 4, 4, 9]),
    case(
        10, 16, "y = RoiAlign<output_height=2, output_width=3>(x, r, b)", r=[[0.5, 1, 4, 5]], b=[0]
    ),
    *(
        case(16, 19, f"y = GridSample{mode}(x, g)", g=(1, 3, 3, 2))
        for mode in ("", '<mode="bilinear">', '<mode="bicubic">')
    ),
    *(case(17, 19, f"y = DFT{axis}(x)", "float[1,4,6,2]") for axis in ("", "<axis=2>")),
    case(9, 11, "y = Compress<axis=1>(x, c)", c=np.array([True, False, True, True])),
    case(7, 13, "c = Constant<value=float[1] {2}>() y = Mul(x, c)"),
    case(
        9, 16, "y = Scan<num_scan_inputs=1, body=g (float[4,6,7] a) => (b) { b = Softmax(a) }>(x)"
    ),
]


def revised(proto, opset):
    """Whether this opset has a new version of any of the model's operators."""
    return any(
        onnx.defs.get_schema(n.op_type, opset).since_version == opset for n in proto.graph.node
    )


def check_upgrades(proto, folder):
    model = load_model(saved(proto, folder))
    inputs = random_inputs(model)
    expected = run_onnxruntime(proto, inputs)
    for opset in UPGRADES[: -1 if proto.graph.node[0].op_type == "RoiAlign" else None]:
        if opset >= model.opset_imports[""]:
            assert_close(run_float(upgraded := with_opset(model, opset), inputs), expected)
    save_model(upgraded, folder / "written.onnx")  # and down again
    assert_close(run_onnxruntime(folder / "written.onnx", inputs), expected)
    return model


@pytest.mark.parametrize(("opsets", "body", "x", "outputs", "constants"), OLD)
def test_every_upgrade_keeps_the_meaning(opsets, body, x, outputs, constants, tmp_path):
    for opset in opsets:
        proto = text_model(body, x, opset, outputs, **constants)
        if opset == opsets[0] or revised(proto, opset):
            check_upgrades(proto, tmp_path)


def test_every_operator_whose_form_changes_has_a_case():
    def form(schema):
        defaults = {name: str(found.default_value) for name, found in schema.attributes.items()}
        return defaults, len(schema.inputs), len(schema.outputs), schema.deprecated

    changed = {
        new.name
        for new in onnx.defs.get_all_schemas_with_history()
        if not new.domain and 7 < new.since_version <= UPGRADES[-1]
        if onnx.defs.has(new.name, new.since_version - 1)
        if form(new) != form(onnx.defs.get_schema(new.name, new.since_version - 1))
    }
    bodies = " ".join(row.values[1] for row in OLD)
    untried = {name for name in changed if f" {name}<" not in bodies and f" {name}(" not in bodies}
    assert not untried


RESIZES = {
    "constant": "y = Resize<{}>(x, s)",
    "computed": "t = Abs(s) y = Resize<{}>(x, t)",
    "in a branch": "y = If<then_branch=g () => (a) {{ a = Resize<{}>(x, s) }}, "
    "else_branch=h () => (b) {{ b = Resize(x, s) }}>(yes)",
}


@pytest.mark.parametrize("form", RESIZES)
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_resize_of_opset_10_rounds_each_axis_its_own_way(form, mode, tmp_path):
    rng, body = np.random.default_rng(0), RESIZES[form].format(f'mode="{mode}"')
    for ranges in (
        [(0.3, 1), (0.3, 1)],
        [(0.3, 1), (1.1, 3)],
        [(1.1, 3), (0.3, 1)],
        [(1.1, 3), (1.1, 3)],
    ):
        scales = [1, 1, *(rng.uniform(*ends) for ends in ranges)]
        proto = text_model(body, "float[1,2,17,19]", 10, s=scales, yes=np.array(True))
        model = simplify(check_upgrades(proto, tmp_path))
        inputs = random_inputs(model)
        assert_close(run_float(model, inputs), run_onnxruntime(proto, inputs))
        is_split = mode == "nearest" and ranges[0] != ranges[1] and form != "in a branch"
        assert len(model.graph) == 1 + is_split


def test_a_resize_of_opset_10_that_grows_by_less_than_a_pixel(tmp_path):
    check_upgrades(text_model("y = Resize(x, s)", opset=10, s=[1, 1, 0.6, 1.1]), tmp_path)


def test_a_norm_is_not_fused_at_the_price_of_an_operator_that_cannot_run(tmp_path):
    norm = "s = Mul(x, x) m = ReduceMean<axes=[-1]>(s) e = Add(m, k) q = Sqrt(e) n = Div(x, q)"
    for last, is_fused in ("Relu(n)", True), ("RoiAlign(n, r, b)", False):
        proto = text_model(f"{norm} y = {last}", opset=17, k=1e-5, r=[[0.5, 1, 4, 5]], b=[0])
        model = simplify(load_model(saved(proto, tmp_path)))
        assert any(node.op_type == "RMSNormalization" for node in model.graph) == is_fused
        inputs = random_inputs(model)
        assert_close(run_float(model, inputs), run_onnxruntime(proto, inputs))


DENSE = {"w": (3, 7), "b": (3,)}


@pytest.mark.parametrize(
    ("oldest", "body", "constants"),
    [
        (13, "f = Flatten<axis=3>(x) y = Gemm<transB=1>(f, w, b)", DENSE),
        (13, "y = Gemm<transB=1, alpha=2.0, beta=0.5>(x, w, b)", DENSE),
        (13, "y = Gemm<transA=1>(x, w)", {"w": (6, 3)}),
        (
            13,
            'c = Cast<to=7, saturate=1, round_mode="up">(s) y = Reshape<allowzero=0>(x, c)',
            {"s": [4.0, 42]},
        ),
        (13, "y = Swish<alpha=2.0>(x)", {}),
        (13, "a = Expm1(x) y = Log1p(a)", {}),
        (13, "y = SwiGLU(x, x)", {}),
        (13, "y = GatherND(x, i)", {"i": np.int32([[0, 2]])}),
        (13, 'y = DepthToSpace<blocksize=2, mode="CRD">(x)', {}),
        (14, 'a = Pad(x, p) y = SpaceToDepth<blocksize=2, mode="CRD">(a)', {"p": [0] * 7 + [1]}),
        (14, "y = HardSwish(x)", {}),
        (14, "i = Cast<to=3>(x) y = Add(i, i)", {}),
        (15, "y = Shape<start=1>(x)", {}),
        (16, "y = RoiAlign(x, r, b)", {"r": [[0.5, 1, 4, 5]], "b": [0]}),
        (18, "y = ReduceMean(x, a)", {"a": [1]}),
        (18, "y = MeanVarianceNormalization<epsilon=0.5>(x)", {}),
        (18, 'y = ScatterND<reduction="max">(x, i, u)', {"i": [[0, 2]], "u": (1, 6, 7)}),
        (19, f"y = AveragePool<{POOL}, ceil_mode=1, count_include_pad=1>(x)", {}),
        (19, 'y = Pad<mode="wrap">(x, p)', {"p": [0, 0, 1, 2, 0, 0, 2, 1]}),
        (20, "y = GridSample(x, g)", {"g": (1, 3, 3, 2)}),
        (21, "y = GroupNormalization<num_groups=2>(x, a, b)", STATISTICS),
        (21, "y = QuantizeLinear(x, s, z)", {"s": 0.01, "z": np.int16(3)}),
        (13, "y = MaxPool<kernel_shape=[3,2], strides=[2,2], ceil_mode=1>(x)", {}),
        (22, "y = MaxPool<kernel_shape=[1,1], strides=[2,2], ceil_mode=1>(x)", {}),
        (23, "y = Attention(x, x, x)", {}),
        (18, "y = Attention<is_causal=1, left_window_size=1>(x, x, x)", {}),
    ],
)
def test_the_newest_opset_is_written_as_the_oldest_that_says_the_same(
    oldest, body, constants, tmp_path
):
    proto = text_model(body, opset=NEWEST, **constants)
    proto.ir_version = onnx.IR_VERSION
    model = load_model(saved(proto, tmp_path))
    save_model(model, path := tmp_path / "written.onnx")
    inputs, written = random_inputs(model), onnx.load(path)
    expected = ReferenceEvaluator(proto).run(None, inputs)
    assert_close(run_float(simplify(model), inputs), expected)
    assert_close(run_onnxruntime(path, inputs), expected)
    assert [entry.version for entry in written.opset_import] == [oldest] <= [PORTABLE_OPSET]
    assert written.ir_version == onnx.helper.find_min_ir_version_for(written.opset_import)


@pytest.mark.parametrize(("activations", "oldest"), [("8", 13), ("16", 21)])
def test_a_model_of_the_newest_opset_is_quantized(activations, oldest, tmp_path):
    body = "c = Conv(x, k) s = Swish(c) t = Gemm<transB=1>(s, w, b) f = Flatten(t) y = Gemm(f, v)"
    proto = text_model(body, opset=NEWEST, k=(2, 4, 1, 1), v=(36, 5), **DENSE)
    proto.ir_version = onnx.IR_VERSION
    samples = np.float32(np.random.default_rng(0).normal(size=(16, 4, 6, 7)))
    path, inputs = tmp_path / "int8.onnx", {"x": samples[:1]}
    options = {"activations": activations, "effort": "fast", "threads": 1}
    quantize(saved(proto, tmp_path), samples, output=path, **options)
    written = ir.load(path)
    weights = [value.const_value for value in written.graph.initializers.values()]
    assert sum(w.dtype == ir.DataType.INT8 and len(w.shape) > 1 for w in weights) == 3
    assert written.opset_imports[""] == oldest
    assert_close(run_onnxruntime(path, inputs), ReferenceEvaluator(proto).run(None, inputs), 0.05)
