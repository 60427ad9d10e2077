"""Each ONNX operator, written as IR: OpenVINO, and our reading of it, agree with onnxruntime."""

import numpy as np
import onnx_ir as ir
import pytest

from eightfold.quant import load_model, save_model
from eightfold.quant.formats.openvino import WRITERS
from eightfold.quant.formats.openvino.operators import REDUCTIONS, UNARY
from eightfold.quant.output.saving import contents_for
from eightfold.runtime import ModelError
from support.onnx_text import saved, text_model
from support.oracles import assert_close, random_inputs, run_onnxruntime, run_openvino

OPEN = "float[n,4,h,w]"
POOLS = [
    f"y = {kind} kernel_shape=[{kernel},{kernel}], strides=[{stride},{stride}], {padding}>(x)"
    for kind in ("MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1,")
    for kernel, stride, padding in (
        (3, 2, "pads=[1,1,1,1], ceil_mode=1"),
        (2, 2, "ceil_mode=1"),
        (2, 2, "pads=[1,1,1,1], ceil_mode=1"),
        (3, 3, "pads=[0,1,2,1], ceil_mode=1"),
        (3, 2, 'auto_pad="SAME_UPPER"'),
        (2, 1, 'auto_pad="SAME_LOWER"'),
        (2, 1, "dilations=[2,2]"),
    )
]
HALVING = "strides=[2,2], pads=[1,1,1,1]"
NORM = {"a": (4,), "b": (4,), "opset": 21}
GRID = np.random.default_rng(0).uniform(-1.3, 1.3, (1, 5, 3, 2))
GRID_MODES = [("bilinear", 16), ("bicubic", 16), ("nearest", 16), ("linear", 20), ("cubic", 20)]


def case(body, **options):
    return pytest.param(text_model(body, **options), id=f"{body} {options.get('x', '')}")


CASES = [
    *(case(f"s = Sigmoid(x) y = {op}(s)") for op, _ in UNARY.values() if op != "Not"),
    *(case(f"y = {op}<keepdims=0>(x, a)", a=[1, -1]) for op, _ in REDUCTIONS.values()),
    *(case(f"y = {op}(x, c)", c=(4, 1, 1)) for op in ("Add", "Sub", "Mul", "Div", "Equal")),
    *(case(f"y = {op}(x, c, d)", c=(7,), d=()) for op in ("Max", "Min", "Sum", "Mean")),
    *(case(f"y = {op}(x, c)", c=()) for op in ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")),
    *(case(f"a = Less(x, c) b = Not(a) y = {op}(a, b)", c=()) for op in ("And", "Or", "Xor")),
    *(case(f"y = {op}(x)") for op in ("Elu", "Selu", "LeakyRelu", "HardSigmoid", "Round", "Size")),
    *(case(f"y = {op}(x)") for op in ("Identity", "Dropout", "Reciprocal", "Transpose", "Squeeze")),
    *(case(f"y = {op}(x)", x=OPEN) for op in ("GlobalAveragePool", "GlobalMaxPool", "Shape")),
    *(
        case(f"y = {op}<axis=1>(x)")
        for op in ("Softmax", "LogSoftmax", "ArgMax", "LpNormalization")
    ),
    *(case(f"y = Flatten<axis={axis}>(x)", x=OPEN) for axis in (0, 1, 2, -1, 4)),
    *(case(body) for body in POOLS),
    *(case(body, x=OPEN) for body in POOLS[:2] + POOLS[4:9] + POOLS[11:16] + POOLS[18:]),
    *(
        case(f"y = {kind} kernel_shape=[4,3], strides=[3,2], {more}>(x)", x="float[1,2,2,6]")
        for kind in ("MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1,")
        for more in ("ceil_mode=0", "ceil_mode=1", "pads=[1,1,0,1]", "pads=[1,1,0,1], ceil_mode=1")
        if "ceil_mode=1" in more or "count" not in kind  # which is refused on loading
    ),
    case("y = ReduceMean<axes=[2,3]>(x)", opset=13),
    case("y = ReduceSumSquare(x)"),
    case("y = ReduceSum<noop_with_empty_axes=1>(x)"),
    case("y = ArgMin<axis=-1, keepdims=0>(x)"),
    case("v, i = TopK<axis=1, largest=0>(x, k)", k=[2], outputs="v, i"),
    case("y = CumSum<reverse=1, exclusive=1>(x, a)", a=2),
    case("y = Clip(x, a, b)", a=-0.5, b=0.25),
    case("y = Clip(x, , b)", b=0.25),
    case("m = ReduceMean<keepdims=0>(x) y = Clip(x, m)"),
    case("y = PRelu(x, s)", s=(4, 1, 1)),
    case("y = PRelu(x, s)", s=(4,), x="float[1,4,4,4]"),
    case("y = Pow(x, p)", p=2),
    case("y = Pow(x, p)", p=1.5, x="int64[20]"),
    case("y = Gelu(x)", opset=20),
    case('y = Gelu<approximate="tanh">(x)', opset=20),
    case("y = Swish<alpha=2.0>(x)", opset=24),
    case("a = Less(x, c) y = Where(a, x, c)", c=()),
    case("y = Mod<fmod=1>(x, c)", c=0.75),
    case("a = Sub(x, c) y = Div(a, c) z = Mod(a, c)", c=4, x="int64[20]", outputs="y, z"),
    case("a = Cast<to=6>(x) y = CastLike(a, x)"),
    case("y = Conv<group=2, dilations=[2,1], pads=[1,0,2,1]>(x, w, b)", w=(6, 2, 3, 2), b=(6,)),
    case('y = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, w)', w=(3, 4, 3, 3), x=OPEN),
    case("y = Conv<group=4, pads=[1,1]>(x, w, b)", w=(8, 1, 3), b=(8,), x="float[2,4,9]"),
    case("y = Conv(x, w, b)", w=(2, 1, 2, 2, 2), b=(2,), x="float[1,1,4,4,4]"),
    case('y = ConvTranspose<auto_pad="SAME_UPPER", strides=[2,2]>(x, w)', w=(4, 2, 3, 3)),
    case('y = ConvTranspose<auto_pad="SAME_LOWER", strides=[2,2]>(x, w)', w=(4, 2, 3, 3), x=OPEN),
    case("y = ConvTranspose<output_shape=[12,14], strides=[2,2]>(x, w)", w=(4, 2, 3, 3)),
    case("y = ConvTranspose<group=2, dilations=[2,2]>(x, w, b)", w=(4, 3, 2, 2), b=(6,)),
    case("y = Gemm<transA=1, alpha=0.5, beta=2.0>(x, w, c)", w=(3, 4), c=(2, 1), x="float[3,2]"),
    case("y = MatMul(x, w)", w=(7, 3)),
    case("y = MatMul(x, w)", w=(7,)),
    case('y = Einsum<equation="nchw,wK->nKch">(x, w)', w=(7, 3)),
    case('y = Einsum<equation="n c h w, w k -> n k c h">(x, w)', w=(7, 3)),
    case("y = BatchNormalization(x, a, b, c, d)", a=(4,), b=(4,), c=(4,), d=(4,)),
    case("y = InstanceNormalization<epsilon=0.1>(x, a, b)", a=(4,), b=(4,)),
    case("y = LayerNormalization(x, a, b)", a=(7,), b=(7,)),
    case("y = LayerNormalization<axis=2>(x, a)", a=(6, 7)),
    case("y = GroupNormalization<num_groups=2>(x, a, b)", a=(4,), b=(4,), opset=21),
    case("y = LayerNormalization<axis=-3, epsilon=0.5>(x, a, b)", a=(4, 6, 7), b=(7,)),
    case("y = LayerNormalization(x, a, b)", a=(5,), b=(5,), x="float[n,t,5]"),
    *(
        case("y = GroupNormalization<num_groups=2, epsilon=0.5>(x, a, b)", **NORM, x=x)
        for x in (OPEN, "float[2,4,5]", "float[2,4,2,3,2]")
    ),
    case("y = RMSNormalization(x, a)", a=(7,), opset=23),
    case("y = RMSNormalization<axis=2, epsilon=0.5>(x, a)", a=(6, 7), opset=23),
    case("y = RMSNormalization<axis=-2>(x, a)", a=(6, 7), opset=23),
    case("y = RMSNormalization(x, a)", a=(5,), opset=23, x="float[n,t,5]"),
    *(
        case(f'y = GridSample<mode="{mode}", {more}>(x, g)', g=GRID, opset=opset)
        for mode, opset in GRID_MODES
        for more in (
            'padding_mode="zeros"',
            'padding_mode="border", align_corners=1',
            'padding_mode="reflection"',
        )
    ),
    case("y = GridSample(x, g)", g=GRID, x=OPEN),
    case("y = LRN<size=3, alpha=0.5>(x)"),
    case("y = Resize(x, , s)", s=[1, 1, 1.5, 2.0]),
    case('y = Resize<mode="linear">(x, , s)', s=[1.0, 2, 2, 1]),
    case('y = Resize<mode="cubic">(x, , , s)', s=[1, 4, 9, 5]),
    case('y = Resize<mode="linear", axes=[3,2]>(x, , , s)', s=[5, 9], x=OPEN),
    case('s = Shape(x) t = Mul(s, k) y = Resize<mode="linear">(x, , , t)', k=[1, 1, 2, 3], x=OPEN),
    case("y = Pad(x, p, v)", p=[0, 1, 2, -1, 0, 0, 1, 3], v=2.5),
    case('y = Pad<mode="reflect">(x, p, , a)', p=[1, 2], a=[-1]),
    case('p = Concat<axis=0>(a, a) y = Pad<mode="edge">(x, p)', a=[0, 0, 1, 2]),
    case("y, z = Split<axis=3, num_outputs=2>(x)", outputs="y, z"),
    case("y, z = Split<axis=1, num_outputs=2>(x)", outputs="z, y"),
    case("y, z, u = Split<axis=3, num_outputs=3>(x)", outputs="y, z, u", x=OPEN),
    case("y, z = Split<axis=-1>(x, s)", s=[2, 5], outputs="y, z"),
    case("y = Slice(x, a, b)", a=[0, 1], b=[1, -1]),
    case("y = Slice(x, a, b, c, d)", a=[-1], b=[-(2**63)], c=[3], d=[-2]),
    case("y = Shape<start=1, end=-1>(x)", x=OPEN),
    case("a = Unsqueeze(x, k) y = Squeeze(a, k)", k=[-1]),
    case("y = Reshape(x, s)", s=[0, -1, 7]),
    case("y = Expand(x, s)", s=[3, 1, 1, 1]),
    case("y = Tile(x, s)", s=[1, 2, 1, 2]),
    case("y = Trilu(x)", x=OPEN),
    *(
        case(f"t = Pad(x, p) y = AveragePool<{how}, ceil_mode=1>(t)", x=x, p=[0, 0, 1, 1] * 2)
        for how in (
            "kernel_shape=[3,3], strides=[2,2]",
            "kernel_shape=[3,3], strides=[2,2], count_include_pad=1",
            "kernel_shape=[2,2], strides=[2,2], dilations=[2,2]",
        )
        for x in ("float[1,4,6,7]", OPEN)
    ),
    case(f"t = Pad(x, p) y = ConvTranspose<{HALVING}>(t, w)", p=[0, 0, 1, 1] * 2, w=(4, 2, 3, 3)),
    case(f"t = Conv<{HALVING}>(x, w) y = ConvTranspose<{HALVING}>(t, w)", w=(4, 4, 3, 3)),
    case("y = Trilu<upper=0>(x, k)", k=np.array(-1)),
    case("y = Gather<axis=2>(x, i)", i=[[0, -1]]),
    case("y = GatherElements<axis=1>(x, i)", i=[[2, 0]], x="float[1,3]"),
    case("y = GatherND(x, i)", i=[[0, 2]]),
    case("y = ScatterND(x, i, u)", i=[[0, 2]], u=(1, 6, 7)),
    case("a = Relu(x) y = NonZero(a)"),
    case("s = Shape(x) y = ConstantOfShape<value=float[1]{2}>(s)", x=OPEN),
    case("n = Size(x) y = Range(a, n, b)", a=1, b=50, x=OPEN),
    case("c = Constant<value_floats=[2.0]>() y = Concat<axis=0>(x, c)", x="float[2]"),
    case('y = DepthToSpace<blocksize=2, mode="CRD">(x)', x="float[1,8,2,3]"),
    case("y = DepthToSpace<blocksize=2>(x)", x="float[1,8,2,3]"),
    case("y = SpaceToDepth<blocksize=2>(x)", x="float[1,3,4,6]"),
    case(
        "y = NonMaxSuppression(b, x, k, t)",
        b=[[[0, 0, 1, 1], [0, 0.1, 1, 1.1], [2, 2, 3, 3]]],
        k=[3],
        t=[0.5],
        x="float[1,2,3]",
    ),
]


@pytest.mark.parametrize("proto", CASES)
def test_operator(proto, tmp_path):
    model = load_model(saved(proto, tmp_path))
    inputs = random_inputs(model, free_size=8)
    expected = run_onnxruntime(proto, inputs)
    save_model(model, tmp_path / "m.xml")
    assert_close(run_openvino(tmp_path / "m.xml", inputs), expected)
    assert_close(run_onnxruntime(ir.to_proto(load_model(tmp_path / "m.xml")), inputs), expected)


def test_every_operator_that_is_written_has_a_case():
    tried = {node.op_type for entry in CASES for node in entry.values[0].graph.node}
    # These are in test_ir_quantized and test_ir_recurrent.
    assert set(WRITERS) - tried == {"QuantizeLinear", "DequantizeLinear", "GRU", "LSTM"}


@pytest.mark.parametrize(
    ("proto", "cause"),
    [
        (text_model("[odd] y = Det(x)", x="float[2,2]"), r"'odd' \(Det\).*not supported"),
        (text_model('y = Pad<mode="wrap">(x, p)', p=[0] * 8), "padding that wraps"),
        (text_model("y = Resize<antialias=1>(x, , s)", s=[1, 1, 0.5, 0.5]), "antialias"),
        (
            text_model("y = GridSample(x, g)", "float[1,1,2,2,2]", 20, g=(1, 2, 2, 2, 3)),
            "only along two axes",
        ),
        (text_model("v, y = MaxPool<kernel_shape=[2,2]>(x)"), "only its first output"),
        (text_model("y = QuantizeLinear(x, s)", s=float("nan")), "scale is not finite"),
        (text_model("y = Identity(x)", x="string[1]"), "input 'x'.*STRING"),
        (text_model("", outputs="string[1] c", c=np.array(["a"], object)), "output 'c'.*STRING"),
    ],
)
def test_what_ir_cannot_hold_is_named_and_nothing_is_written(proto, cause, tmp_path):
    model = load_model(saved(proto, tmp_path))
    for attempt in contents_for, save_model:
        with pytest.raises(ModelError, match=cause):
            attempt(model, tmp_path / "m.xml")
    assert [path.name for path in tmp_path.iterdir()] == ["source.onnx"]
